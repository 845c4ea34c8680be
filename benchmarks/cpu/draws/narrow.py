"""Products and convolutions of 8-bit integers and bf16, and products with quantised weights."""

import math
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import tenter as te
import torch
import torch.nn.functional as F

from .convolutions import convolution
from .draw import (
    WIDTHS,
    Draw,
    Function,
    Input,
    Primitive,
    Variant,
    axes,
    between,
    lettered,
    order,
    pick,
    shuffled,
)

RANGES = {"uint8": (0, 256), "int8": (-128, 128), "bfloat16": (-2, 2)}
BLOCK = 32  # the weights that share a scale


class Types:
    """Those of a layer. Its result is the sums themselves, or has the type of its data again."""

    def __init__(self, data: str, narrows: bool) -> None:
        is_float = data == "bfloat16"
        self.data, self.weights = data, data if is_float else "int8"
        self.sums = "float32" if is_float else "int32"
        self.result = data if narrows else self.sums

    def __str__(self) -> str:
        return f"{self.data} by {self.weights} to {self.result}"

    def inputs(self, data: Input, weights: Input, columns: int, terms: int) -> list[Input]:
        """A narrow result has a bias, and one of integers a scale before it."""
        arrays = [replace(x, dtype=dtype, low=RANGES[dtype][0], high=RANGES[dtype][1])
                  for x, dtype in ((data, self.data), (weights, self.weights))]
        if self.result == "uint8":
            usual = 1 / (256 * math.sqrt(terms))
            return [*arrays, Input("scale", [columns], low=usual / 2, high=usual),
                    Input("bias", [columns], low=100, high=150)]
        return arrays + [Input("bias", [columns])] * (self.result == "bfloat16")

    def widened(self, value: te.Expr) -> te.Expr:
        return te.cast(self.sums, value)

    def finished(self, total: te.Expr, *by_column: te.Expr) -> te.Expr:
        if self.result == "uint8":
            total = te.round(te.cast("float32", total) * by_column[0] + by_column[1])
        elif by_column:
            total += by_column[0]
        return te.cast(self.result, total)

    def finished_by_torch(self, total: Any, *by_column: Any) -> Any:
        if self.result == "uint8":
            total = (total * by_column[0] + by_column[1]).round().clamp(0, 255)
        elif by_column:
            total = total + by_column[0]
        return total.to(getattr(torch, self.result))


def product(random: Random, data: str, narrows: bool = False, rows: tuple[int, int] = (32, 1024),
            held: bool = True) -> Draw:
    """A layer with weights that both sides pack ahead; or a batch in which both operands vary."""
    types = Types(data, narrows)
    n = {"m": between(random, *rows), "n": random.choice(WIDTHS), "k": random.choice(WIDTHS)}
    if not held:
        n = {"b": between(random, 2, 16)} | {letter: between(random, 64, 768) for letter in "mnk"}
    batch = "b" * (not held)
    left, right, out = batch + "mk", batch + shuffled(random, "kn"), batch + "mn"
    turn = order(right, batch + "kn")

    def define(x: te.Tensor, w: te.Tensor, *vectors: te.Tensor) -> te.Tensor:
        def body(at: dict[str, Any]) -> te.Expr:
            at |= axes(n, "k")
            term = types.widened(x[pick(at, left)]) * types.widened(w[pick(at, right)])
            return types.finished(te.sum(term, at["k"]), *(v[at["n"]] for v in vectors))

        return lettered(n, out, body, "Y")

    def views(x: Any, w: Any, *others: Any) -> list[Any]:
        *vectors, y = others
        return [x, w.transpose(turn), *vectors[:-1], *(bias[None] for bias in vectors[-1:]), y]

    ways: dict[str, Function] = {}
    if held and types.result == "bfloat16":
        ways["bf16"] = lambda x, w, bias: F.linear(x, w.permute(turn).T, bias.bfloat16())
    if held and data == "int8" and not narrows:
        ways["int8"] = lambda x, w: torch._int_mm(x, w.permute(turn))
    sizes = " ".join(f"{letter}={extent}" for letter, extent in n.items())
    return Draw(f"{left},{right}->{out} {sizes}, {types}" + ", packed ahead" * held,
                types.inputs(Input("X", pick(n, left)), Input("W", pick(n, right), constant=held),
                             n["n"], n["k"]),
                define,
                lambda x, w, *v: types.finished_by_torch(x.float() @ w.permute(turn).float(), *v),
                math.prod(n.values()), ways, compiles=False,
                primitive=Primitive("matmul", views, ahead=held))


def convolved(random: Random, data: str, **given: Any) -> Draw:
    given.setdefault("last", True)
    c = convolution(random, by_operator=False, **given)
    types = Types(data, narrows=True)

    def define(x: te.Tensor, w: te.Tensor, *vectors: te.Tensor) -> te.Tensor:
        y = c.define(x, w, types.widened)
        return lettered(c.extents, c.result, lambda at: types.finished(
            y[pick(at, c.result)], *(v[at["o"]] for v in vectors)), "Y")

    def by_torch(x: Any, w: Any, *vectors: Any) -> Any:
        y = torch.convolution(x.float(), w.float(), None, *c.arguments())
        return c.stored(types.finished_by_torch(y, *(v[:, None, None] for v in vectors)))

    def views(x: Any, w: Any, *others: Any) -> list[Any]:
        first = order(c.image, "ncyx")
        return [x.transpose(first), w.transpose(order(c.weights, "ocuv")), *others[:-1],
                others[-1].transpose(first)]

    ways: dict[str, Function] = {}
    if data == "bfloat16":
        ways["bf16"] = lambda x, w, bias: c.stored(
            torch.convolution(x, w, bias.bfloat16(), *c.arguments()))
    inputs = types.inputs(c.x, replace(c.w, constant=True), c.filters, c.channels * c.taps**2)
    return Draw(f"{c}, {types}, packed ahead", inputs, define, by_torch, c.work, ways,
                ahead=c.for_torch, compiles=False,
                primitive=Primitive("conv", views, True, c.stride, c.padding))


LAYER_SIDES = (2048, 2560, 3072, 4096, 5120, 8192, 11008, 14336)
VOCABULARIES = (100352, 128256, 151936)


def quantised(random: Random, bits: int, apart: int = 1, integers: bool = False,
              is_large: bool = False) -> Draw:
    """The two weights in a byte of 4-bit ones lie `apart` in their row. With `integers`, the vector
    is quantised too, within the time, and the weights are packed ahead."""
    n = random.choice(VOCABULARIES if is_large else LAYER_SIDES)
    k = random.choice(LAYER_SIDES[:2] if is_large else LAYER_SIDES)
    scales = random.choice(("float16", "float32"))

    def define(x: te.Tensor, q: te.Tensor, s: te.Tensor) -> te.Tensor:
        if integers:
            nibbles = te.ops.NibbleOrder.Halves if apart > 1 else te.ops.NibbleOrder.Adjacent
            weights = te.ops.Quantized(q, s, BLOCK, nibbles)
            return te.ops.quantized_linear(te.ops.quantize(x), weights)

        def weight(j: te.Expr, i: te.Expr) -> te.Expr:
            scale = te.cast("float32", s[j, i // BLOCK])
            if bits == 8:
                return te.cast("float32", q[j, i]) * scale
            byte = q[j, i // (2 * apart) * apart + i % apart]
            nibble = te.select(i // apart % 2 == 0, byte % 16, byte // 16)
            return (te.cast("float32", nibble) - 8) * scale

        w, r = te.compute((n, k), weight, "W"), te.reduce_axis(k, "k")
        return te.compute((n,), lambda j: te.sum(x[r] * w[j, r], r), "Y")

    def by_torch(x: Any, q: Any, s: Any) -> Any:
        if bits == 4:
            pairs = q.view(n, -1, 1, apart)
            q = torch.cat((pairs % 16, pairs // 16), 2).to(torch.int8) - 8
        if integers:
            blocks = x.view(-1, BLOCK)
            step = blocks.abs().amax(1, keepdim=True) / 127
            x = ((blocks / step).round() * step).view(k)
        return (q.view(n, -1, BLOCK) * s.float()[..., None]).view(n, k) @ x

    dtype = "int8" if bits == 8 else "uint8"
    inputs = [Input("X", (k,)),
              Input("Q", (n, k * bits // 8), dtype, *RANGES[dtype], constant=integers),
              Input("S", (n, k // BLOCK), scales, constant=integers)]
    return Draw(f"n={n} k={k}, scales of {scales}" + ", packed ahead" * integers, inputs, define,
                by_torch, streams=True, is_large=is_large)


NARROW: dict[str, Variant] = {
    "int8": partial(product, data="uint8"),
    "int8-signed": partial(product, data="int8"),
    "int8-requantised": partial(product, data="uint8", narrows=True),
    "int8-few-rows": partial(product, data="uint8", rows=(1, 16)),
    "int8-batch": partial(product, data="uint8", held=False),
    "bf16": partial(product, data="bfloat16", narrows=True),
    "bf16-few-rows": partial(product, data="bfloat16", narrows=True, rows=(1, 16)),
    "bf16-batch": partial(product, data="bfloat16", held=False),
    "conv-int8": partial(convolved, data="uint8"),
    "conv-int8-1x1": partial(convolved, data="uint8", taps=1),
    "conv-int8-stride": partial(convolved, data="uint8", stride=2),
    "conv-int8-nchw": partial(convolved, data="uint8", last=False),
    "conv-bf16": partial(convolved, data="bfloat16"),
    "conv-bf16-nchw": partial(convolved, data="bfloat16", last=False),
}
FORMS: dict[str, dict[str, Any]] = {
    "8-bit": {"bits": 8},
    "4-bit-adjacent": {"bits": 4},
    "4-bit-halves": {"bits": 4, "apart": BLOCK // 2},
}
FORMS |= {f"{name}-integers": form | {"integers": True} for name, form in FORMS.items()}
QUANTISED: dict[str, Variant] = {name: partial(quantised, **form) for name, form in FORMS.items()}
# One layer may stay in the last cache between calls. These do not, nor do a whole model's weights.
QUANTISED_LARGE: dict[str, Variant] = {
    name: partial(quantised, is_large=True, **form) for name, form in FORMS.items()
}
