"""Operators that reduce along dimensions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tenter as te
from tenter.torch_backend.sizes import greatest
from tenter.torch_backend.table import Index, Result, lowers, replaced, working_type

Dimensions = int | Sequence[int] | None


class Along:
    """Some dimensions of `x` to reduce over. To name none means all, as it does in ATen."""

    def __init__(self, x: te.Tensor, dimensions: Dimensions) -> None:
        rank = len(x.shape)
        named = [dimensions] if isinstance(dimensions, int) else dimensions or range(rank)
        self.x = x
        self.by_dimension = {
            d: te.reduce_axis(x.shape[d], f"k{d}") for d in sorted(d % rank for d in named if rank)
        }
        self.axes = list(self.by_dimension.values())
        self.count = math.prod(x.shape[d] for d in self.by_dimension)

    def term(self, at: Index) -> te.Expr:
        """A term of the result's element `at`, whether or not the result keeps the dimensions."""
        rank, axes = len(self.x.shape), self.by_dimension
        kept = iter([i for d, i in enumerate(at) if d not in axes] if len(at) == rank else at)
        return self.x[[axes[d] if d in axes else next(kept) for d in range(rank)]]


def reduction(reduce: Callable[..., te.Expr]) -> Callable[..., te.Tensor]:
    """The table's entry for a plain reduction."""

    def lower(out: Result, x: te.Tensor, dimensions: Dimensions = None, *_: Any, **__: Any) -> Any:
        along = Along(x, dimensions)

        def element(at: Index) -> te.Expr:
            term = out.wide(te.cast(out.dtype, along.term(at)))
            return reduce(term, along.axes) if along.axes else term

        return out.compute(element)

    return lower


lowers("sum", "prims.sum")(reduction(te.sum))
lowers("prod")(reduction(te.prod))
lowers("amax", "max.default")(reduction(te.max))
lowers("amin", "min.default")(reduction(te.min))


@lowers("any")
def any_of(out: Result, x: te.Tensor, dimensions: Dimensions = None, *_: Any) -> te.Tensor:
    along = Along(x, dimensions)
    if dimensions in ([], ()):  # here alone, none means none
        return out.compute(lambda at: te.cast(te.boolean, x[at]))
    return out.compute(lambda at: te.any(te.cast(te.boolean, along.term(at)), along.axes))


@lowers("mean")
def mean(out: Result, x: te.Tensor, dimensions: Dimensions = None, *_: Any, **__: Any) -> te.Tensor:
    along = Along(x, dimensions)
    return out.compute(
        lambda at: te.sum(out.wide(along.term(at)), along.axes) / out.wide(along.count)
    )


@lowers("var_mean.correction")
def var_mean(
    outs: list[Result],
    x: te.Tensor,
    dimensions: Dimensions = None,
    correction: Any = None,
    **_: Any,
) -> list[te.Tensor]:
    out, along = outs[0], Along(x, dimensions)
    count = out.wide(along.count)
    freedom = greatest(count - out.wide(1 if correction is None else correction), 0)
    centre = out.part(
        "mean", out.shape, lambda at: te.sum(out.wide(along.term(at)), along.axes) / count
    )
    variance = out.compute(
        lambda at: te.sum((out.wide(along.term(at)) - centre[at]) ** 2, along.axes) / freedom
    )
    return [variance, out.compute(lambda at: centre[at])]


@lowers("var.correction")
def var(out: Result, *arguments: Any, **options: Any) -> te.Tensor:
    return var_mean([out], *arguments, **options)[0]


def position(find: Callable[..., te.Expr]) -> Callable[..., te.Tensor]:
    """The table's entry for argmax or argmin."""

    def lower(out: Result, x: te.Tensor, d: int | None = None, _: bool = False) -> te.Tensor:
        if d is None or not x.shape:
            x, d = te.ops.reshape(x, [math.prod(x.shape)], f"{out.node.name}.flat"), 0
        along = Along(x, d)
        return out.compute(
            lambda at: find(te.cast(working_type(x.dtype), along.term(at)), along.axes[0])
        )

    return lower


def extreme_and_position(
    reduce: Callable[..., te.Expr], find: Callable[..., te.Expr]
) -> Callable[..., list[te.Tensor]]:
    """The table's entry for max or min along a dimension."""
    return lambda outs, *given: [
        reduction(reduce)(outs[0], *given),
        position(find)(outs[1], *given),
    ]


lowers("argmax")(position(te.argmax))
lowers("argmin")(position(te.argmin))
lowers("max.dim")(extreme_and_position(te.max, te.argmax))
lowers("min.dim")(extreme_and_position(te.min, te.argmin))


def running(reduce: Callable[..., te.Expr]) -> Callable[..., te.Tensor]:
    """The table's entry for a running sum or product."""

    def lower(out: Result, x: te.Tensor, d: int, **_: Any) -> te.Tensor:
        def element(at: Index) -> te.Expr:
            k = te.reduce_axis(at[d] + 1 if at else 1)
            return reduce(out.wide(te.cast(out.dtype, x[replaced(at, d, k)])), k)

        return out.compute(element)

    return lower


lowers("cumsum")(running(te.sum))
lowers("cumprod")(running(te.prod))


def normalised(operator: Callable[..., te.Tensor]) -> Callable[..., te.Tensor]:
    """The table's entry for softmax or its logarithm."""

    def lower(out: Result, x: te.Tensor, d: int, half_to_float: bool) -> te.Tensor:
        if x.shape and not half_to_float:
            return operator(x, d, out.node.name)
        rows = out.part("rows", x.shape or [1], lambda at: te.cast(out.dtype, x[x.shape and at]))
        result = operator(rows, d, f"{out.node.name}.result")
        return out.compute(lambda at: result[at or [0]])

    return lower


lowers("_softmax")(normalised(te.ops.softmax))
lowers("_log_softmax")(normalised(te.ops.log_softmax))
