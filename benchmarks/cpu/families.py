"""The group of families: workloads drawn from a seed, each beside its fastest peer."""

import argparse
import multiprocessing
import signal
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

from report import figure, geometric_mean, times
from session import Session

FLOOR = 0.7  # for the ratio of any one draw
BOUNDS = {"tuned": 1.15, "plain": 1.05}  # on our time over that of another schedule


@dataclass
class Measured:
    """A draw beside its fastest peer, or the second of a pair beside the first."""

    text: str
    peer: str
    seconds: dict[str, float]  # of ours, other, tuned, plain, scheduling and compiling

    def ms(self, *keys: str) -> list[str]:
        return [figure(self.seconds[key] * 1e3 if key in self.seconds else None) for key in keys]

    def over(self, above: str, below: str) -> float | None:
        known = above in self.seconds and below in self.seconds
        return self.seconds[above] / self.seconds[below] if known else None


def in_worker(options: argparse.Namespace, limit: int, task: str, *arguments: Any) -> Any:
    # These import PyTorch and Tenter's package, which only the worker needs.
    import draw_worker
    from draw_tenter import tenter_side

    session = Session(options, tenter_side)
    signal.alarm(limit)  # ends the process, even in the middle of a kernel
    try:
        return getattr(draw_worker, task)(session, *arguments), session.versions, session.failures
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {error}") from error
    finally:
        signal.alarm(0)
        sys.stdout.flush()


class Worker:
    """A process for the measuring, which is replaced when a draw crashes or takes too long."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.pool: ProcessPoolExecutor | None = None

    def close(self) -> None:
        if self.pool:
            self.pool.shutdown()
        self.pool = None

    def run(self, task: str, *arguments: Any) -> Any:
        """Calls a function of draw_worker.py."""
        options = self.session.options
        limit, start = options.timeout + options.tune * options.tune_draws, time.monotonic()
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            future = self.pool.submit(in_worker, options, limit, task, *arguments)
            result, versions, failures = future.result()
        except BrokenProcessPool:
            self.close()
            late = time.monotonic() - start >= limit
            raise RuntimeError(f"stopped after {limit} s" if late else "crashed") from None
        self.session.versions |= versions
        self.session.failures += failures
        return result


def each_draw(worker: Worker, names: list[str], threads: int) -> dict[str, Measured]:
    session, options = worker.session, worker.session.options
    more = ["tuned"] * options.tune_draws + ["plain"] * options.plain
    table = session.table(
        f"Draws from seed {options.seed}, in ms on {threads} thread(s)", "draw", "what", "ours",
        "fastest peer", "its time", "ratio",
        *(title for key in more for title in (key, f"ours over {key}")), "auto_schedule", "build")
    results = {}
    for name in names:
        with session.attempt(table, name):
            m = results[name] = worker.run("measure_draw", name, threads)
            table.add(name, m.text, *m.ms("ours"), m.peer, *m.ms("other"),
                      times(m.over("other", "ours")),
                      *(cell for key in more for cell in (*m.ms(key), times(m.over("ours", key)))),
                      *m.ms("scheduling", "compiling"))
    return results


def summarise(session: Session, targets: dict[str, float], results: dict[str, Measured]) -> None:
    table = session.table("Families", "family", "draws", "geometric mean", "median", "target",
                          "worst", "to repeat it", "misses")
    ratios = {name: ratio for name, m in results.items() if (ratio := m.over("other", "ours"))}

    def add(title: str, names: list[str], target: float | None) -> None:
        found = {name: ratios[name] for name in names if name in ratios}
        if not found:
            table.add(title, f"0 of {len(names)}")
            return
        mean, worst = geometric_mean(found.values()) or 0, min(found, key=found.__getitem__)
        low = sum(ratio < FLOOR for ratio in found.values())
        misses = ["the target"] * (mean < (target or 0)) + [f"{low} under {FLOOR}"] * (low > 0)
        table.add(title, f"{len(found)} of {len(names)}", times(mean),
                  times(statistics.median(found.values())), times(target), times(found[worst]),
                  f"`--seed {session.options.seed} {worst}`", ", ".join(misses))

    for family in dict.fromkeys(name.split("/")[0] for name in targets):
        names = [name for name in targets if name.startswith(f"{family}/")]
        add(family, names, targets[names[0]])
    add("all", list(targets), None)
    for key, bound in BOUNDS.items():
        if shares := [share for m in results.values() if (share := m.over("ours", key))]:
            table.write(f"\n{sum(share <= bound for share in shares)} of {len(shares)} draws take "
                        f"at most {bound} times as long as with the {key} schedule.")


def each_pair(worker: Worker, limits: dict[str, float], threads: int) -> None:
    table = worker.session.table(f"Pairs, in ms on {threads} thread(s)", "pair", "what", "first",
                                 "second", "second over first", "limit", "holds")
    for name, limit in limits.items():
        with worker.session.attempt(table, name):
            m = worker.run("measure_pair", name, threads)
            ratio = m.over("ours", "other")
            table.add(name, m.text, *m.ms("other", "ours"), times(ratio), times(limit),
                      "yes" if ratio < limit else "no")


def families(session: Session) -> None:
    """workloads drawn from --seed beside their fastest peers, and pairs of equal work"""
    worker = Worker(session)
    try:
        known = worker.run("targets")
    except ImportError:
        session.versions["PyTorch"] = "missing"
        print("The families need PyTorch, to check their outputs.", file=sys.stderr)
        return
    words = [word.lower() for word in session.options.rows]
    # A whole name means that draw alone, though it may be a part of others.
    chosen = {name: target for name, target in known.items()
              if not words or any(w == name if w in known else w in name for w in words)}
    unknown = [word for word in words if not any(word in name for name in known)]
    if unknown and session.options.groups == ["families"]:
        sys.exit(f"no draw is called {unknown[0]!r}. The draws: {'; '.join(known)}")
    pairs = {name: limit for name, limit in chosen.items() if name.startswith("pairs/")}
    draws = {name: target for name, target in chosen.items() if name not in pairs}
    for threads in session.options.threads:
        if draws:
            summarise(session, draws, each_draw(worker, list(draws), threads))
        if pairs:
            each_pair(worker, pairs, threads)
        worker.close()  # Halide reads its number of threads only once
