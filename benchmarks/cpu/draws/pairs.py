"""Pairs of definitions, of which the second does no more work than the first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tenter as te
import torch
import torch.nn.functional as F

from .draw import Draw, Function, Input, elementwise
from .movement import joined

HEADS, POSITIONS, DEPTH, WIDTH = 4, 1024, 64, 768


def weighted(text: str, length: Function, mask: Function, *lengths: Input) -> Draw:
    """Sums over as many positions as `length` says. `mask` zeroes the others, for PyTorch."""

    def define(p: te.Tensor, v: te.Tensor, *given: te.Tensor) -> te.Tensor:
        def body(h: te.Expr, i: te.Expr, d: te.Expr) -> te.Expr:
            j = te.reduce_axis(length(h, i, *given), "j")
            return te.sum(p[h, i, j] * v[h, j, d], j)

        return te.compute(v.shape, body, "O")

    inputs = [Input("P", (HEADS, POSITIONS, POSITIONS)), Input("V", (HEADS, POSITIONS, DEPTH))]
    return Draw(text, [*inputs, *lengths], define, lambda p, v, *given: mask(p, *given) @ v)


def cut_off(p: Any, length: Any) -> Any:
    return p * (torch.arange(POSITIONS) < length.view(-1, 1, 1))


def layer(text: str, rows: Sequence[int], stored: Sequence[int], read: Function,
          as_matrix: Function) -> Draw:
    """X times square weights, of which `read(w, k, j)` is an element."""

    def define(x: te.Tensor, w: te.Tensor) -> te.Tensor:
        k = te.reduce_axis(WIDTH, "k")
        return te.compute(x.shape,
                          lambda *at: te.sum(x[[*at[:-1], k]] * read(w, k, at[-1]), k), "Y")

    return Draw(text, [Input("X", (*rows, WIDTH)), Input("W", stored)], define,
                lambda x, w: x @ as_matrix(w))


def plain_layer(text: str, *rows: int) -> Draw:
    return layer(text, rows, (WIDTH, WIDTH), lambda w, k, j: w[k, j], lambda w: w)


def symbolic(draw: Draw, text: str, *dimensions: int) -> Draw:
    first, *others = draw.inputs
    return replace(draw, text=text, inputs=[replace(first, symbolic=dimensions), *others])


def row_sum(x: te.Tensor) -> te.Tensor:
    k = te.reduce_axis(x.shape[1], "k")
    return te.compute(x.shape[:1], lambda i: te.sum(x[i, k], k), "sum")


def gelu(text: str, cube: Function) -> Draw:
    def body(x: te.Expr) -> te.Expr:
        return 0.5 * x * (1 + te.tanh(0.7978845608 * (x + 0.044715 * cube(x))))

    return Draw(text, [Input("X", (512, 3072))], lambda x: elementwise(body, "gelu", x),
                lambda x: F.gelu(x, approximate="tanh"))


SQUARE = weighted("P V over 1024 positions", lambda h, i: POSITIONS, lambda p: p)
ONE_ROW = layer("[1, 768] * W^T", [1], (WIDTH, WIDTH), lambda w, k, j: w[j, k], lambda w: w.T)
RELU = Draw("relu on [n, 40]", [Input("X", (100_000, 40), symbolic=[0])],
            lambda x: elementwise(lambda x: te.maximum(x, 0), "relu", x), torch.relu)
ROW_SUM = Draw("row sum of [n, 2]", [Input("X", (1_000_000, 2), symbolic=[0])], row_sum,
               lambda x: x.sum(1))

PAIRS: dict[str, tuple[Draw, Draw]] = {
    "triangle": (SQUARE, weighted("over j <= i", lambda h, i: i + 1, torch.tril)),
    "length-argument": (SQUARE, weighted("over a scalar's length", lambda h, i, n: n[()], cut_off,
                                         Input("length", [], "int64", 1000, POSITIONS + 1))),
    "length-data": (SQUARE, weighted("over each head's length", lambda h, i, n: n[h], cut_off,
                                     Input("length", [HEADS], "int64", 900, POSITIONS + 1))),
    "one-row": (ONE_ROW, symbolic(ONE_ROW, "[n, 768]", 0)),
    "batch-of-rows": (plain_layer("[128, 768] * W", 128),
                      symbolic(plain_layer("", 128, 1), "[B, S, 768] at 128 x 1", 0, 1)),
    "relu": (RELU, symbolic(RELU, "on [n, m]", 0, 1)),
    "row-sum": (ROW_SUM, symbolic(ROW_SUM, "of [n, m]", 0, 1)),
    "concatenate": (joined([(128, 864)] * 2, 1), joined([(128, 64)] * 27, 1)),
    "pow": (gelu("GELU with x * x * x", lambda x: x * x * x),
            gelu("with pow(x, 3)", lambda x: te.pow(x, 3))),
    "packed": (plain_layer("[128, 768] * W", 128),
               layer("W(j / 64, k, j % 64)", [128], (WIDTH // 64, WIDTH, 64),
                     lambda w, k, j: w[j // 64, k, j % 64],
                     lambda w: w.transpose(0, 1).reshape(WIDTH, WIDTH))),
}
