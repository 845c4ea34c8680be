"""The groups of measurements. Each prints a table. A ratio is the other side's time over ours."""

from pathlib import Path

import rows
from native import Tuning, native_side
from report import chart, figure, geometric_mean, times
from session import MANY_TRIALS, Session
from sides import Data, Side


def ms(side: Side | None) -> str:
    return figure(side.seconds * 1e3 if side else None)


def ratio(other: Side | None, ours: Side | None) -> float | None:
    return other.seconds / ours.seconds if other and ours else None


def fastest(peers: list[Side]) -> Side | None:
    return min(peers, key=lambda side: side.seconds, default=None)


def share_of_limit(row: rows.Row, ours: Side, fma: Side, stream: Side) -> str:
    """The longer of the times for its arithmetic alone and its arrays alone, over ours."""
    arithmetic = fma.seconds * row.flops / float(fma.note("flops"))
    seconds, limit = max((arithmetic, "FMA"), (stream.seconds, "memory"))
    return f"{seconds / ours.seconds:.0%} {limit}"


def workloads(session: Session) -> None:
    """every workload beside its fastest peer"""
    first, *others = session.options.threads
    table = session.table(
        f"Workloads, in ms on {first} thread(s)", "workload", "untuned", "tuned", "fastest peer",
        "its time", "ratio untuned", "ratio", "target",
        *(f"ratio on {count} threads" for count in others), "share of one core's limit")
    all_ratios, bars = [], []
    for row in session.chosen(rows.ROWS):
        with session.attempt(table, row):
            data = Data(row)
            untuned, tuned = session.ours(data, first), session.tuned(data, first)
            fma, stream = (native_side("machine", data, 1, limit) for limit in ("fma", "stream"))
            assert untuned and fma and stream
            ours, peers = tuned or untuned, session.peers(data, first)
            session.race(data, [*peers, untuned, tuned], [fma, stream])
            peer = fastest(peers)
            ratios = [ratio(peer, untuned), ratio(peer, ours)]
            for count in others:
                again = session.ours(data, count)
                peers = session.peers(data, count)
                session.race(data, [*peers, again])
                ratios.append(ratio(fastest(peers), again))
            table.add(row.name, ms(untuned), ms(tuned), peer.name if peer else "missing", ms(peer),
                      *map(times, [*ratios[:2], row.target, *ratios[2:]]),
                      share_of_limit(row, ours, fma, stream))
            all_ratios.append(ratios)
            if peer:
                bars.append((row.name, peer.seconds / ours.seconds, peer.name))
    if bars:
        means = [times(geometric_mean(column)) for column in zip(*all_ratios)]
        table.add("geometric mean", "", "", "", "", *means[:2], "", *means[2:], "")
        Path(session.options.output, "workloads.svg").write_text(chart(bars))


def matmul(session: Session) -> None:
    """the example's hand schedule, and auto_schedule, beside OpenBLAS"""
    table = session.table("The example's matmul, in ms, packing included", "workload", "threads",
                          "by hand", "auto_schedule", "OpenBLAS", "ratio by hand", "ratio auto")
    for row in session.chosen(rows.named("matmul 1024^3", "matmul 1027^3")):
        data = Data(row)
        for threads in session.options.threads:
            with session.attempt(table, row):
                hand, auto = session.ours(data, threads, "hand"), session.ours(data, threads)
                peer = fastest(session.peers(data, threads, ["OpenBLAS"]))
                session.race(data, [peer, hand, auto])
                table.add(row.name, str(threads), ms(hand), ms(auto), ms(peer),
                          times(ratio(peer, hand)), times(ratio(peer, auto)))


def shapes(session: Session) -> None:
    """auto_schedule's matmul on ten random shapes"""
    seed, threads = session.options.seed, session.options.threads[0]
    table = session.table(f"Random shapes from seed {seed}, in ms", "workload", "auto_schedule",
                          "OpenBLAS", "ratio")
    ratios = []
    for row in session.chosen(rows.random_matmuls(seed)):
        with session.attempt(table, row):
            data = Data(row)
            ours = session.ours(data, threads)
            peer = fastest(session.peers(data, threads, ["OpenBLAS"]))
            session.race(data, [peer, ours])
            ratios.append(ratio(peer, ours))
            table.add(row.name, ms(ours), ms(peer), times(ratios[-1]))
    table.add("geometric mean", "", "", times(geometric_mean(ratios)))


def symbolic(session: Session) -> None:
    """kernels for any size beside kernels for one"""
    threads = session.options.threads[0]
    table = session.table("Symbolic sizes, in ms", "workload", "constant", "symbolic",
                          "symbolic over constant")
    for row in session.chosen(rows.named("matmul 1024^3", "matmul 1027^3", "softmax")):
        with session.attempt(table, row):
            data = Data(row)
            constant, general = session.ours(data, threads), session.ours(data, threads, "symbolic")
            session.race(data, [constant, general])
            table.add(row.name, ms(constant), ms(general), times(ratio(general, constant)))


def gradients(session: Session) -> None:
    """the backward pass for all inputs, beside the forward pass and PyTorch's autograd"""
    threads = session.options.threads[0]
    table = session.table("Gradients, in ms", "workload", "forward", "backward",
                          "backward over forward", "PyTorch backward", "ratio")
    for row in session.chosen(rows.named(
            "matmul 1024^3", "conv 3x3 64ch 56x56", "correlation FlowNetC", "correlation PWC-Net",
            "resize linear NCHW", "resize linear NHWC", "softmax")):
        with session.attempt(table, row):
            data = Data(row, backward=True)
            forward = session.ours(Data(row), threads)
            backward = session.ours(data, threads, "backward")
            assert forward
            # Autograd through shifted products takes seconds.
            skip = session.options.quick and row.operation == "correlation"
            peer = None if skip else fastest(session.peers(data, threads, ["PyTorch"]))
            session.race(data, [peer, backward], [forward])
            table.add(row.name, ms(forward), ms(backward), times(ratio(backward, forward)),
                      ms(peer), times(ratio(peer, backward)))


def tuning(session: Session) -> None:
    """auto_tune beside random search at equal trials, and beside schedules written by hand"""
    seconds, threads = session.options.tune or 60, session.options.threads[0]
    table = session.table(f"Tuning for {seconds} s, in ms", "workload", "trials", "untuned",
                          "auto_tune", "random search", "by hand", "auto_tune over by hand")
    for row in session.chosen(
            rows.named("matmul 1027^3", "conv 3x3 64ch 56x56", "correlation PWC-Net")):
        with session.attempt(table, row):
            data = Data(row)
            guided = session.ours(data, threads, "tuned", Tuning("", seconds, MANY_TRIALS))
            assert guided
            trials = int(guided.note("trials"))
            random = session.ours(data, threads, "random", Tuning(trials=trials))
            untuned, hand = session.ours(data, threads), session.ours(data, threads, "hand")
            session.race(data, [untuned, guided, random, hand])
            table.add(row.name, str(trials), ms(untuned), ms(guided), ms(random), ms(hand),
                      times(ratio(guided, hand)))
