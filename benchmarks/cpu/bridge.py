"""Enough of Tenter's language to write the draws in. It lists calls, which bridge.cpp makes."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any


def binary(name: str, swapped: bool = False) -> Callable[[Any, Any], "Call"]:
    return lambda a, b: Call(name, b, a) if swapped else Call(name, a, b)


class Call:
    """The expression or tensor that a function of Tenter's gives for these arguments."""

    def __init__(self, function: str, *arguments: Any, shape: Sequence[Any] = ()) -> None:
        self.parts = [function, *arguments]
        self.shape = tuple(shape)  # known for a placeholder and a compute

    def __call__(self, *indices: Any) -> "Call":
        return Call("read", self, indices)

    __add__, __radd__ = binary("+"), binary("+", swapped=True)
    __sub__, __rsub__ = binary("-"), binary("-", swapped=True)
    __mul__, __rmul__ = binary("*"), binary("*", swapped=True)
    __truediv__, __rtruediv__ = binary("/"), binary("/", swapped=True)
    __floordiv__, __mod__ = binary("/"), binary("%")
    __lt__, __le__, __and__ = binary("<"), binary("<="), binary("&&")
    __ge__ = binary("<=", swapped=True)


def functions(names: str) -> list[Callable[..., Call]]:
    return [partial(Call, name) for name in names.split()]


floor, magnitude, sqrt, exp, log, tanh = functions("floor abs sqrt exp log tanh")
sigmoid, nearest = functions("sigmoid round")
equal, minimum, maximum, power = functions("== minimum maximum pow")
cast, select, size = functions("cast select size")
(in_place,) = functions("in_place")
reduce_axis, reduce_range, argmax, scatter = functions("reduce_axis reduce_range argmax scatter")
# The functions of `ops`. bridge.cpp has the order of their arguments.
concatenate, conv2d, gelu, layer_norm = functions("concatenate conv2d gelu layer_norm")
attention, cumsum, quantized_linear = functions("attention cumsum quantized_linear")
pad, reshape, resize, softmax, transpose = functions("pad reshape resize softmax transpose")

PAD_MODES = {"constant": 0, "replicate": 1, "reflect": 2}  # by PyTorch's names
INTERPOLATIONS = {"nearest": 0, "bilinear": 1, "bicubic": 2}
MINUS_INFINITY = Call("literal", str(-math.inf))


def clamp(value: Any, low: Any, high: Any) -> Call:
    return minimum(maximum(value, low), high)


def total(source: Any, *axes: Call, where: Call | None = None) -> Call:
    """Tenter's `sum`."""
    return Call("sum", source, axes, where)


def largest(source: Any, *axes: Call) -> Call:
    """Tenter's `max`."""
    return Call("max", source, axes)


def placeholder(shape: Sequence[Any], dtype: str, name: str) -> Call:
    return Call("placeholder", shape, dtype, name, shape=shape)


def constant(shape: Sequence[int], dtype: str, name: str, place: int) -> Call:
    """Its elements are those of the job's input at `place`."""
    return Call("constant", shape, dtype, name, place, shape=shape)


def compute(shape: Sequence[Any], body: Callable[..., Any], name: str,
            axes: Sequence[str] = ()) -> Call:
    """The axes are by default named as the body's parameters."""
    indices = [Call("index") for _ in shape]
    names = list(axes or body.__code__.co_varnames[: body.__code__.co_argcount])
    return Call("compute", shape, indices, body(*indices), name, names, shape=shape)


def gradient(output: Call, inputs: Sequence[Call], head: Call) -> list[Call]:
    results = Call("gradient", output, inputs, head)
    return [Call("result", results, place) for place in range(len(inputs))]


def scan(steps: Any, initial: Sequence[Call], step: Callable[..., Sequence[Call]],
         position: int) -> list[Call]:
    """The step takes its index, and then each previous state."""
    index, previous = Call("index"), [Call("previous", shape=state.shape) for state in initial]
    results = Call("scan", steps, initial, index, previous, step(index, *previous), position)
    return [Call("result", results, place) for place in range(len(initial))]


def describe(inputs: Sequence[Call], outputs: Sequence[Call]) -> str:
    """The definition as JSON, with each call listed once."""
    numbers: dict[Call, int] = {}
    calls: list[Any] = []

    def encode(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [encode(item) for item in value]
        if not isinstance(value, Call):
            return value
        if value not in numbers:
            calls.append(encode(value.parts))
            numbers[value] = len(calls) - 1
        return {"call": numbers[value]}

    return json.dumps({"inputs": encode(inputs), "outputs": encode(outputs), "calls": calls})
