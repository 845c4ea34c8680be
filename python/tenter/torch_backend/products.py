"""Matrix products and attention."""

import math
from collections.abc import Callable
from typing import Any

import tenter as te
from tenter.torch_backend.pointwise import scaled
from tenter.torch_backend.table import Index, Result, gradients, lowers, read


def product(out: Result, a: te.Tensor, b: te.Tensor, at: Index) -> te.Expr:
    """One element of `a @ b`."""
    *batch, i, j = at
    k = te.reduce_axis(a.shape[-1])
    return te.sum(out.wide(a[[*batch, i, k]]) * out.wide(b[[*batch, k, j]]), k)


def with_bias(out: Result, total: te.Expr, bias: te.Expr, alpha: Any, beta: Any) -> te.Expr:
    """`alpha * total + beta * bias`, except that a `beta` of 0 hides even a NaN."""
    return (
        scaled(total, alpha) if beta == 0 else scaled(total, alpha) + scaled(out.wide(bias), beta)
    )


@lowers("mm", "bmm", "_int_mm")
def matmul(out: Result, a: te.Tensor, b: te.Tensor) -> te.Tensor:
    return out.compute(lambda at: product(out, a, b, at))


@lowers("addmm", "baddbmm")
def add_matmul(
    out: Result, bias: te.Tensor, a: te.Tensor, b: te.Tensor, *, beta: Any = 1, alpha: Any = 1
) -> te.Tensor:
    return out.compute(
        lambda at: with_bias(out, product(out, a, b, at), read(bias, at), alpha, beta)
    )


@lowers("addbmm")
def add_summed_matmuls(
    out: Result, bias: te.Tensor, a: te.Tensor, b: te.Tensor, *, beta: Any = 1, alpha: Any = 1
) -> te.Tensor:
    def element(at: Index) -> te.Expr:
        n = te.reduce_axis(a.shape[0], "n")
        return with_bias(out, te.sum(product(out, a, b, [n, *at]), n), read(bias, at), alpha, beta)

    return out.compute(element)


def attend(
    out: Result, dropout: float, is_causal: bool, mask: te.Tensor | None, scale: float | None
) -> Callable[..., te.Tensor]:
    """Attention with these options, as a function of queries, keys and values."""
    if dropout:
        raise NotImplementedError("it draws random numbers")
    return lambda *tensors: te.ops.attention(
        *tensors, scale=scale, causal=is_causal, mask=mask, name=out.node.name
    )


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(
    outs: list[Result], query: te.Tensor, key: te.Tensor, value: te.Tensor, dropout: float = 0,
    is_causal: bool = False, *, attn_mask: te.Tensor | None = None, scale: float | None = None,
) -> list[te.Tensor]:  # fmt: skip
    out, sums = outs
    factor = 1 / te.sqrt(sums.wide(query.shape[3])) if scale is None else scale

    def score(at: Index) -> te.Expr:
        n, head, i, j = at
        d, group = te.reduce_axis(query.shape[3]), head // (query.shape[1] // key.shape[1])
        total = te.sum(sums.wide(query[n, head, i, d]) * sums.wide(key[n, group, j, d]), d) * factor
        total = total if attn_mask is None else total + sums.wide(read(attn_mask, at))
        return te.select(j <= i, total, -math.inf) if is_causal else total

    # The second result is each row's log-sum-exp, or 0 if it sees no key. Inference leaves it unread.
    scores = sums.part("scores", [*sums.shape, key.shape[2]], score)
    k = te.reduce_axis(key.shape[2])
    top = sums.part("top", sums.shape, lambda at: te.max(scores[[*at, k]], k))
    rest = sums.part("rest", sums.shape, lambda at: te.sum(te.exp(scores[[*at, k]] - top[at]), k))
    return [
        attend(out, dropout, is_causal, attn_mask, scale)(query, key, value),
        sums.compute(lambda at: te.select(top[at] == -math.inf, 0, top[at] + te.log(rest[at]))),
    ]


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward")
def attention_backward(
    outs: list[Result], head: te.Tensor, query: te.Tensor, key: te.Tensor, value: te.Tensor,
    _: te.Tensor, __: te.Tensor, dropout: float, is_causal: bool, *,
    attn_mask: te.Tensor | None = None, scale: float | None = None,
) -> list[te.Tensor | None]:  # fmt: skip
    forward = attend(outs[0], dropout, is_causal, attn_mask, scale)
    return gradients(outs, forward, [query, key, value], head)
