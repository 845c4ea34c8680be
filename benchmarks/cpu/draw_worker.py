"""Measures draws and pairs. families.py runs this in a process of its own."""

import sys
from functools import partial
from typing import Any

import torch
from draw_sides import (
    DrawnData,
    blas_sides,
    compiled_sides,
    eager_sides,
    halide_sides,
    loop_sides,
    onednn_sides,
    stream_side,
)
from draws import FAMILIES, drawn
from draws.pairs import PAIRS
from families import Measured
from native import Tuning
from search import TRIALS, Searched
from session import Session
from sides import Side, compare

PAIR_LIMIT = 1.5
QUICK_PEERS = ["PyTorch", "OpenBLAS", "oneDNN", "loops"]  # the others compile for seconds


def targets(session: Session) -> dict[str, float]:
    """For the name of each draw and pair, the target of its family."""
    of_draws = {f"{family}/{variant}": target
                for family, (target, variants) in FAMILIES.items() for variant in variants}
    return of_draws | {f"pairs/{name}": PAIR_LIMIT for name in PAIRS}


def peers_of(session: Session, data: DrawnData, threads: int) -> list[Side]:
    """Those that give the right outputs. One that does not is named, and left out."""
    options = session.options
    if data.draw.streams:
        return [stream_side(data)] * (threads == 1)
    if data.draw.rival:
        rival = session.ours(data.defined_by(data.draw.rival), threads, "operator")
        assert rival
        compare(data, [data.reference, rival])
        return [rival]
    makers: dict[str, Any] = {
        "PyTorch": eager_sides,
        "OpenBLAS": partial(blas_sides, "OpenBLAS"),
        "oneDNN": onednn_sides,
        "loops": loop_sides,
        "torch.compile": partial(compiled_sides, vector_bits=256 if options.target else None),
        "Halide": halide_sides,
    }
    found = []
    for name in options.peers or (QUICK_PEERS if options.quick else makers):
        try:
            for side in makers[name](data, threads) if name in makers else []:
                compare(data, [data.reference, side])
                session.versions[name] = side.note("version")
                found.append(side)
        except ImportError:
            session.versions[name] = "missing"
        except (RuntimeError, ValueError) as error:
            session.failures.append(f"{data.row.name}: without {name}: {error}")
            print(session.failures[-1], file=sys.stderr)
    return found


def measured(text: str, ours: Side, other: Side | None, **more: Side | None) -> Measured:
    sides = {"ours": ours, "other": other, **more}
    seconds = {name: side.seconds for name, side in sides.items() if side}
    seconds |= {step: float(ours.note(step)) for step in ("scheduling", "compiling")}
    return Measured(text, other.name if other else "missing", seconds)


def measure_draw(session: Session, name: str, threads: int) -> Measured:
    options = session.options
    torch.set_num_threads(threads)
    data = DrawnData(name, drawn(name, options.seed))
    ours = data.our_side(partial(session.ours, threads=threads))
    assert ours
    tuned = plain = None
    if options.tune_draws and threads == options.threads[0]:
        tuned = data.our_side(partial(session.tuned, threads=threads))
    if options.plain:
        plain = data.our_side(partial(session.ours, threads=threads, variant="plain"))
    our_sides = [side for side in (ours, tuned, plain) if side]
    compare(data, [data.reference, *our_sides])
    peers = peers_of(session, data, threads)
    session.time([*peers, *our_sides])
    peer = min(peers, key=lambda side: side.seconds, default=None)
    return measured(data.draw.text, ours, peer, tuned=tuned, plain=plain)


def measure_pair(session: Session, name: str, threads: int) -> Measured:
    both = [DrawnData(name, draw) for draw in PAIRS[name.split("/")[1]]]
    sides = []
    for data, place in zip(both, ("first", "second")):
        side = session.ours(data, threads, place)
        assert side
        compare(data, [data.reference, side])
        sides.append(side)
    session.time(sides)
    return measured("; ".join(data.draw.text for data in both), sides[1], sides[0])


def measure_search(session: Session, name: str, threads: int) -> Searched:
    data = DrawnData(name, drawn(name, session.options.seed))
    sides = {}
    for variant, trials in {"": 0, **TRIALS}.items():
        side = data.our_side(partial(session.ours, threads=threads, variant=variant,
                                     tuning=Tuning(trials=trials)))
        assert side
        sides[variant] = side
    compare(data, [data.reference, *sides.values()])
    session.time(list(sides.values()))
    return Searched(data.draw.text, {variant: side.seconds for variant, side in sides.items()},
                    {variant: [float(best) for best in sides[variant].note("curve").split()]
                     for variant in TRIALS})
