"""What a kernel costs besides its run: time to compile, time for a call, and extra memory."""

import ctypes
import multiprocessing
import os
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import rows
from native import native_side
from report import figure, times
from session import Session
from sides import Data

PR_SET_THP_DISABLE = 41
BESIDE_HALIDE = [rows.TINY_ADD,
                 *rows.named("matmul 1024^3", "correlation FlowNetC", "correlation PWC-Net")]


def resident_kib() -> int:
    found = re.search(r"Anonymous:\s*(\d+)", Path("/proc/self/smaps_rollup").read_text())
    assert found
    return int(found[1])


def first_use(name: str, row: rows.Row) -> tuple[float, float]:
    """In a fresh process: the seconds to compile, and the most MiB that calls add to it."""
    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)
    data = Data(row)
    data.outputs[0].fill(0)
    side = native_side(name, data, 1, "compile")
    assert side
    libc.malloc_trim(0)
    before = resident_kib()
    side.time(2)
    # Freed memory is kept, so what is resident now is the peak.
    return float(side.note("compiling")), (resident_kib() - before) / 1024


def best_seconds(name: str, data: Data, *steps: str, variant: str = "compile") -> list[float]:
    """The least time for each step, over a few builds in this process."""
    builds = [native_side(name, data, 1, variant) for _ in range(5)]
    return [min(float(side.note(step)) for side in builds if side) for step in steps]


def beside_halide(session: Session) -> None:
    table = session.table("Compiling and calling", "workload", "measure", "Tenter", "Halide",
                          "ratio")
    has_halide = bool(session.peers(Data(BESIDE_HALIDE[-1]), 1, ["Halide"]))
    names = ["Tenter", "Halide"] if has_halide else ["Tenter"]

    def add(row: rows.Row, measure: str, values: list[float]) -> None:
        theirs = values[1] if has_halide else None
        table.add(row.name, measure, figure(values[0]), figure(theirs) if has_halide else "missing",
                  times(theirs / values[0] if theirs and values[0] > 0 else None))

    for row in session.chosen(BESIDE_HALIDE):
        with session.attempt(table, row):
            data = Data(row)
            sides = [native_side(name, data, 1, "compile") for name in names]
            session.race(data, sides)
            seconds = [best_seconds(name, data, "compiling")[0] for name in names]
            add(row, "compile, ms", [step * 1e3 for step in seconds])
            if row.operation == "matmul":
                seconds[:1] = best_seconds("Tenter", data, "compiling", variant="hand")
                add(row, "compile with Halide's tiles, ms", [step * 1e3 for step in seconds])
            # A heap of huge pages would have up to 2 MiB resident already.
            tunables = os.environ["GLIBC_TUNABLES"].replace("hugetlb=1", "hugetlb=0")
            with (patch.dict(os.environ, GLIBC_TUNABLES=tunables),
                  multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool):
                fresh = [pool.apply(first_use, (name, row)) for name in names]
            if row is rows.TINY_ADD:
                add(row, "first compile in a process, ms", [seconds * 1e3 for seconds, _ in fresh])
                add(row, "one call, ns", [side.seconds * 1e9 for side in sides if side])
            else:
                add(row, "peak extra memory, MiB", [memory for _, memory in fresh])


def compile_costs(session: Session) -> None:
    """time to schedule, compile and call, and peak extra memory, beside Halide's JIT"""
    from growth import growth  # here, so that the fresh processes do not load Tenter's package

    beside_halide(session)
    growth(session)
    table = session.table("Building each workload, in ms", "workload", "auto_schedule",
                          "lower and compile", "the same from the disk cache")
    for row in session.chosen(rows.ROWS):
        with session.attempt(table, row):
            data = Data(row)
            seconds = best_seconds("Tenter", data, "scheduling", "compiling")
            with TemporaryDirectory() as folder, patch.dict(os.environ, TENTER_CACHE=folder):
                seconds += best_seconds("Tenter", data, "compiling")
            table.add(row.name, *(figure(step * 1e3) for step in seconds))
