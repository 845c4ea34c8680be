"""Tuning on executors, and records under `jit` and the PyTorch backend."""

import json
import os
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
import tenter as te

RANDOM = np.random.default_rng(0)


def product():
    a, b = te.placeholder((37, 53), name="a"), te.placeholder((53, 41), name="b")
    return [a, b, a @ b]


def check_product(tuned, arguments):
    a, b = (RANDOM.standard_normal(x.shape, np.float32) for x in arguments[:2])
    c = np.full(arguments[2].shape, np.nan, np.float32)
    te.build(tuned.schedule, arguments)(a, b, c)
    np.testing.assert_allclose(c, a.astype(float) @ b, atol=1e-4)


def test_dask_goes_on_when_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    arguments = product()
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        for nanny in cluster.workers.values():
            nanny.auto_restart = False
        processes, killed = client.run(os.getpid), []

        def kill_a_busy_worker(now):
            busy = [worker for worker, tasks in client.processing().items() if tasks]
            if now.measured >= 2 and busy and not killed:
                killed.append(busy[0])
                os.kill(processes[busy[0]], signal.SIGKILL)

        options = {"trials": 8, "on_progress": kill_a_busy_worker}
        tuned = te.auto_tune(arguments[2], arguments, executor=client.get_executor(), **options)
        assert killed and killed[0] not in client.run(os.getpid)
    assert tuned.measured == 8
    check_product(tuned, arguments)


class Unreliable(ThreadPoolExecutor):
    """It never answers its third request, and its fourth fails."""

    count = 0

    def submit(self, *call):
        self.count += 1
        future = Future() if self.count in (3, 4) else super().submit(*call)
        if self.count == 4:
            future.set_exception(ConnectionError("unplugged"))
        return future


def test_a_worker_that_hangs_or_fails_loses_only_its_candidate():
    x, failures = te.placeholder((96,)), []
    y = x + 1

    def make(trial):
        assert threading.current_thread() is threading.main_thread()
        s = te.Schedule(y)
        s[y].vectorize(s[y].split(s[y].axes[0], trial.choose("lanes", [1, 2, 4, 8, 16]))[1])
        return s

    def note(now):
        failures.append(now.failure)

    with Unreliable(1) as executor:
        options = {"trials": 3, "timeout": 1, "on_progress": note}
        tuned = te.tune(make, [x, y], executor=executor, parallel=1, **options)
    assert tuned.measured == 3
    lost = ["lost: its worker did not answer in time", "lost: ConnectionError: unplugged"]
    assert [text for text in failures if text] == lost


def test_errors_come_back_from_an_executor():
    x, at = te.placeholder((5,)), te.placeholder((3,), te.i32)
    y = te.compute((3,), lambda i: x[at[i]])
    with ThreadPoolExecutor(1) as executor:
        with pytest.raises(te.ArgumentError, match="range"):
            te.auto_tune(y, [x, at, y], inputs={at: np.int32([0, 9, 1])}, executor=executor)
        with pytest.raises(te.DefinitionError):
            te.auto_tune(y, [x, y], executor=executor)
        with pytest.raises(ZeroDivisionError):
            te.tune(lambda _: 1 / 0, [x, at, y], executor=executor)
        with pytest.raises(te.ArgumentError, match="parallel"):
            te.auto_tune(y, [x, at, y], executor=executor, parallel=0)


def make_a_candidate_win(records):
    """Whichever was fastest, a setting that is not the default."""
    lines = [json.loads(line) for line in records.read_text().splitlines()]
    candidate = next(line for line in lines if line.get("picks"))
    records.write_text(json.dumps(candidate | {"final": True}))


def test_jit_tunes_and_uses_records(tmp_path):
    def times(a, b):
        return a @ b

    a, b = (RANDOM.standard_normal(x.shape, np.float32) for x in product()[:2])
    records = tmp_path / "records"
    np.testing.assert_allclose(
        te.jit(times, records=records, tune={"trials": 2})(a, b), a @ b, atol=1e-4
    )
    make_a_candidate_win(records)
    served = te.jit(records=records)(times)
    assert str(served.lower(a, b)) != str(te.jit(times).lower(a, b))
    np.testing.assert_allclose(served(a, b), a @ b, atol=1e-4)


def test_the_backend_tunes_and_uses_records(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    model, x, records = torch.nn.Linear(53, 41), torch.randn(37, 53), tmp_path / "records"
    schedules, build = [], te.build
    monkeypatch.setattr(
        te, "build", lambda s, *rest: schedules.append(s.to_cpp()) or build(s, *rest)
    )

    def check(**options):
        torch.compiler.reset()
        with torch.no_grad():
            got = torch.compile(model, backend="tenter", options=options)(x)
            torch.testing.assert_close(got, model(x))
        return schedules[-1]

    check(records=records, tune={"trials": 2})
    make_a_candidate_win(records)
    assert check(records=records) != check()


def test_records_that_serve_nothing_give_a_warning(tmp_path, capfd):
    arguments, records = product(), tmp_path / "records"
    te.auto_tune(arguments[2], arguments, trials=1, records=records)
    records.write_text(records.read_text().replace('"threads":', '"threads":9') + "junk")
    schedule = te.auto_schedule(arguments[2], records=records)
    assert schedule.to_cpp() == te.auto_schedule(arguments[2]).to_cpp()
    warning = capfd.readouterr().err
    assert "no tuned kernel" in warning and "number of threads" in warning
