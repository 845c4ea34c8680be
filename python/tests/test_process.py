"""The package among its neighbours: the cache, signals, threads, and other libraries."""

import importlib.metadata
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tenter as te

ADD_ONE = "import tenter as te; x = te.placeholder((9,)); te.auto_build(x, x + 1)"


def run(code, **environment):
    kept = {name: value for name, value in os.environ.items() if name != "TENTER_CACHE"}
    subprocess.run([sys.executable, "-c", code], env=kept | environment, check=True, timeout=300)


def test_the_version_is_the_wheels():
    assert te.__version__ == importlib.metadata.version("tenter")


def test_kernels_go_to_the_users_cache(tmp_path):
    run(ADD_ONE, XDG_CACHE_HOME=str(tmp_path), TENTER_CACHE="")
    assert not list(tmp_path.iterdir())
    run(ADD_ONE, XDG_CACHE_HOME="", HOME=str(tmp_path))
    (entry,) = (tmp_path / ".cache/tenter").iterdir()
    written = entry.stat().st_mtime_ns
    run(ADD_ONE, XDG_CACHE_HOME=str(tmp_path / ".cache"))
    assert [file.stat().st_mtime_ns for file in entry.parent.iterdir()] == [written]


def test_the_cache_drops_its_oldest_entries_and_nothing_else(tmp_path):
    limit, x = 20_000, te.placeholder((9,))
    (tmp_path / "notes.txt").write_text("mine" * limit)
    te.set_cache_folder(tmp_path)
    te.set_cache_limit(limit)
    try:
        made = []
        for step in range(30):
            te.auto_build(x, x + step)
            entries = set(tmp_path.glob("*.kernel"))
            (new,) = entries - set(made)
            made.append(new)
            assert sum(entry.stat().st_size for entry in entries) <= limit
    finally:
        te.set_cache_folder(None)
    assert len(entries) > 1 and made[0] not in entries and (tmp_path / "notes.txt").exists()


def test_ctrl_c_stops_a_search_and_keeps_its_records(tmp_path):
    a = te.placeholder((64, 64))
    c, records, is_over = a @ a, tmp_path / "records", threading.Event()

    def press_once_there_is_a_record():
        while not is_over.wait(0.01):
            if records.exists() and records.stat().st_size:
                return os.kill(os.getpid(), signal.SIGINT)

    presser = threading.Thread(target=press_once_there_is_a_record)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    presser.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            te.auto_tune(c, [a, c], trials=500, records=records)
    finally:
        is_over.set()
        signal.signal(signal.SIGINT, previous)
    assert 0 < len(records.read_text().splitlines()) < 20
    assert te.auto_tune(c, [a, c], trials=0, records=records).seconds > 0


def test_a_template_may_be_refused():
    x, failures = te.placeholder((64,)), []
    y = x + 1

    def make(trial):
        s = te.Schedule(y)
        s[y].split(s[y].axes[0], trial.choose("factor", [8, -1]))
        return s

    tuned = te.tune(make, [x, y], trials=2, on_progress=lambda now: failures.append(now.failure))
    assert tuned.knobs == {"factor": 8} and any("test_process.py" in text for text in failures)


def test_threads_share_a_function():
    double = te.jit(lambda x: x * 2)
    arrays = [np.arange(n, dtype=np.float32) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(arrays, pool.map(double, arrays)):
            np.testing.assert_array_equal(y, x * 2)


@pytest.mark.parametrize("imports", ["tenter as te, torch", "torch, tenter as te"])
def test_either_order_of_imports(imports):
    pytest.importorskip("torch")
    run(
        f"import {imports}; assert te.results_of(te.auto_build([], te.constant(torch.ones(())) + 1), [])",
        TENTER_CACHE="",
    )


def test_llvm_is_hidden():
    run(
        "import ctypes, sys, tenter as te\n"
        "assert not {'torch', 'numpy'} & set(sys.modules)\n"
        "assert 'libLLVM' not in open('/proc/self/maps').read()\n"
        "assert not hasattr(ctypes.CDLL(te._core.__file__), 'LLVMContextCreate')"
    )


@pytest.mark.parametrize("work", ["f(x)", "te.jit(lambda a: a @ a)(x)"])
def test_a_daemon_thread_may_be_at_work_at_exit(work):
    run(
        "import threading, time, numpy as np, tenter as te\n"
        "f, x = te.jit(lambda a: a @ a), np.ones((200, 200))\n"
        f"def work():\n    while True: {work}\n"
        "threading.Thread(target=work, daemon=True).start(); time.sleep(0.2)",
        TENTER_CACHE="",
    )
