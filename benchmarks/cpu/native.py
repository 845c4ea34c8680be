"""The sides that are written in C++ and timed in a native loop. This mirrors job.h."""

import ctypes
import functools
import os
import weakref
from ctypes import POINTER, byref, c_char_p, c_double, c_int64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sides import Data, Side


class Operand(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("element_bytes", c_int64), ("rank", c_int64),
                ("extents", c_int64 * 6), ("strides", c_int64 * 6)]


class Job(ctypes.Structure):
    _fields_ = [
        *((name, c_char_p) for name in ("operation", "layout", "variant", "records")),
        *((name, c_char_p) for name in ("target", "folder")),
        ("arrays", POINTER(Operand)),
        *((name, c_int64) for name in ("inputs", "outputs", "stride", "padding", "threads")),
        *((name, c_int64) for name in ("tune_seconds", "tune_trials")),
    ]


@dataclass(frozen=True)
class Tuning:
    """How long to search. With no trials, the best in the records is taken."""

    records: str = ""
    seconds: int = 0
    trials: int = 0


@functools.cache
def load(name: str) -> Any:
    """Raises ImportError for a peer that is not installed."""
    folder = os.environ["TENTER_BUILD" if name == "Tenter" else "TENTER_PEERS"]
    path = Path(folder, f"{name.lower()}_side.so")
    if not path.exists():
        raise ImportError(path)
    library = ctypes.CDLL(str(path.absolute()))
    library.side_prepare.restype = c_void_p
    library.side_time.restype = c_double
    library.side_note.restype = c_char_p
    return library


def native_side(name: str, data: Data, threads: int, variant: str = "",
                tuning: Tuning | None = None, target: str = "") -> Side | None:
    """None if the side has no way to compute the row."""
    library, row, tuning = load(name), data.row, tuning or Tuning()
    operands = [Operand(a.ctypes.data, a.itemsize, a.ndim, a.shape,
                        tuple(stride // a.itemsize for stride in a.strides))
                for a in data.inputs + data.outputs]
    texts = (row.operation, row.layout, variant, tuning.records, target, row.folder)
    job = Job(*(text.encode() for text in texts),
              (Operand * len(operands))(*operands), len(data.inputs), len(data.outputs),
              row.stride, row.padding, threads, tuning.seconds, tuning.trials)
    error = c_char_p()
    call = c_void_p(library.side_prepare(byref(job), byref(error)))
    if error.value:
        raise RuntimeError(f"{name} {variant}: {error.value.decode()}")
    if not call:
        return None
    side = Side(
        f"{name} {variant}".strip(),
        lambda count: library.side_time(call, c_int64(count)),
        lambda: data.outputs,
        lambda key: library.side_note(call, key.encode()).decode(),
    )
    # The job lives as long as the call, which may point into it.
    weakref.finalize(side, lambda _: library.side_free(call), job).atexit = False
    return side
