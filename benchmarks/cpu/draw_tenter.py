"""Tenter's side of a draw."""

from collections.abc import Callable

import tenter as te
from draw_sides import DrawnData, as_tensor, listed
from native import Tuning
from sides import Side, python_side, timed


def define(data: DrawnData) -> tuple[list[te.Tensor], list[te.Tensor], list[te.Array]]:
    """The placeholders, the outputs, and the arrays of a call."""
    draw, tensors, placeholders, arrays = data.draw, [], [], []
    for x, array in zip(draw.inputs, data.inputs):
        if x.constant:
            tensors.append(te.constant(as_tensor(array), x.name))
            continue
        shape = [te.size(f"n{d}") if d in x.symbolic else n for d, n in enumerate(x.shape)]
        tensors.append(te.placeholder(shape, x.dtype, x.name))
        placeholders.append(tensors[-1])
        arrays.append(array)
    outputs = listed(draw.tenter(*tensors))
    in_place = [te.in_place(tensors[place], y) for place, y in zip(draw.updates, outputs)]
    views = [te.from_dlpack(as_tensor(array)) for array in arrays + data.outputs]
    return placeholders, in_place or outputs, views


def tenter_side(data: DrawnData, threads: int, variant: str, tuning: Tuning | None,
                cpu: str) -> Side:
    """The variants "plain", "tuned" and "random" have schedules of their own."""
    te.set_num_threads(threads)
    target = te.Target.cpu(cpu) if cpu else te.Target.host()
    inputs, outputs, arrays = define(data)
    arguments = inputs + outputs
    curve: list[float] = []  # the best time after each trial

    def extend_curve(now: te.TuneProgress) -> None:
        curve.extend([now.best_seconds or 0] * (now.measured - len(curve)))

    def make_schedule() -> te.Schedule:
        if tuning and variant in ("tuned", "random"):
            return te.auto_tune(
                outputs, arguments, target, trials=tuning.trials, time_limit=tuning.seconds or None,
                records=tuning.records or None, on_progress=extend_curve,
                search=te.Search.Random if variant == "random" else te.Search.Guided).schedule
        return te.Schedule(outputs) if variant == "plain" else te.auto_schedule(outputs, target)

    schedule, scheduling = timed(make_schedule)
    kernel, compiling = timed(lambda: te.build(schedule, arguments, target))

    def profile() -> str:
        stages = te.profile(te.lower(schedule, arguments), arrays, target=target)
        return "".join(f"{each.seconds * 1e3:9.4f} ms  {each.stage}\n" for each in stages)

    notes: dict[str, Callable[[], object]] = {
        "version": lambda: f"for {target.name}",
        "scheduling": lambda: scheduling,
        "compiling": lambda: compiling,
        "curve": lambda: " ".join(map(str, curve)),
        "profile": profile,
        "schedule": lambda: f"{schedule.to_cpp()}\n{schedule}",
        "ir": lambda: te.lower(schedule, arguments),
        "llvm": lambda: kernel.source(te.Code.LlvmIr),
        "assembly": lambda: kernel.source(te.Code.Assembly),
    }
    side = python_side(f"Tenter {variant}".strip(), "", lambda: kernel(*arrays), list)
    side.results = lambda: data.outputs
    side.note = lambda key: str(notes[key]())
    return side
