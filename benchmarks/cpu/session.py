"""One run of the benchmark: its options, its peers and what it has found."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from frameworks import numpy_side, ort_side, torch_side
from native import Tuning, native_side
from report import Table
from rows import Row
from sides import Data, Side, compare, time_in_turn

PEERS: dict[str, Callable[[Data, int], Side | None]] = {
    "OpenBLAS": partial(native_side, "OpenBLAS"),
    "oneDNN": partial(native_side, "oneDNN"),
    "Halide": partial(native_side, "Halide"),
    "Halide rows": partial(native_side, "Halide", variant="rows"),
    "PyTorch": torch_side,
    "ORT": ort_side,
    "NumPy": numpy_side,
}
IN_CPP = partial(native_side, "Tenter")
MANY_TRIALS = 100_000


class Session:
    def __init__(self, options: argparse.Namespace,
                 tenter: Callable[..., Side | None] = IN_CPP) -> None:
        self.options, self.tenter = options, tenter
        self.tables: list[Table] = []
        self.versions: dict[str, str] = {}  # "missing" for a peer that is not installed
        self.failures: list[str] = []

    def table(self, title: str, *columns: str) -> Table:
        self.tables.append(Table(title, *columns))
        return self.tables[-1]

    def chosen(self, rows: list[Row]) -> list[Row]:
        words = self.options.rows
        return [r for r in rows if not words or any(w.lower() in r.name.lower() for w in words)]

    @contextmanager
    def attempt(self, table: Table, row: Row | str) -> Iterator[None]:
        """A row that is refused or wrong gets no figures, and the run goes on."""
        name = row if isinstance(row, str) else row.name
        try:
            yield
        except RuntimeError as error:
            self.failures.append(f"{name}: {error}")
            print(self.failures[-1], file=sys.stderr)
            table.add(name, "failed")

    def ours(self, data: Data, threads: int, variant: str = "",
             tuning: Tuning | None = None) -> Side | None:
        side = self.tenter(data, threads, variant, tuning, self.options.target)
        if side:
            self.versions["Tenter"] = side.note("version")
            for form in self.options.show:
                print(f"// {data.row.name}: {side.name}, {form}\n{side.note(form)}")
        return side

    def tuned(self, data: Data, threads: int) -> Side | None:
        """Searches if there is time to, and otherwise takes the best schedule on record."""
        seconds = self.options.tune
        if not seconds and not self.options.replay:
            return None
        trials = MANY_TRIALS if seconds else 0
        return self.ours(data, threads, "tuned", Tuning(self.options.records, seconds, trials))

    def peers(self, data: Data, threads: int, names: Iterable[str] = ()) -> list[Side]:
        found = []
        asked = [name for name in PEERS if name.split()[0] in self.options.peers]
        usual = [data.row.rival] if self.options.quick else list(PEERS)
        for name in names or (asked if self.options.peers else usual):
            try:
                side = PEERS[name](data, threads)
            except ImportError:
                self.versions[name.split()[0]] = "missing"
                continue
            if side:
                self.versions[name.split()[0]] = side.note("version")
                found.append(side)
        return found

    def race(self, data: Data, sides: list[Side | None], unchecked: Iterable[Side] = ()) -> None:
        """Compares the outputs of the sides that exist, and times them in turn."""
        present = [side for side in sides if side]
        compare(data, present)
        self.time([*present, *unchecked])

    def time(self, sides: list[Side]) -> None:
        time_in_turn(sides, self.options.budget)
        if self.options.verbose:
            print("  " + ", ".join(f"{s.name} {s.seconds * 1e3:.4g}" for s in sides), "ms",
                  file=sys.stderr)
