"""How the compiler's time grows with the size of a program."""

from collections.abc import Callable, Sequence

import tenter as te
from report import figure, times
from session import Session
from sides import timed
from tenter import ops

ROUNDS = (1200, 12000)  # three operations deep each, within the limit on nesting
LAYERS = (12, 120)
# One round of each kind of expression, from the value so far, a factor, a new read and a count.
STEPS: dict[str, Callable[..., te.Expr]] = {
    "multiply-adds": lambda x, factor, read, n: x * factor + 1,
    "selects": lambda x, factor, read, n: te.select(x > factor, x - factor, x + n),
    "integers": lambda x, factor, read, n: (x * factor + n) ^ (x >> 3),
    "reads": lambda x, factor, read, n: x + read * factor,
}
# The rows, by name.
EXPRESSIONS = {f"{ROUNDS[0]} and {ROUNDS[1]} rounds of {kind}": kind for kind in STEPS}
TRANSFORMERS = {f"{LAYERS[0]} and {LAYERS[1]} transformer layers, for a {chip}": chip
                for chip in ("CPU", "GPU")}


def long_expression(kind: str, rounds: int) -> float:
    """The seconds to schedule and build one expression, each of whose rounds uses the last."""
    length, dtype = 1024, te.i32 if kind == "integers" else te.f32
    start = te.placeholder([length + rounds], dtype, "start")
    factor = te.placeholder([length], dtype, "factor")

    def body(i: te.Expr) -> te.Expr:
        x = start[i]
        for n in range(rounds):
            x = STEPS[kind](x, factor[i], start[i + n], n)
        return x

    result = te.compute([length], body)
    return timed(lambda: te.auto_build([start, factor], result))[1]


def transformer(layers: int) -> tuple[list[te.Tensor], te.Tensor]:
    """Its inputs and its output."""
    tokens, width, heads = 128, 256, 4
    inputs: list[te.Tensor] = []

    def given(*shape: int) -> te.Tensor:
        inputs.append(te.placeholder(shape))
        return inputs[-1]

    def norm(x: te.Tensor) -> te.Tensor:
        return ops.layer_norm(x, given(width), given(width))

    def dense(x: te.Tensor, columns: int = width) -> te.Tensor:
        return x @ given(x.shape[-1], columns)

    def by_head(x: te.Tensor, order: Sequence[int] = (1, 0, 2)) -> te.Tensor:
        return ops.transpose(ops.reshape(dense(x), (tokens, heads, width // heads)), order)

    x = given(tokens, width)
    for _ in range(layers):
        normal = norm(x)
        mixed = ops.softmax(by_head(normal) @ by_head(normal, (1, 2, 0))) @ by_head(normal)
        x += dense(ops.reshape(ops.transpose(mixed, (1, 0, 2)), x.shape))
        x += dense(ops.gelu(dense(norm(x), 4 * width)))
    return inputs, x


def backward_pass(layers: int, target: te.Target) -> dict[str, float]:
    """The seconds of each step from a transformer to the loop IR of its gradients."""
    inputs, output = transformer(layers)
    head, seconds = te.placeholder(output.shape, name="head"), {}
    slopes, seconds["gradient"] = timed(lambda: te.gradient(output, inputs, head))
    schedule, seconds["auto_schedule"] = timed(lambda: te.auto_schedule(slopes, target))
    _, seconds["lower"] = timed(lambda: te.lower(schedule, [*inputs, head, *slopes]))
    return seconds


def growth(session: Session) -> None:
    table = session.table("Ten times the program, in ms", "workload", "step", "small", "large",
                          "ratio")

    def is_chosen(name: str) -> bool:
        words = session.options.rows
        return not words or any(word.lower() in name.lower() for word in words)

    def add(name: str, step: str, small: float, large: float) -> None:
        table.add(name, step, figure(small * 1e3), figure(large * 1e3), times(large / small))

    for name, kind in EXPRESSIONS.items():
        if is_chosen(name):
            add(name, "auto_schedule and build", *(long_expression(kind, n) for n in ROUNDS))
    for name, chip in TRANSFORMERS.items():
        if is_chosen(name):
            target = te.Target.host() if chip == "CPU" else te.Target.cuda("sm_90")
            small, large = (backward_pass(layers, target) for layers in LAYERS)
            for step in small:
                add(name, step, small[step], large[step])
