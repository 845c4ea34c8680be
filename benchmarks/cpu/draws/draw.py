"""What a draw is, and what the families have in common."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from random import Random
from typing import Any

import tenter as te

# From the inputs to an output or a list of them.
Function = Callable[..., Any]
WIDTHS = (256, 384, 512, 640, 768, 1024, 1280, 1536, 2048, 3072, 4096)  # of models' layers


@dataclass
class Input:
    """An array of numbers from `low` up to `high`."""

    name: str
    shape: Sequence[int]
    dtype: str = "float32"
    low: float = -2
    high: float = 2
    symbolic: Sequence[int] = ()  # the dimensions whose extents Tenter is not told
    constant: bool = False  # whether Tenter is given its elements with the definition


@dataclass
class Primitive:
    """How oneDNN computes a draw of narrow types: see onednn_narrow_side.cpp."""

    operation: str
    views: Function  # from the inputs and the output to those, as oneDNN orders their dimensions
    ahead: bool  # whether it may pack the weights before the timing
    stride: int = 1
    padding: int = 0


@dataclass
class Draw:
    """One computation, as each side's user would write it."""

    text: str
    inputs: list[Input]
    tenter: Function
    torch: Function  # is what all are checked against, and what torch.compile gets
    work: float = 0  # in multiply-adds, where reading the inputs is not most of it
    ways: dict[str, Function] = field(default_factory=dict)  # other calls of PyTorch's
    in_place: Function | None = None  # one more, which overwrites its inputs
    updates: Sequence[int] = ()  # the input that each of our outputs then overwrites
    ahead: Function = lambda *inputs: inputs  # what PyTorch may do to the inputs, untimed
    leaves: int = 0  # so many inputs also get gradients, with the last input as the head
    matrices: Function | None = None  # for BLAS: A, B and C, seen as [batch, batch, row, column]
    halide: Function | None = None  # takes a language first, as in stencils.py
    rival: Function | None = None  # another definition of ours, in place of all peers
    loops: tuple[str, str] | None = None  # the operation and the layout for loops_side.cpp
    primitive: Primitive | None = None
    streams: bool = False  # whether its one peer is a loop that only reads its inputs
    is_large: bool = False
    compiles: bool = True  # torch.compile would unroll a loop over steps, for minutes

    def fits(self) -> bool:
        """Whether a call should take from about 0.05 to 20 ms."""
        elements = sum(math.prod(array.shape) for array in self.inputs)
        if self.streams:  # of bytes, and a large one is to outgrow any cache
            return elements < (2.8e8 if self.is_large else 6.4e7)
        return (elements > 4e5 or self.work > 5e6) and elements < 1.6e7 and self.work < 8e8


Variant = Callable[[Random], Draw]


def between(random: Random, low: int, high: int) -> int:
    """Even on a logarithmic scale. As in models, most are multiples of 8 and some are not."""
    number = round(math.exp(random.uniform(math.log(low), math.log(high))))
    return max(low, number // 8 * 8) if number > 16 and random.random() < 0.7 else number


def shuffled(random: Random, letters: str) -> str:
    return "".join(random.sample(letters, len(letters)))


def by(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def added(terms: Iterable[Any]) -> Any:
    """Unlike `sum`, it does not start from 0."""
    return reduce(operator.add, terms)


def pick(values: dict[str, Any], letters: str) -> list[Any]:
    return [values[letter] for letter in letters]


def order(stored: str, wanted: str) -> list[int]:
    """The permutation that turns one layout into another."""
    return [stored.index(letter) for letter in wanted]


def axes(extents: dict[str, Any], letters: str) -> dict[str, te.Expr]:
    return {letter: te.reduce_axis(extents[letter], letter) for letter in letters}


def lettered(extents: dict[str, Any], letters: str, body: Callable[[dict[str, Any]], Any],
             name: str) -> te.Tensor:
    """A `compute` in any layout: the body gets its indices by their letters."""
    return te.compute(pick(extents, letters), lambda *at: body(dict(zip(letters, at))), name,
                      axes=[*letters])


def elementwise(body: Function, name: str, *tensors: te.Tensor) -> te.Tensor:
    return te.compute(tensors[0].shape, lambda *at: body(*(x[at] for x in tensors)), name)
