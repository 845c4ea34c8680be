"""Views, and other operators that move elements to places which no data decides."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import tenter as te
from tenter.torch_backend.sizes import formula_of, greatest, least, same, storage_order
from tenter.torch_backend.table import (
    Index,
    Result,
    convert,
    has_shape,
    is_one,
    lowers,
    read,
    replaced,
)


@lowers("view", "_unsafe_view", "_reshape_alias", "squeeze", "unsqueeze", "alias", "detach")
def reshape(out: Result, x: te.Tensor, *_: Any) -> te.Tensor:
    old = [d for d, extent in enumerate(x.shape) if not is_one(extent)]
    new = [d for d, extent in enumerate(out.shape) if not is_one(extent)]
    runs = matching_runs([x.shape[d] for d in old], [out.shape[d] for d in new])

    def element(at: Index) -> te.Expr:
        source: list[Any] = [0] * len(x.shape)
        for old_run, new_run in runs:
            offset: Any = 0
            for d in new[new_run]:
                offset = offset * out.shape[d] + at[d]
            inner: Any = 1
            for d in reversed(old[old_run]):
                source[d] = (
                    offset // inner if d == old[old_run][0] else offset // inner % x.shape[d]
                )
                inner *= x.shape[d]
        return x[source]

    return out.compute(element)


def matching_runs(old: Sequence[Any], new: Sequence[Any]) -> list[tuple[slice, slice]]:
    """Cuts two shapes into the shortest runs of dimensions that hold the same elements."""
    cuts = [(0, 0)]
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        last_i, last_j = cuts[-1]
        if i > last_i and j > last_j and same(math.prod(old[last_i:i]), math.prod(new[last_j:j])):
            cuts.append((i, j))
    cuts.append((len(old), len(new)))
    return [(slice(a[0], b[0]), slice(a[1], b[1])) for a, b in itertools.pairwise(cuts)]


@lowers("view.dtype")
def bitcast(out: Result, x: te.Tensor, _: Any) -> te.Tensor:
    return out.compute(lambda at: te.bitcast(out.dtype, x[at]))


@lowers("permute")
def permute(out: Result, x: te.Tensor, order: Sequence[int]) -> te.Tensor:
    sources = [d % len(order) for d in order]
    return out.compute(lambda at: x[[at[sources.index(d)] for d in range(len(at))]])


@lowers("t", "transpose")
def transpose(out: Result, x: te.Tensor, a: int = 0, b: int = -1) -> te.Tensor:
    return out.compute(lambda at: x[at and replaced(replaced(at, a, at[b]), b, at[a])])


@lowers("expand")
def expand(out: Result, x: te.Tensor, *_: Any, **__: Any) -> te.Tensor:
    return out.compute(lambda at: read(x, at))


@lowers("prims.broadcast_in_dim")
def broadcast_in_dim(out: Result, x: te.Tensor, _: Any, dimensions: Sequence[int]) -> te.Tensor:
    return out.compute(lambda at: read(x, [at[d] for d in dimensions]))


def from_the_end(index: Any, extent: Any) -> Any:
    """A negative index counts from the end."""
    if isinstance(index, int):
        return index + extent if index < 0 else index
    return te.simplify(te.select(index < 0, index + extent, index))


def within(index: Any, extent: Any, default: Any) -> Any:
    """A limit of a slice."""
    if index is None or (isinstance(index, int) and index >= 2**62):
        return default if index is None else extent
    return least(greatest(from_the_end(index, extent), 0), extent)


@lowers("slice")
def slice_of(
    out: Result, x: te.Tensor, d: int = 0, start: Any = None, _: Any = None, step: Any = 1
) -> te.Tensor:
    # A start past the end leaves no element to read, so a constant one needs no limit.
    first = start if isinstance(start, int) and start >= 0 else within(start, x.shape[d], 0)
    return out.compute(lambda at: x[replaced(at, d, first + at[d] * step)])


@lowers("split", "split_with_sizes")
def split(outs: list[Result], x: te.Tensor, _: Any, d: int = 0) -> list[te.Tensor]:
    starts = itertools.accumulate((out.shape[d] for out in outs), initial=0)
    return [slice_of(out, x, d, start) for out, start in zip(outs, starts)]


@lowers("select")
def select(out: Result, x: te.Tensor, d: int, index: Any) -> te.Tensor:
    d %= len(x.shape)
    return out.compute(lambda at: x[[*at[:d], from_the_end(index, x.shape[d]), *at[d:]]])


@lowers("unbind")
def unbind(outs: list[Result], x: te.Tensor, d: int = 0) -> list[te.Tensor]:
    return [select(out, x, d, index) for index, out in enumerate(outs)]


@lowers("diagonal")
def diagonal(out: Result, x: te.Tensor, offset: int = 0, a: int = 0, b: int = 1) -> te.Tensor:
    rank = len(x.shape)

    def element(at: Index) -> te.Expr:
        along = {a % rank: at[-1] + max(-offset, 0), b % rank: at[-1] + max(offset, 0)}
        others = iter(at)
        return x[[along[d] if d in along else next(others) for d in range(rank)]]

    return out.compute(element)


@lowers("diagonal_scatter")
def diagonal_scatter(
    out: Result, x: te.Tensor, part: te.Tensor, offset: int = 0, a: int = 0, b: int = 1
) -> te.Tensor:
    def element(at: Index) -> te.Expr:
        others = [i for d, i in enumerate(at) if d not in (a % len(at), b % len(at))]
        along = at[a] - max(-offset, 0)
        is_replaced = (at[b] - at[a] == offset) & inside([along], part.shape[-1:])
        return te.select(is_replaced, convert(x.dtype, part[[*others, along]]), x[at])

    return out.compute(element)


@lowers("as_strided")
def as_strided(
    out: Result, x: te.Tensor, _: Any, strides: Sequence[int], offset: int | None = None
) -> te.Tensor:
    base = out.node.all_input_nodes[0].meta["val"]
    steps = zip(x.shape, base.stride(), out.node.meta["val"].stride())
    moves = any(not is_one(n) and formula_of(old) != formula_of(new) for n, old, new in steps)
    if offset is None and has_shape(x, out.shape) and not moves:
        return out.compute(lambda at: x[at])
    if offset is not None or not all(isinstance(n, int) for n in [*base.shape, *strides]):
        raise NotImplementedError("it needs constant strides, and no offset")
    reach = sum((extent - 1) * stride for extent, stride in zip(out.shape, strides))
    if storage_order(base) is None or reach >= base.numel():
        raise NotImplementedError("it reads the storage around a tensor")

    def element(at: Index) -> te.Expr:
        place = sum(i * stride for i, stride in zip(at, strides))
        return x[[place // max(step, 1) % n for n, step in zip(x.shape, base.stride())]]

    return out.compute(element)


@lowers("unfold")
def unfold(out: Result, x: te.Tensor, d: int, _: Any, step: Any) -> te.Tensor:
    return out.compute(lambda at: x[at[:-1] and replaced(at[:-1], d, at[:-1][d] * step + at[-1])])


@lowers("flip", "prims.rev")
def flip(out: Result, x: te.Tensor, dimensions: Sequence[int]) -> te.Tensor:
    flipped = {d % max(len(x.shape), 1) for d in dimensions}
    return out.compute(
        lambda at: x[[x.shape[d] - 1 - i if d in flipped else i for d, i in enumerate(at)]]
    )


@lowers("repeat")
def repeat(out: Result, x: te.Tensor, _: Any) -> te.Tensor:
    added = len(out.shape) - len(x.shape)
    return out.compute(lambda at: x[[i % extent for i, extent in zip(at[added:], x.shape)]])


@lowers("cat")
def concatenate(out: Result, parts: Sequence[te.Tensor], d: int = 0) -> te.Tensor:
    def converted(x: te.Tensor) -> te.Tensor:
        shape = replaced(out.shape, d, x.shape[d])
        return out.part("part", shape, lambda at: convert(out.dtype, x[at]))

    # An empty vector may stand among parts of any rank.
    kept = [x for x in parts if len(x.shape) == len(out.shape) and not same(x.shape[d], 0)]
    alike = [x if x.dtype == out.dtype else converted(x) for x in kept]
    return te.ops.concatenate(alike, d, out.node.name)


def inside(at: Index, shape: Sequence[Any]) -> te.Expr:
    """Whether an index lies in a shape."""
    holds = te.Expr(True)
    for i, extent in zip(at, shape):
        holds = holds & (i >= 0) & (i < extent)
    return holds


def bordered(x: te.Tensor, at: Index, before: Sequence[Any], value: Any) -> te.Expr:
    """An element of `x` amid `value`, of which there is `before` along its last dimensions."""
    kept = len(at) - len(before)
    moved = [i - count for i, count in zip(at[kept:], before)]
    return te.select(
        inside(moved, x.shape[kept:]), x[[*at[:kept], *moved]], convert(x.dtype, value)
    )


@lowers("constant_pad_nd")
def pad(out: Result, x: te.Tensor, counts: Sequence[Any], value: Any = 0) -> te.Tensor:
    return out.compute(lambda at: bordered(x, at, counts[::2][::-1], value))


@lowers("slice_scatter")
def slice_scatter(
    out: Result, x: te.Tensor, part: te.Tensor, d: int = 0, start: Any = None, _: Any = None,
    step: Any = 1,
) -> te.Tensor:  # fmt: skip
    def element(at: Index) -> te.Expr:
        offset = at[d] - within(start, x.shape[d], 0)
        is_replaced = (offset % step == 0) & inside([offset // step], [part.shape[d]])
        return te.select(
            is_replaced, convert(x.dtype, part[replaced(at, d, offset // step)]), x[at]
        )

    return out.compute(element)


@lowers("select_scatter")
def select_scatter(out: Result, x: te.Tensor, part: te.Tensor, d: int, index: Any) -> te.Tensor:
    d %= len(x.shape)
    return out.compute(
        lambda at: te.select(
            at[d] == from_the_end(index, x.shape[d]),
            convert(x.dtype, read(part, [*at[:d], *at[d + 1 :]])),
            x[at],
        )
    )
