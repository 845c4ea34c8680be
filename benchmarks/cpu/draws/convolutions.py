"""Convolutions, their gradients, and transposed convolution."""

import math
import operator
from dataclasses import dataclass
from functools import partial, reduce
from random import Random
from typing import Any

import tenter as te
import torch

from .draw import Draw, Function, Input, Variant, axes, by, lettered, order, pick

CHANNELS = (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
SIDES = {1: (250, 500, 1024, 1500, 3000, 8000), 2: (7, 14, 19, 28, 32, 38, 56, 64, 75, 112),
         3: (8, 12, 16, 24, 32)}  # by the number of dimensions


@dataclass
class Convolution:
    """Layouts are spelled with a batch n, channels c, filters o, pixels zyx and taps tuv."""

    rank: int
    last: bool  # whether channels are innermost
    batch: int
    channels: int
    filters: int
    side: int
    taps: int
    stride: int
    dilation: int
    groups: int
    by_operator: bool  # whether to call ops::conv2d
    taps_first: bool  # whether the weights are HWIO, and not as PyTorch keeps them

    def __post_init__(self) -> None:
        self.pixels, self.window = "zyx"[-self.rank :], "tuv"[-self.rank :]
        self.image = f"n{self.pixels}c" if self.last else f"nc{self.pixels}"
        self.result = self.image.replace("c", "o")
        self.weights = f"oc{self.window}"
        if self.last and not self.by_operator:
            self.weights = f"{self.window}co" if self.taps_first else f"o{self.window}c"
        self.padding = (self.taps - 1) // 2 * self.dilation
        span = (self.taps - 1) * self.dilation + 1
        self.out_side = (self.side + 2 * self.padding - span) // self.stride + 1
        self.extents = {"n": self.batch, "o": self.filters, "c": self.channels // self.groups,
                        **dict.fromkeys(self.pixels, self.out_side),
                        **dict.fromkeys(self.window, self.taps)}
        self.whole = self.extents | {"c": self.channels} | dict.fromkeys(self.pixels, self.side)
        self.x = Input("X", pick(self.whole, self.image))
        self.w = Input("W", pick(self.extents, self.weights))
        self.y = Input("Y", pick(self.extents, self.result))
        self.work = math.prod(self.extents.values())

    def __str__(self) -> str:
        options = {"stride": self.stride, "dilation": self.dilation, "groups": self.groups}
        return ", ".join([f"{self.image} {by(self.x.shape)} * {self.weights} {by(self.w.shape)}",
                          *(f"{name} {n}" for name, n in options.items() if n > 1),
                          *["ops::conv2d"] * self.by_operator])

    def define(self, x: te.Tensor, w: te.Tensor,
               widened: Function = lambda value: value) -> te.Tensor:
        if self.by_operator:
            return te.ops.conv2d(x, w, layout="NHWC" if self.last else "NCHW", stride=self.stride,
                                 padding=self.padding, dilation=self.dilation, groups=self.groups)
        border = [self.padding * (letter in self.pixels) for letter in self.image]
        padded = te.ops.pad(x, border, border) if self.padding else x
        depthwise = self.groups == self.channels

        def body(at: dict[str, Any]) -> te.Expr:
            summed = axes(self.extents, ("" if depthwise else "c") + self.window)
            at |= {"c": 0} | summed
            source = at | {pixel: at[pixel] * self.stride + at[tap] * self.dilation
                           for pixel, tap in zip(self.pixels, self.window)}
            if depthwise:
                source["c"] = at["o"]
            elif self.groups > 1:
                source["c"] += at["o"] // (self.filters // self.groups) * self.extents["c"]
            term = widened(padded[pick(source, self.image)]) * widened(w[pick(at, self.weights)])
            return te.sum(term, [*summed.values()])

        return lettered(self.extents, self.result, body, "conv")

    def for_torch(self, x: Any, w: Any, *others: Any) -> list[Any]:
        """Views with channels first, and a copy of the weights in the format of the images."""
        first = order(self.image, f"nc{self.pixels}")
        kept = self.image.replace("n", "o").translate(str.maketrans("zyx", "tuv"))
        w = w.permute(order(self.weights, kept)).clone(memory_format=torch.contiguous_format)
        return [t.permute(first) if t.ndim > 1 else t for t in (x, w, *others)]

    def draw(self, text: str, inputs: list[Input], define: Function, by_torch: Function,
             **ways: Function) -> Draw:
        """PyTorch may also put channels innermost and back again, within its time."""

        def turned(*tensors: Any) -> Any:
            form = torch.channels_last if self.rank == 2 else torch.channels_last_3d
            return by_torch(*(t.contiguous(memory_format=form) if t.ndim > 1 else t
                              for t in tensors))

        if not self.last and self.rank > 1:
            ways["channels_last"] = turned
        return Draw(text, inputs, define, by_torch, self.work, ways, ahead=self.for_torch)

    def stored(self, image: Any) -> Any:
        return image.permute(order(f"nc{self.pixels}", self.image))

    def arguments(self, transposed: bool = False) -> list[Any]:
        """Those of aten's convolutions that follow the bias."""
        each = [[n] * self.rank for n in (self.stride, self.padding, self.dilation)]
        return [*each, transposed, [0] * self.rank, self.groups]


def convolution(random: Random, rank: int = 2, kind: str = "", **given: Any) -> Convolution:
    drawn: dict[str, Any] = {
        "last": random.random() < 0.5, "batch": random.choice((1, 1, 2, 4, 8)),
        "channels": random.choice(CHANNELS), "filters": random.choice(CHANNELS),
        "side": random.choice(SIDES[rank]), "taps": random.choice((3, 3, 3, 5)), "stride": 1,
        "dilation": random.choice((1, 1, 2)) if rank == 1 else 1, "groups": 1,
        "by_operator": rank == 2 and random.random() < 0.5, "taps_first": random.random() < 0.5}
    if kind == "stem":
        drawn |= {"channels": 3, "filters": random.choice(CHANNELS[:6]), "stride": 2,
                  "side": random.choice((160, 224, 299, 320)), "taps": random.choice((3, 5, 7))}
    if kind == "groups":
        drawn["groups"] = random.choice((2, 4, 8))
    if kind == "depthwise":
        drawn |= {"groups": drawn["channels"], "filters": drawn["channels"],
                  "taps": random.choice((3, 3, 5, 7)), "stride": random.choice((1, 1, 2))}
    return Convolution(rank, **drawn | given)


def forward(random: Random, **given: Any) -> Draw:
    c = convolution(random, **given)

    def convolve(x: Any, w: Any, bias: Any = None) -> Any:
        y = torch.convolution(x, w, bias, *c.arguments())
        return c.stored(y if bias is None else y.relu_())

    def by_onednn(x: Any, w: Any, bias: Any = None) -> Any:
        """For small shapes, the usual call goes to MKL instead."""
        stride, padding, dilation, *_ = c.arguments()
        y = torch.mkldnn_convolution(x, w, bias, padding, stride, dilation, c.groups)
        return c.stored(y if bias is None else y.relu_())

    def with_epilogue(x: te.Tensor, w: te.Tensor, bias: te.Tensor) -> te.Tensor:
        y = c.define(x, w)
        return lettered(c.extents, c.result,
                        lambda at: te.maximum(y[pick(at, c.result)] + bias[at["o"]], 0), "relu")

    if random.random() < 0.3:
        return c.draw(f"{c}, bias, ReLU", [c.x, c.w, Input("bias", [c.filters])], with_epilogue,
                      convolve, oneDNN=by_onednn)
    return c.draw(str(c), [c.x, c.w], c.define, convolve, oneDNN=by_onednn)


def backward(random: Random, of_weights: bool, **given: Any) -> Draw:
    c = convolution(random, taps_first=False, **given)

    def define(x: te.Tensor, w: te.Tensor, head: te.Tensor) -> list[te.Tensor]:
        return te.gradient(c.define(x, w), [w if of_weights else x], head)

    def by_torch(x: Any, w: Any, head: Any) -> Any:
        dx, dw, _ = torch.ops.aten.convolution_backward(head, x, w, None, *c.arguments(),
                                                        [not of_weights, of_weights, False])
        return dw.permute(order(f"oc{c.window}", c.weights)) if of_weights else c.stored(dx)

    return c.draw(str(c), [c.x, c.w, c.y], define, by_torch)


def transposed(random: Random, rank: int) -> Draw:
    """Doubles the sides, back from a convolution's result to the shape of its image."""
    c = convolution(random, rank, stride=2, dilation=1, taps=random.choice((2, 4, 4)),
                    side=2 * random.choice(SIDES[rank]), by_operator=False)
    by_select = random.random() < 0.5

    def define(y: te.Tensor, w: te.Tensor) -> te.Tensor:
        def body(at: dict[str, Any]) -> te.Expr:
            summed = axes(c.extents, "o" + c.window)
            at |= summed
            spread = {p: at[p] + c.padding - at[tap] for p, tap in zip(c.pixels, c.window)}
            hits = reduce(operator.and_, ((i % 2 == 0) & (i >= 0) & (i // 2 < c.out_side)
                                          for i in spread.values()))
            source = at | {pixel: i // 2 for pixel, i in spread.items()}
            term = y[pick(source, c.result)] * w[pick(at, c.weights)]
            if by_select:
                return te.sum(te.select(hits, term, 0), [*summed.values()])
            return te.sum(term, [*summed.values()], where=hits)

        return lettered(c.whole, c.image, body, "transposed")

    text = f"{c.result} {by(c.y.shape)} * {c.weights} {by(c.w.shape)}, stride 2"
    return c.draw(f"{text}, by {'select' if by_select else 'where'}", [c.y, c.w], define,
                  lambda y, w: c.stored(torch.convolution(y, w, None, *c.arguments(True))))


FORWARD: dict[str, Variant] = {
    "1d": partial(forward, rank=1),
    "nchw": partial(forward, last=False),
    "nhwc": partial(forward, last=True),
    "1x1": partial(forward, taps=1),
    "stride": partial(forward, stride=2),
    "stem": partial(forward, kind="stem"),
    "groups": partial(forward, kind="groups"),
    "depthwise": partial(forward, kind="depthwise"),
    "3d": partial(forward, rank=3, taps=3),
}
BACKWARD: dict[str, Variant] = {
    "data": partial(backward, of_weights=False),
    "data-stride": partial(backward, of_weights=False, stride=2),
    "data-depthwise": partial(backward, of_weights=False, kind="depthwise"),
    "weights": partial(backward, of_weights=True),
    "weights-stride": partial(backward, of_weights=True, stride=2),
    "weights-depthwise": partial(backward, of_weights=True, kind="depthwise"),
    "transposed-1d": partial(transposed, rank=1),
    "transposed-2d": partial(transposed, rank=2),
}
