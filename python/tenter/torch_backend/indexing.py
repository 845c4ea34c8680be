"""Operators that read or write at indices from data. One out of range raises te.ArgumentError."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tenter as te
from tenter.torch_backend.moves import from_the_end
from tenter.torch_backend.table import Index, Result, convert, is_one, lowers, read, replaced

Indices = Sequence[te.Tensor | None]

SUM = te.Reducer(0, lambda a, b: a[0] + b[0])
MAXIMUM = te.Reducer(-math.inf, lambda a, b: te.maximum(a[0], b[0]))
REDUCERS = {
    "sum": SUM,
    "add": SUM,
    "prod": te.Reducer(1, lambda a, b: a[0] * b[0]),
    "amax": MAXIMUM,
    "amin": te.Reducer(math.inf, lambda a, b: te.minimum(a[0], b[0])),
}
REDUCERS["multiply"] = REDUCERS["prod"]


@lowers("embedding")
def embedding(out: Result, table: te.Tensor, ids: te.Tensor, *_: Any) -> te.Tensor:
    return out.compute(lambda at: table[ids[at[:-1]], at[-1]])


@lowers("index_select")
def index_select(out: Result, x: te.Tensor, d: int, index: te.Tensor) -> te.Tensor:
    return out.compute(lambda at: x[at and replaced(at, d, read(index, [at[d]]))])


@lowers("gather")
def gather(out: Result, x: te.Tensor, d: int, index: te.Tensor, **_: Any) -> te.Tensor:
    return out.compute(lambda at: x[x.shape and replaced(at or [0], d, index[at])])


@lowers("take")
def take(out: Result, x: te.Tensor, index: te.Tensor) -> te.Tensor:
    flat = te.ops.reshape(x, [math.prod(x.shape)], f"{out.node.name}.flat")
    return out.compute(lambda at: flat[from_the_end(index[at], flat.shape[0])])


class Subscript:
    """`x[indices]` as in NumPy: its shape, and where each of its elements lies in `x`."""

    def __init__(self, x: te.Tensor, indices: Indices) -> None:
        self.x = x
        self.indices = {d: index for d, index in enumerate(indices) if index is not None}
        if any(index.dtype in (te.boolean, te.u8) for index in self.indices.values()):
            raise NotImplementedError("a mask selects a number of elements that data decides")
        self.rank = max(len(index.shape) for index in self.indices.values())
        common: list[Any] = [1] * self.rank
        for index in self.indices.values():
            for d, extent in enumerate(index.shape, self.rank - len(index.shape)):
                common[d] = common[d] if is_one(extent) else extent
        # The indices' dimensions come first, unless they can stand where the indices do.
        first, last = min(self.indices), max(self.indices)
        self.place = first if last - first + 1 == len(self.indices) else 0
        whole = [extent for d, extent in enumerate(x.shape) if d not in self.indices]
        self.shape = [*whole[: self.place], *common, *whole[self.place :]]

    def source(self, at: Index) -> list[Any]:
        """The index into `x` of the element `at`."""
        picking = at[self.place : self.place + self.rank]
        whole = iter([*at[: self.place], *at[self.place + self.rank :]])
        return [
            from_the_end(te.cast(te.i64, read(self.indices[d], picking)), extent)
            if d in self.indices
            else next(whole)
            for d, extent in enumerate(self.x.shape)
        ]


@lowers("index.Tensor", "_unsafe_index.Tensor")
def index(out: Result, x: te.Tensor, indices: Indices) -> te.Tensor:
    return out.compute(lambda at: x[Subscript(x, indices).source(at)])


def scattered(
    out: Result,
    x: te.Tensor,
    domain: Sequence[Any],
    place: Callable[[Index], Index],
    value: Callable[[Index], Any],
    combine: te.Reducer | None,
) -> te.Tensor:
    """`x` with a value put in a place, for each point of `domain`. With no reducer the last wins."""
    points = [te.reduce_axis(extent, f"p{d}") for d, extent in enumerate(domain)]
    name = f"{out.node.name}.scatter"
    if combine is not None:
        total = te.scatter(
            x.shape, points, place(points), out.wide(value(points)), name,
            combine=None if combine is SUM else combine, init=lambda *at: out.wide(x[at]),
        )  # fmt: skip
        return out.compute(lambda at: total[at])

    # Writes have no order, so each element first learns the number of its last point.
    strides = [math.prod(domain[d + 1 :]) for d in range(len(domain))]
    number = te.cast(te.i64, sum(point * stride for point, stride in zip(points, strides)))
    last = te.scatter(x.shape, points, place(points), number, name, combine=MAXIMUM)

    def element(at: Index) -> te.Expr:
        point = [last[at] // stride % extent for stride, extent in zip(strides, domain)]
        return te.select(last[at] >= 0, convert(x.dtype, value(point)), x[at])

    return out.compute(element)


@lowers("index_put", "_unsafe_index_put")
def index_put(
    out: Result, x: te.Tensor, indices: Indices, values: te.Tensor, accumulate: bool = False
) -> te.Tensor:
    mask = indices[0] if len(indices) == 1 else None
    if mask is not None and mask.dtype == te.boolean and not values.shape and not accumulate:
        return out.compute(
            lambda at: te.select(mask[at[: len(mask.shape)]], convert(x.dtype, values[()]), x[at])
        )
    subscript = Subscript(x, indices)
    spare = [0] * len(values.shape)  # values may have more dimensions, of extent 1
    return scattered(
        out, x, subscript.shape, subscript.source, lambda at: read(values, [*spare, *at]),
        SUM if accumulate else None,
    )  # fmt: skip


@lowers("scatter")
def scatter(
    out: Result, x: te.Tensor, d: int, index: te.Tensor, source: Any, reduce: str | None = None
) -> te.Tensor:
    def place(at: Index) -> Index:
        return x.shape and replaced(at or [0], d, index[at])

    def value(at: Index) -> Any:
        return source[source.shape and (at or [0])] if isinstance(source, te.Tensor) else source

    return scattered(out, x, index.shape, place, value, REDUCERS[reduce] if reduce else None)


@lowers("scatter_add", "scatter_reduce")
def scatter_reduce(
    out: Result, x: te.Tensor, d: int, index: te.Tensor, source: te.Tensor, reduce: str = "sum",
    include_self: bool = True,
) -> te.Tensor:  # fmt: skip
    if reduce not in REDUCERS or not include_self:
        raise NotImplementedError("it counts the values that reach each element")
    return scatter(out, x, d, index, source, reduce)


@lowers(*(f"replication_pad{rank}d_backward" for rank in (1, 2, 3)))
def replication_pad_backward(
    out: Result, head: te.Tensor, _: Any, counts: Sequence[Any]
) -> te.Tensor:
    before = [0] * (len(out.shape) - len(counts) // 2) + [*counts[::2][::-1]]

    def place(at: Index) -> Index:
        return [te.simplify(te.clamp(i - b, 0, n - 1)) for i, b, n in zip(at, before, out.shape)]

    return scattered(out, out.compute(lambda at: 0), head.shape, place, lambda at: head[at], SUM)
