"""Convolution and pooling, in any number of dimensions."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import tenter as te
from tenter.torch_backend.moves import bordered, inside
from tenter.torch_backend.reductions import reduction
from tenter.torch_backend.sizes import same
from tenter.torch_backend.table import Index, Result, gradients, lowers

Numbers = int | Sequence[Any]


class Window:
    """A window that slides along the last dimensions of a tensor, one for each of its extents."""

    def __init__(
        self, rank: int, extents: Numbers, stride: Numbers, padding: Numbers, dilation: Numbers = 1
    ) -> None:
        def each(numbers: Numbers) -> list[Any]:
            listed = [numbers] if isinstance(numbers, int) else list(numbers)
            return listed * rank if len(listed) == 1 else listed

        self.rank, self.extents, self.stride = rank, each(extents), each(stride or extents)
        self.padding, self.dilation = each(padding), each(dilation)
        self.taps = [te.reduce_axis(extent, f"t{d}") for d, extent in enumerate(self.extents)]

    def places(self, at: Index, taps: Index | None = None) -> list[Any]:
        """Where the taps for the result's element `at` lie in the padded input."""
        rows = zip(at[-self.rank :], self.stride, taps or self.taps, self.dilation)
        return [i * stride + tap * dilation for i, stride, tap, dilation in rows]

    def padded(self, out: Result, x: te.Tensor, value: Any) -> te.Tensor:
        """`x` amid `value`, as far as the windows of `out` reach."""
        last = self.places([n - 1 for n in out.shape], [n - 1 for n in self.extents])
        fits = all(
            isinstance(over := place - extent, int) and over < 0
            for place, extent in zip(last, x.shape[-self.rank :])
        )
        if fits and all(same(count, 0) for count in self.padding):
            return x
        shape = [*x.shape[: -self.rank], *(place + 1 for place in last)]
        return out.part("padded", shape, lambda at: bordered(x, at, self.padding, value))


def convolve(
    out: Result,
    x: te.Tensor,
    weight: te.Tensor,
    bias: te.Tensor | None,
    window: Window,
    groups: int,
) -> te.Tensor:
    """A convolution that is not transposed."""
    padded, channels = window.padded(out, x, 0), weight.shape[1]
    k = te.reduce_axis(channels)

    def element(at: Index) -> te.Expr:
        n, o = at[:2]
        channel = k if groups == 1 else o // (weight.shape[0] // groups) * channels + k
        pixel = out.wide(padded[[n, channel, *window.places(at)]])
        total = te.sum(pixel * out.wide(weight[[o, k, *window.taps]]), [k, *window.taps])
        return total if bias is None else total + out.wide(bias[o])

    return out.compute(element)


@lowers("convolution")
def convolution(
    out: Result, x: te.Tensor, weight: te.Tensor, bias: te.Tensor | None, stride: Numbers,
    padding: Numbers, dilation: Numbers, transposed: bool, _: Any, groups: int,
) -> te.Tensor:  # fmt: skip
    window = Window(len(x.shape) - 2, weight.shape[2:], stride, padding, dilation)
    if not transposed:
        return convolve(out, x, weight, bias, window, groups)
    unknown = te.placeholder(out.shape, out.dtype)
    forward = convolve(
        dataclasses.replace(out, shape=x.shape), unknown, weight, None, window, groups
    )
    (spread,) = te.gradient(forward, unknown, x)
    return spread if bias is None else out.compute(lambda at: spread[at] + bias[at[1]])


@lowers("convolution_backward")
def convolution_backward(
    outs: list[Result | None], head: te.Tensor, x: te.Tensor, weight: te.Tensor, _: Any, *rest: Any
) -> list[te.Tensor | None]:
    out = Result(next(filter(None, outs)).node, head.shape, head.dtype)
    found = gradients(
        outs, lambda a, b: convolution(out, a, b, None, *rest[:-1]), [x, weight], head
    )
    others = [0, *range(2, len(head.shape))]
    return [*found, reduction(te.sum)(outs[2], head, others) if outs[2] else None]


def max_pool(
    rank: int, outs: list[Result], x: te.Tensor, extents: Numbers, stride: Numbers = (),
    padding: Numbers = 0, dilation: Numbers = 1, _: bool = False,
) -> list[te.Tensor]:  # fmt: skip
    """The largest value of each window, and its place: the first, or else that of the last NaN."""
    window, image = Window(rank, extents, stride, padding, dilation), x.shape[-rank:]
    padded = window.padded(outs[0], x, -math.inf if x.dtype.is_float else lowest(x.dtype))

    def tap(at: Index) -> te.Expr:
        return padded[[*at[:-rank], *window.places(at)]]

    def place(at: Index) -> te.Expr:
        pixel = [i - count for i, count in zip(window.places(at), window.padding)]
        flat = sum(i * math.prod(image[d + 1 :]) for d, i in enumerate(pixel))
        count = math.prod(image)
        is_largest = inside(pixel, image) & (tap(at) == largest[at])
        # A NaN's key is negative, and falls as its place rises.
        key = te.select(te.isnan(tap(at)), -1 - flat, te.select(is_largest, flat, count))
        best = te.min(key, window.taps)
        return te.select(best < 0, -1 - best, best)

    largest = outs[0].compute(lambda at: te.max(tap(at), window.taps))
    return [largest, outs[1].compute(place)]


def lowest(dtype: te.DType) -> int:
    """Of an integer type."""
    return -(2 ** (dtype.bits - 1)) if dtype.kind == te.DType.Kind.Signed else 0


def max_pool_backward(rank: int, out: Result, head: te.Tensor, *rest: Any) -> te.Tensor:
    """Each window's gradient goes to its place."""
    points, image = (
        [te.reduce_axis(n, f"p{d}") for d, n in enumerate(head.shape)],
        out.shape[-rank:],
    )
    flat = rest[-1][points]
    pixel = [flat // math.prod(image[d + 1 :]) % extent for d, extent in enumerate(image)]
    total = te.scatter(out.shape, points, [*points[:-rank], *pixel], out.wide(head[points]))
    return out.compute(lambda at: total[at])


def avg_pool(
    rank: int, out: Result, x: te.Tensor, extents: Numbers, stride: Numbers = (),
    padding: Numbers = 0, _: bool = False, counts_padding: bool = True, divisor: int | None = None,
) -> te.Tensor:  # fmt: skip
    """The mean of each window."""
    window = Window(rank, extents, stride, padding)
    padded = window.padded(out, x, 0)

    def element(at: Index) -> te.Expr:
        count: Any = 1
        starts = window.places(at, [0] * rank)
        for start, extent, border, length in zip(
            starts, window.extents, window.padding, x.shape[-rank:]
        ):
            low, high = (0, length + 2 * border) if counts_padding else (border, length + border)
            count *= te.minimum(start + extent, high) - te.maximum(start, low)
        total = te.sum(out.wide(padded[[*at[:-rank], *window.places(at)]]), window.taps)
        by = out.wide(divisor or count)
        return total / by if out.dtype.is_float else te.trunc_div(total, by)

    return out.compute(element)


def adaptive_avg_pool(rank: int, out: Result, x: te.Tensor, *_: Any) -> te.Tensor:
    """The means of windows that cover the input evenly, and may overlap by one."""

    def element(at: Index) -> te.Expr:
        rows = list(zip(at[-rank:], x.shape[-rank:], out.shape[-rank:]))
        limits = [(i * length // n, ((i + 1) * length + n - 1) // n) for i, length, n in rows]
        taps = [te.reduce_axis(begin, end) for begin, end in limits]
        count = math.prod(end - begin for begin, end in limits)
        return te.sum(out.wide(x[[*at[:-rank], *taps]]), taps) / out.wide(count)

    return out.compute(element)


def pool_backward(pool: Any, out: Result, head: te.Tensor, x: te.Tensor, *options: Any) -> Any:
    """The gradient of an average."""
    pooled = dataclasses.replace(out, shape=head.shape)
    return gradients([out], lambda own: pool(pooled, own, *options), [x], head)[0]


for rank in (2, 3):
    lowers(f"max_pool{rank}d_with_indices")(functools.partial(max_pool, rank))
    lowers(f"max_pool{rank}d_with_indices_backward", f"adaptive_max_pool{rank}d_backward")(
        functools.partial(max_pool_backward, rank)
    )
    for name, pool in [
        (f"avg_pool{rank}d", avg_pool),
        (f"_adaptive_avg_pool{rank}d", adaptive_avg_pool),
    ]:
        lowers(name)(functools.partial(pool, rank))
        lowers(f"{name}_backward")(functools.partial(pool_backward, functools.partial(pool, rank)))
