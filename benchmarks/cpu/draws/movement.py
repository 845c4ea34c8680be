"""Operators that move elements; and resize, written by hand."""

import math
from collections.abc import Sequence
from functools import partial
from random import Random
from typing import Any

import tenter as te
import torch
import torch.nn.functional as F

from .draw import WIDTHS, Draw, Input, Variant, added, between, by, lettered, order, pick, shuffled

# By PyTorch's names.
PAD_MODES = {"constant": te.ops.PadMode.Constant, "replicate": te.ops.PadMode.Edge,
             "reflect": te.ops.PadMode.Reflect}
INTERPOLATIONS = {"nearest": te.ops.Interpolation.Nearest, "bilinear": te.ops.Interpolation.Linear,
                  "bicubic": te.ops.Interpolation.Cubic}


def joined(shapes: Sequence[Sequence[int]], axis: int) -> Draw:
    return Draw(f"{len(shapes)} parts such as {by(shapes[0])}, along {axis}",
                [Input(f"part{i}", shape) for i, shape in enumerate(shapes)],
                lambda *parts: te.ops.concatenate(parts, axis),
                lambda *parts: torch.cat(parts, axis))


def concatenate(random: Random, least: int, most: int) -> Draw:
    shape = [between(random, 8, 512) for _ in range(random.randint(2, 3))]
    axis = random.randint(1, len(shape) - 1)
    lengths = [between(random, 8, 2048 // most) for _ in range(random.randint(least, most))]
    return joined([[*shape[:axis], n, *shape[axis + 1 :]] for n in lengths], axis)


def image(random: Random) -> tuple[str, dict[str, int]]:
    side = between(random, 14, 320)
    return random.choice(("ncyx", "nyxc")), {
        "n": random.choice((1, 1, 2, 8)), "c": random.choice((3, 16, 32, 64, 128, 256)), "y": side,
        "x": random.choice((side, side * 4 // 3))}


def pad(random: Random) -> Draw:
    layout, n = image(random)
    mode, reach = random.choice(list(PAD_MODES)), random.randint(1, 4)
    border = [reach * (letter in "yx") for letter in layout]

    def by_torch(x: Any) -> Any:
        y = F.pad(x.permute(order(layout, "ncyx")), [reach] * 4, mode)
        return y.permute(order("ncyx", layout))

    return Draw(f"{layout} {by(pick(n, layout))}, {mode} {reach}", [Input("X", pick(n, layout))],
                lambda x: te.ops.pad(x, border, border, mode=PAD_MODES[mode]), by_torch)


def sliced(random: Random) -> Draw:
    shape = [between(random, 16, 1024) for _ in range(3)]
    spans = [range(random.randint(0, n // 4), n - random.randint(1, n // 4),
                   random.choice((1, 1, 2))) for n in shape]
    slices = tuple(slice(span.start, span.stop, span.step) for span in spans)

    def define(x: te.Tensor) -> te.Tensor:
        return te.compute([len(span) for span in spans],
                          lambda *at: x[[i * s.step + s.start for i, s in zip(at, spans)]], "Y")

    text = ", ".join(f"{span.start}:{span.stop}:{span.step}" for span in spans)
    return Draw(f"{by(shape)} [{text}]", [Input("X", shape)], define, lambda x: x[slices])


def transpose(random: Random, letters: str, most: int) -> Draw:
    shape, result = [between(random, most // 32, most) for _ in letters], letters
    while result == letters:
        result = shuffled(random, letters)
    turn = order(letters, result)
    return Draw(f"{letters}->{result} {by(shape)}", [Input("X", shape)],
                lambda x: te.ops.transpose(x, turn), lambda x: x.permute(turn))


def gather(random: Random) -> Draw:
    rows, count = between(random, 256, 50000), between(random, 256, 16384)
    width = between(random, 16, 1024)
    index = Input("index", [count], "int64", 0, rows)
    if random.random() < 0.7:
        return Draw(f"{count} rows of {rows}x{width}", [Input("X", (rows, width)), index],
                    lambda x, at: te.compute((count, width), lambda i, j: x[at[i], j], "rows"),
                    lambda x, at: x.index_select(0, at), 50 * count * width)
    return Draw(f"{count} columns of {width}x{rows}", [Input("X", (width, rows)), index],
                lambda x, at: te.compute((width, count), lambda i, j: x[i, at[j]], "columns"),
                lambda x, at: x.index_select(1, at), 50 * count * width,
                ways={"gather": lambda x, at: x.gather(1, at.expand(width, count))})


def scatter(random: Random) -> Draw:
    rows, count = between(random, 64, 8192), between(random, 512, 65536)
    width = random.choice((16, 32, 64, 100, 128, *WIDTHS[:5]))

    def define(x: te.Tensor, at: te.Tensor) -> te.Tensor:
        i, j = te.reduce_axis(count, "i"), te.reduce_axis(width, "j")
        return te.scatter((rows, width), (i, j), (at[i], j), x[i, j])

    def expanded(x: Any, at: Any) -> Any:
        return x.new_zeros(rows, width).scatter_add_(0, at[:, None].expand(count, width), x)

    return Draw(f"{count} rows added into {rows}x{width}",
                [Input("X", (count, width)), Input("index", [count], "int64", 0, rows)], define,
                lambda x, at: x.new_zeros(rows, width).index_add_(0, at, x),
                ways={"scatter_add": expanded})


def cubic_weight(distance: te.Expr) -> te.Expr:
    d, a = abs(distance), -0.75
    return te.select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a)


def resize(random: Random, mode: str, layout: str, scales: Sequence[float]) -> Draw:
    n, scale = image(random)[1], random.choice(scales)
    out = n | {letter: round(n[letter] * scale) for letter in "yx"}

    def taps(at: dict[str, Any], letter: str) -> list[tuple[te.Expr, Any]]:
        """The pixels to read along one dimension, and their weights."""
        position = (te.cast("float32", at[letter]) + 0.5) * (n[letter] / out[letter]) - 0.5
        first = te.floor(position + 0.5 if mode == "nearest" else position)
        part = position - first
        weights: Any = {"nearest": {0: 1}, "bilinear": {0: 1 - part, 1: part},
                        "bicubic": {i: cubic_weight(part - i) for i in range(-1, 3)}}[mode]
        return [(te.clamp(te.cast("int64", first) + i, 0, n[letter] - 1), weight)
                for i, weight in weights.items()]

    def define(source: te.Tensor) -> te.Tensor:
        def body(at: dict[str, Any]) -> te.Expr:
            across = taps(at, "x")
            return added(
                added(source[pick(at | {"y": y, "x": x}, layout)] * wx for x, wx in across) * wy
                for y, wy in taps(at, "y"))

        return lettered(out, layout, body, "resized")

    def by_torch(x: Any) -> Any:
        y = F.interpolate(x.permute(order(layout, "ncyx")), pick(out, "yx"),
                          mode="nearest-exact" if mode == "nearest" else mode)
        return y.permute(order("ncyx", layout))

    def by_operator(x: te.Tensor) -> te.Tensor:
        name = "NCHW" if layout == "ncyx" else "NHWC"
        return te.ops.resize(x, out["y"], out["x"], layout=name, method=INTERPOLATIONS[mode])

    return Draw(f"{layout} {by(pick(n, layout))} to {by(pick(out, 'yx'))}",
                [Input("X", pick(n, layout))], define, by_torch, 80 * math.prod(out.values()),
                rival=by_operator)


MOVEMENT: dict[str, Variant] = {
    "concatenate-few": partial(concatenate, least=2, most=4),
    "concatenate-many": partial(concatenate, least=12, most=40),
    "pad": pad,
    "slice": sliced,
    "transpose-2d": partial(transpose, letters="ij", most=4096),
    "transpose-4d": partial(transpose, letters="ijkl", most=128),
    "gather": gather,
    "scatter": scatter,
}
# At these scales no pixel lies halfway between two, where the sides' roundings differ.
WHOLE, ANY = (2, 3, 4), (0.4, 0.75, 1.5, 2, 2, 3)
RESIZE: dict[str, Variant] = {
    f"{mode}-{name}": partial(resize, mode=mode, layout=layout,
                              scales=WHOLE if mode == "nearest" else ANY)
    for mode in INTERPOLATIONS for name, layout in (("nchw", "ncyx"), ("nhwc", "nyxc"))
}
