"""Matrix products, and attention."""

import math
from functools import partial
from random import Random
from typing import Any

import tenter as te
import torch
import torch.nn.functional as F

from .draw import WIDTHS, Draw, Input, Variant, axes, between, by, lettered, order, pick, shuffled


def product(random: Random, a: str, b: str, c: str, dtype: str, extents: dict[str, int]) -> Draw:
    """Sums over k, for rows m, columns n and the batch dimensions b and h."""
    swapped = random.random() < 0.5

    def define(left: te.Tensor, right: te.Tensor) -> te.Tensor:
        def body(at: dict[str, Any]) -> te.Expr:
            at |= axes(extents, "k")
            x, y = left[pick(at, a)], right[pick(at, b)]
            return te.sum(y * x if swapped else x * y, at["k"])

        return lettered(extents, c, body, "C")

    def view(array: Any, stored: str, wanted: str) -> Any:
        missing = "".join(letter for letter in "bh" if letter not in stored)
        return array[(None,) * len(missing)].transpose(order(missing + stored, "bh" + wanted))

    def matrices(left: Any, right: Any, out: Any) -> list[Any]:
        if c.endswith("m"):
            return [view(right, b, "nk"), view(left, a, "km"), view(out, c, "nm")]
        return [view(left, a, "mk"), view(right, b, "kn"), view(out, c, "mn")]

    sizes = " ".join(f"{letter}={extent}" for letter, extent in extents.items())
    return Draw(f"{a},{b}->{c} {sizes}" + " f64" * (dtype == "float64"),
                [Input("A", pick(extents, a), dtype), Input("B", pick(extents, b), dtype)],
                define, partial(torch.einsum, f"{a},{b}->{c}"),
                math.prod(extents.values()) * (2 if dtype == "float64" else 1), matrices=matrices)


def single(random: Random, a: str = "", b: str = "", dtype: str = "float32",
           least: int = 48) -> Draw:
    m, n, k = (between(random, least, 4096) for _ in range(3))
    return product(random, a or shuffled(random, "mk"), b or shuffled(random, "kn"), "mn", dtype,
                   {"m": m, "n": n, "k": k})


def batched(random: Random, batches: str) -> Draw:
    def layout(matrix: str) -> str:
        turned = shuffled(random, matrix)
        return shuffled(random, batches + turned[0]) + turned[1]

    extents = {letter: between(random, 2, 32) for letter in batches}
    extents |= {letter: between(random, 24, 512) for letter in "mnk"}
    return product(random, layout("mk"), layout("kn"), layout("mn"), "float32", extents)


def projection(random: Random) -> Draw:
    """A layer with its bias and GELU, split into heads."""
    m, n, k = between(random, 48, 1024), random.choice(WIDTHS), random.choice(WIDTHS)
    heads = (m, n // 64, 64)

    def define(x: te.Tensor, w: te.Tensor, bias: te.Tensor) -> te.Tensor:
        r = te.reduce_axis(k, "k")
        y = te.compute((m, n), lambda i, j: te.sum(x[i, r] * w[j, r], r) + bias[j], "Y")
        return te.ops.transpose(te.ops.reshape(te.ops.gelu(y), heads), (1, 0, 2))

    def fused(x: Any, w: Any, bias: Any) -> Any:
        y = torch.ops.mkldnn._linear_pointwise(x, w, bias, "gelu", [], "none")
        return y.view(heads).transpose(0, 1)

    return Draw(f"GELU(X W^T + b) into heads m={m} n={n} k={k}",
                [Input("X", (m, k)), Input("W", (n, k), low=-0.1, high=0.1), Input("bias", (n,))],
                define, lambda *x: F.gelu(F.linear(*x)).view(heads).transpose(0, 1), m * n * k,
                ways={"oneDNN": fused})


def few_rows(random: Random, least: int, most: int) -> Draw:
    m, n, k = random.randint(least, most), random.choice(WIDTHS), random.choice(WIDTHS)
    return product(random, "mk", "nk", "mn", "float32", {"m": m, "n": n, "k": k})


def attention(random: Random, mask: str = "", tokens: tuple[int, int] = (64, 768),
              cross: bool = False) -> Draw:
    """Queries i meet keys j. The features are d for the scores, and e for the values."""
    depth = random.choice((32, 64, 64, 80, 128))
    n = {"b": random.choice((1, 1, 2, 4)), "h": random.choice((2, 4, 6, 8, 12, 16)), "d": depth,
         "e": depth, "i": between(random, *tokens)}
    n["j"] = between(random, 64, 2048) if cross else n["i"]
    layout = random.choice(("bhid", "bihd"))
    keys = layout.replace("i", "j")
    values, out = keys.replace("d", "e"), layout.replace("d", "e")
    added = {"bias": "hij", "padding": "bj"}.get(mask, "")

    def define(q: te.Tensor, k: te.Tensor, v: te.Tensor, *bias: te.Tensor) -> te.Tensor:
        def score(at: dict[str, Any]) -> te.Expr:
            at |= axes(n, "d")
            s = te.sum(q[pick(at, layout)] * k[pick(at, keys)], at["d"]) * depth**-0.5
            if mask == "causal":
                return te.select(at["j"] <= at["i"], s, -math.inf)
            if mask == "padding":
                return te.select(bias[0][pick(at, added)] < 1, s, -math.inf)
            return s + bias[0][pick(at, added)] if bias else s

        def mix(at: dict[str, Any]) -> te.Expr:
            at |= axes(n, "j")
            return te.sum(p[pick(at, "bhij")] * v[pick(at, values)], at["j"])

        p = te.ops.softmax(lettered(n, "bhij", score, "S"), -1)
        return lettered(n, out, mix, "O")

    def fused(*x: Any) -> Any:
        q, k, v = (tensor.permute(order(layout, "bhid")) for tensor in x[:3])
        bias = x[3][None] if mask == "bias" else x[3][:, None, None] < 1 if added else None
        y = F.scaled_dot_product_attention(q, k, v, bias, is_causal=mask == "causal")
        return y.permute(order("bhid", layout))

    shapes = {"Q": layout, "K": keys, "V": values, "mask": added}
    return Draw(f"{layout} {by(pick(n, layout))}, {n['j']} keys",
                [Input(name, pick(n, letters)) for name, letters in shapes.items() if letters],
                define, fused, 2 * math.prod(pick(n, "bhijd")))


PRODUCTS: dict[str, Variant] = {
    "nn": partial(single, a="mk", b="kn"),
    "nt": partial(single, a="mk", b="nk"),
    "tn-or-tt": partial(single, a="km"),
    "large": partial(single, least=768),
    "f64": partial(single, dtype="float64"),
    "batch": partial(batched, batches="b"),
    "two-batches": partial(batched, batches="bh"),
    "epilogue": projection,
}
FEW_ROWS: dict[str, Variant] = {
    f"{least}-to-{most}": partial(few_rows, least=least, most=most)
    for least, most in ((2, 4), (5, 8), (9, 16), (17, 32))
}
ATTENTION: dict[str, Variant] = {
    "plain": attention,
    "causal": partial(attention, mask="causal"),
    "bias": partial(attention, mask="bias"),
    "padding": partial(attention, mask="padding"),
    "long": partial(attention, tokens=(1024, 2048)),
    "cross": partial(attention, tokens=(4, 256), cross=True),
}
