"""`ops::attention`, beside PyTorch's fused attention. products.py has it as three plain stages."""

from functools import partial
from random import Random
from typing import Any

import tenter as te
import torch.nn.functional as F

from .draw import Draw, Input, Variant, between, by


def attention(random: Random, kind: str = "", tokens: tuple[int, int] = (128, 1024),
              backward: bool = False) -> Draw:
    batch, heads = random.choice((1, 1, 2, 4)), random.choice((1, 2, 4, 8, 12, 16))
    length, depth = between(random, *tokens), random.choice((32, 64, 64, 80, 128))
    groups = max(heads // 4, 1) if kind == "grouped" else heads
    is_causal = kind in ("causal", "grouped")
    queries, keys = (batch, heads, length, depth), (batch, groups, length, depth)
    inputs = [Input("Q", queries), Input("K", keys), Input("V", keys)]
    inputs += [Input("bias", (1, heads, length, length))] * (kind == "bias")

    def define(*x: te.Tensor) -> Any:
        y = te.ops.attention(*x[:3], causal=is_causal, mask=x[3] if kind == "bias" else None)
        return [y, *te.gradient(y, x[:3], x[-1])] if backward else y

    def fused(q: Any, k: Any, v: Any, bias: Any = None) -> Any:
        return F.scaled_dot_product_attention(q, k, v, bias, is_causal=is_causal,
                                              enable_gqa=groups != heads)

    # Twice the usual limit on work, since attention is used at long lengths.
    work = batch * heads * length * length * depth * (2 if backward else 1)
    text = f"{by(queries)}, {groups} heads of keys"
    return Draw(text, inputs + [Input("head", queries)] * backward, define, fused, work,
                leaves=3 * backward)


FORWARD: dict[str, Variant] = {
    "plain": attention,
    "causal": partial(attention, kind="causal"),
    "long": partial(attention, tokens=(1024, 4096)),
    "long-causal": partial(attention, kind="causal", tokens=(1024, 4096)),
    "bias": partial(attention, kind="bias"),
    "grouped": partial(attention, kind="grouped"),
}
BACKWARD: dict[str, Variant] = {
    "plain": partial(attention, backward=True),
    "causal": partial(attention, kind="causal", backward=True),
    "long": partial(attention, tokens=(1024, 2048), backward=True),
    "grouped": partial(attention, kind="grouped", backward=True),
}
