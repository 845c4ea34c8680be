"""What the sides of a comparison have in common: the data, and being timed in turn."""

import math
import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rows import Row, Shape

HUGE_PAGE = 2 << 20
BFLOAT16 = "uint16"  # NumPy has no such type, so arrays hold its bits


def allocate(shape: Shape, dtype: str = "float32") -> Any:
    """An array that starts on a page, with huge pages where the system gives them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    pages = mmap.mmap(-1, size + 2 * HUGE_PAGE, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    pages.madvise(mmap.MADV_HUGEPAGE)
    raw = np.frombuffer(pages, np.uint8)
    start = -raw.ctypes.data % HUGE_PAGE
    return raw[start : start + size].view(dtype).reshape(shape)


class Data:
    """A row's arrays, shared by all sides. A backward pass has its head as the last input."""

    smallest_scale = 0.0  # an output that is all below this is compared as if it reached it

    def __init__(self, row: Row, backward: bool = False) -> None:
        self.row, self.backward = row, backward
        self.inputs = [allocate(shape) for shape in row.inputs + (row.output,) * backward]
        dtype = "int64" if row.operation == "argmax" else "float32"
        self.outputs = [allocate(s, dtype) for s in (row.inputs if backward else [row.output])]
        random = np.random.default_rng(0)
        for array in self.inputs:
            random.random(dtype=np.float32, out=array)
            array *= 4
            array -= 2


@dataclass
class Side:
    """One way to compute a row."""

    name: str
    time: Callable[[int], float]  # the seconds that so many calls take
    results: Callable[[], list[Any]]  # of the last call
    note: Callable[[str], str] = field(default=lambda _: "")
    seconds: float = math.inf  # for one call, at best


def timed(action: Callable[[], Any]) -> tuple[Any, float]:
    """What `action` returns, and the seconds that it took."""
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def python_side(name: str, version: str, call: Callable[[], Any],
                to_arrays: Callable[[Any], list[Any]]) -> Side:
    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return time.perf_counter() - start

    return Side(name, run, lambda: to_arrays(call()), lambda key: version * (key == "version"))


def numbers(array: Any) -> Any:
    """A copy in which differences do not wrap."""
    if array.dtype == BFLOAT16:
        return (array.astype("uint32") << 16).view("float32")
    return array.astype("int64" if array.dtype.kind in "iu" else array.dtype)


def allowed_error(array: Any, smallest_scale: float) -> float:
    if array.dtype == "uint8":  # a requantised value may round the other way
        return 1
    # For f32 this wide because peers work out the positions of resized pixels in it.
    share = 2**-7 if array.dtype == BFLOAT16 else 1e-3 if array.dtype.kind == "f" else 0
    return float(share * max(np.abs(numbers(array)).max(), smallest_scale))


def compare(data: Data, sides: list[Side]) -> None:
    """Raises unless every side, starting from junk, gives the outputs of the first."""
    expected: list[Any] = []
    for side in sides:
        for output in data.outputs:
            output.fill(np.array(-12345).astype(output.dtype))
        side.time(1)
        actual = side.results()
        expected = expected or [np.array(array) for array in actual]
        for want, have in zip(expected, actual, strict=True):
            error = np.abs(numbers(want) - numbers(have)).max()
            if want.shape != have.shape or not error <= allowed_error(want, data.smallest_scale):
                raise RuntimeError(f"{side.name} and {sides[0].name} differ by {error:.3g}")


def time_in_turn(sides: list[Side], budget: float) -> None:
    """Keeps each side's best over short warm rounds, for about `budget` seconds a side."""
    counts = {}
    for side in sides:
        side.seconds = side.time(1)
        counts[side.name] = math.ceil(0.002 / max(side.seconds, 1e-7))
    spent = dict.fromkeys(counts, 0.0)
    for turn in range(200):
        for side in sides:
            # A slow side leaves after its share of the time, or ten shares before its fifth round.
            if spent[side.name] < (10 * budget if turn < 5 else budget):
                count = counts[side.name]
                warming = side.time(1) if side.seconds < 0.02 else 0
                seconds = side.time(count)
                spent[side.name] += warming + seconds
                side.seconds = min(side.seconds, seconds / count)
