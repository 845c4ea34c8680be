"""Reductions; and norms, softmax and losses, which are made of them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

import tenter as te
import torch
import torch.nn.functional as F

from .draw import WIDTHS, Draw, Input, Variant, axes, between, by, lettered, order, pick


def reduction(kind: str, shape: Sequence[int], over: Sequence[int]) -> Draw:
    letters = "ijkl"[: len(shape)]
    extents = dict(zip(letters, shape))
    reduced = "".join(letters[d] for d in over)
    kept = "".join(letter for letter in letters if letter not in reduced)

    def define(x: te.Tensor) -> te.Tensor:
        def body(at: dict[str, Any]) -> te.Expr:
            folded = axes(extents, reduced)
            term = x[pick(at | folded, letters)]
            if kind == "argmax":
                return te.argmax(term, folded[reduced])
            value = (te.max if kind == "amax" else te.sum)(term, [*folded.values()])
            return value / math.prod(pick(extents, reduced)) if kind == "mean" else value

        return lettered(extents, kept, body, kind)

    call = getattr(torch, kind)
    return Draw(f"{kind} {letters}->{kept} {by(shape)}", [Input("X", shape, low=-1)], define,
                lambda x: call(x, over[0] if kind == "argmax" else over))


def of_matrix(random: Random, columns: tuple[int, int], over: Sequence[int],
              kinds: Sequence[str] = ("sum", "sum", "mean", "amax")) -> Draw:
    shape = (between(random, 16, 1 << 20), between(random, *columns))
    return reduction(random.choice(kinds), shape, over)


def pool(random: Random) -> Draw:
    batch, channels = between(random, 4, 64), random.choice(WIDTHS)
    if random.random() < 0.7:
        return reduction("mean", (batch, channels, 7, 7), (2, 3))
    return reduction("mean", (batch, 7, 7, channels), (1, 2))


def of_axes(random: Random, choices: Sequence[Sequence[int]]) -> Draw:
    shape = [between(random, 4, 256) for _ in range(4)]
    return reduction(random.choice(("sum", "mean", "amax")), shape, random.choice(choices))


def rows(random: Random) -> tuple[int, int]:
    return between(random, 64, 8192), random.choice(WIDTHS)


def layer_norm(random: Random) -> Draw:
    shape = rows(random)
    return Draw(by(shape), [Input("X", shape), Input("gamma", shape[1:]), Input("beta", shape[1:])],
                te.ops.layer_norm,
                lambda x, gamma, beta: F.layer_norm(x, shape[1:], gamma, beta))


def rms_norm(random: Random) -> Draw:
    m, n = rows(random)

    def define(x: te.Tensor, gamma: te.Tensor) -> te.Tensor:
        k = te.reduce_axis(n, "k")
        square = te.compute([m], lambda i: te.sum(x[i, k] * x[i, k], k) / n, "square")
        return te.compute((m, n), lambda i, j: x[i, j] / te.sqrt(square[i] + 1e-5) * gamma[j], "Y")

    return Draw(by((m, n)), [Input("X", (m, n)), Input("gamma", [n])], define,
                lambda x, gamma: F.rms_norm(x, [n], gamma, 1e-5))


def image_norm(random: Random) -> Draw:
    """Batch norm as in training, or instance norm."""
    side = random.choice((7, 14, 28, 32, 56, 64))
    n = {"n": between(random, 2, 32), "c": random.choice((32, 64, 96, 128, 256, 512)), "y": side,
         "x": side}
    layout, kept = random.choice(("ncyx", "nyxc")), random.choice(("c", "nc"))
    reduced = "yx" if kept == "nc" else "nyx"

    def define(x: te.Tensor, gamma: te.Tensor, beta: te.Tensor) -> te.Tensor:
        def average(term: Any, name: str) -> te.Tensor:
            over, count = axes(n, reduced), math.prod(pick(n, reduced))
            return lettered(n, kept, lambda at: te.sum(term(at | over), [*over.values()]) / count,
                            name)

        def centred(at: dict[str, Any]) -> te.Expr:
            return x[pick(at, layout)] - mean[pick(at, kept)]

        def body(at: dict[str, Any]) -> te.Expr:
            deviation = te.sqrt(variance[pick(at, kept)] + 1e-5)
            return centred(at) / deviation * gamma[at["c"]] + beta[at["c"]]

        mean = average(lambda at: x[pick(at, layout)], "mean")
        variance = average(lambda at: centred(at) * centred(at), "variance")
        return lettered(n, layout, body, "Y")

    def by_torch(x: Any, gamma: Any, beta: Any) -> Any:
        x = x.permute(order(layout, "ncyx"))
        y = (F.group_norm(x, n["c"], gamma, beta) if kept == "nc"
             else F.batch_norm(x, None, None, gamma, beta, training=True))
        return y.permute(order("ncyx", layout))

    shape = pick(n, layout)
    return Draw(f"{'instance' if kept == 'nc' else 'batch'} norm {layout} {by(shape)}",
                [Input("X", shape), Input("gamma", [n["c"]]), Input("beta", [n["c"]])], define,
                by_torch)


def softmax(random: Random, axis: int = 2) -> Draw:
    shape = [between(random, 2, 64), between(random, 16, 1024), between(random, 16, 4096)]
    return Draw(f"{by(shape)} along {axis}", [Input("X", shape)], lambda x: te.ops.softmax(x, axis),
                lambda x: torch.softmax(x, axis))


def cross_entropy(random: Random) -> Draw:
    m, n = between(random, 16, 8192), random.choice((10, 100, 1000, 21843, 32000, 50257))

    def define(x: te.Tensor, label: te.Tensor) -> te.Tensor:
        j, k = te.reduce_axis(n, "j"), te.reduce_axis(n, "k")
        top = te.compute([m], lambda i: te.max(x[i, j], j), "top")
        mass = te.compute([m], lambda i: te.sum(te.exp(x[i, k] - top[i]), k), "mass")
        return te.compute([m], lambda i: te.log(mass[i]) + top[i] - x[i, label[i]], "loss")

    return Draw(by((m, n)), [Input("X", (m, n)), Input("label", [m], "int64", 0, n)], define,
                partial(F.cross_entropy, reduction="none"))


def with_backward(variant: Variant, leaves: int, like: int = 0) -> Variant:
    """Gives the output, which has the shape of input `like`, and the gradients of some inputs."""

    def make(random: Random) -> Draw:
        draw = variant(random)

        def define(*inputs: te.Tensor) -> list[te.Tensor]:
            output = draw.tenter(*inputs[:-1])
            return [output, *te.gradient(output, inputs[:leaves], inputs[-1])]

        return replace(draw, inputs=[*draw.inputs, Input("head", draw.inputs[like].shape)],
                       tenter=define, leaves=leaves)

    return make


REDUCTIONS: dict[str, Variant] = {
    "long-rows": partial(of_matrix, columns=(256, 65536), over=[1]),
    "short-rows": partial(of_matrix, columns=(2, 40), over=[1]),
    "many-columns": partial(of_matrix, columns=(64, 8192), over=[0]),
    "few-columns": partial(of_matrix, columns=(2, 12), over=[0]),
    "7x7-pool": pool,
    "middle-axes": partial(of_axes, choices=[(1,), (2,), (1, 2)]),
    "any-axes": partial(of_axes, choices=[(0, 2), (1, 3), (0, 2, 3), (0, 3), (0, 1, 2, 3)]),
    "argmax": lambda random: of_matrix(random, (10, 32000), [random.randint(0, 1)], ["argmax"]),
}
NORMS: dict[str, Variant] = {
    "layer": layer_norm,
    "rms": rms_norm,
    "image": image_norm,
    "softmax": lambda random: softmax(random, random.choice((1, 2, 2))),
    "cross-entropy": cross_entropy,
    "layer-backward": with_backward(layer_norm, leaves=3),
    "image-backward": with_backward(image_norm, leaves=3),
    "softmax-backward": with_backward(softmax, leaves=1),
    "cross-entropy-backward": with_backward(cross_entropy, leaves=1, like=1),
}
