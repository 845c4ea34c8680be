"""The group of search: what the guided search finds, beside random search with more trials."""

import statistics
from dataclasses import dataclass
from random import Random

from families import Worker
from report import figure, geometric_mean, times
from session import Session

TRIALS = {"tuned": 30, "random": 100}
DRAWS = 10
STOPS = (1, 2, 5, 10, 20, 30, 50, 100)  # the trials at which the curves are shown


@dataclass
class Searched:
    """One draw, by variant. The untuned one is ""."""

    text: str
    seconds: dict[str, float]  # of the winners, timed in turn afterwards
    curves: dict[str, list[float]]  # the best time after each trial, as the search saw it

    def gain(self, variant: str, trials: int) -> float:
        curve = self.curves[variant]
        return curve[0] / curve[min(trials, len(curve)) - 1]


def search(session: Session) -> None:
    """auto_tune at 30 trials beside random search at 100, on ten draws from --seed"""
    options, worker = session.options, Worker(session)
    too_slow = ("pairs/", "quantised-large/")  # two definitions; hundreds of megabytes a trial
    names = [name for name in worker.run("targets") if not name.startswith(too_slow)]
    table = session.table(
        f"Draws from seed {options.seed}, in ms on {options.threads[0]} thread(s)", "draw", "what",
        "untuned", "guided, 30 trials", "random, 100 trials", "untuned over guided",
        "random over guided")
    results, ratios = [], []
    for name in Random(options.seed).sample(names, DRAWS):
        with session.attempt(table, name):
            m = worker.run("measure_search", name, options.threads[0])
            results.append(m)
            ratios.append([m.seconds[other] / m.seconds["tuned"] for other in ("", "random")])
            table.add(name, m.text, *(figure(time * 1e3) for time in m.seconds.values()),
                      *map(times, ratios[-1]))
    worker.close()
    for title, summary in (("geometric mean", geometric_mean), ("median", statistics.median),
                           ("worst", min)):
        table.add(title, "", "", "", "", *(times(summary(column)) for column in zip(*ratios)))

    curves = session.table("The first time over the best so far, as a geometric mean", "trials",
                           *map(str, STOPS))
    for variant, title in (("tuned", "guided"), ("random", "random")):
        curves.add(title, *(times(geometric_mean([m.gain(variant, stop) for m in results]))
                            for stop in STOPS if stop <= TRIALS[variant]))
