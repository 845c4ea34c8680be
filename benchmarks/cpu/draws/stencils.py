"""Stencil pipelines. Each is written once, for a language that is Tenter's, PyTorch's or Halide's.

A language has `compute`, and `extend`, which repeats the edges of the last two dimensions.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import tenter as te
import torch.nn.functional as F

from .draw import Draw, Function, Input, Variant, added, by

IMAGES = ((480, 640), (512, 512), (600, 800), (720, 1280), (1024, 1024), (1080, 1920), (1536, 2560))


@dataclass
class InTenter:
    tensor: te.Tensor

    def __call__(self, *at: Any) -> te.Expr:
        return self.tensor[at]

    @staticmethod
    def compute(shape: Sequence[int], body: Function, name: str) -> "InTenter":
        return InTenter(te.compute(shape, body, name))

    @staticmethod
    def extend(image: "InTenter", reach: int) -> Function:
        height, width = image.tensor.shape[-2:]
        return lambda *at: image(*at[:-2], te.clamp(at[-2] - reach, 0, height - 1),
                                 te.clamp(at[-1] - reach, 0, width - 1))


@dataclass
class Span:
    """All the values of an index at once, so that a read is a slice."""

    count: int
    start: int = 0
    step: int = 1

    def __add__(self, offset: int) -> "Span":
        return Span(self.count, self.start + offset, self.step)

    def __mul__(self, factor: int) -> "Span":
        return Span(self.count, self.start * factor, self.step * factor)


@dataclass
class InTorch:
    tensor: Any

    def __call__(self, *at: Span | int) -> Any:
        return self.tensor[tuple(
            slice(i.start, i.start + i.count * i.step, i.step) if isinstance(i, Span) else i
            for i in at)]

    @staticmethod
    def compute(shape: Sequence[int], body: Function, name: str) -> "InTorch":
        return InTorch(body(*map(Span, shape)))

    @staticmethod
    def extend(image: "InTorch", reach: int) -> "InTorch":
        return InTorch(F.pad(image.tensor[None], [reach] * 4, "replicate")[0])


def stencil(text: str, shape: Sequence[int], pipeline: Callable[[Any, Any], list[Any]]) -> Draw:
    def define(language: Any, image: Any) -> list[Any]:
        return [stage.tensor for stage in pipeline(language, language(image))]

    return Draw(f"{by(shape)}{text}", [Input("image", shape, low=0.5, high=1.5)],
                partial(define, InTenter), partial(define, InTorch), halide=pipeline)


def smoothed(read: Callable[[int], Any], taps: int) -> Any:
    """With binomial weights."""
    return added(read(i) * (math.comb(taps - 1, i) / 2 ** (taps - 1)) for i in range(taps))


def blur(random: Random) -> Draw:
    (h, w), taps = random.choice(IMAGES), random.choice((3, 5, 7, 9))
    planes = random.choice((1, 3))

    def pipeline(language: Any, image: Any) -> list[Any]:
        wide = language.extend(image, taps // 2)
        across = language.compute((planes, h + taps - 1, w),
                                  lambda c, y, x: smoothed(lambda i: wide(c, y, x + i), taps),
                                  "across")
        return [language.compute((planes, h, w),
                                 lambda c, y, x: smoothed(lambda i: across(c, y + i, x), taps),
                                 "down")]

    return stencil(f", {taps} taps, edges repeated", (planes, h, w), pipeline)


def box(random: Random) -> Draw:
    (h, w), taps, channels = random.choice(IMAGES), random.choice((3, 5)), random.choice((3, 4))

    def pipeline(language: Any, image: Any) -> list[Any]:
        across = language.compute(
            (h, w - taps + 1, channels),
            lambda y, x, c: added(image(y, x + i, c) for i in range(taps)) / taps, "across")
        return [language.compute(
            (h - taps + 1, w - taps + 1, channels),
            lambda y, x, c: added(across(y + i, x, c) for i in range(taps)) / taps, "down")]

    return stencil(f", {taps} taps, interleaved", (h, w, channels), pipeline)


def to_gray(language: Any, image: Any, shape: Sequence[int]) -> Any:
    weights = (0.299, 0.587, 0.114)
    return language.compute(
        shape, lambda y, x: added(image(c, y, x) * weights[c] for c in range(3)), "gray")


def harris(random: Random) -> Draw:
    h, w = random.choice(IMAGES)

    def pipeline(language: Any, image: Any) -> list[Any]:
        def window(a: Any, b: Any, name: str) -> Any:
            product = language.compute(inner, lambda y, x: a(y, x) * b(y, x), f"I{name}")
            return language.compute(
                out, lambda y, x: added(product(y + i, x + j) for i in range(3) for j in range(3)),
                f"S{name}")

        def response(y: Any, x: Any) -> Any:
            trace = xx(y, x) + yy(y, x)
            return xx(y, x) * yy(y, x) - xy(y, x) * xy(y, x) - trace * trace * 0.04

        inner, out = (h - 2, w - 2), (h - 4, w - 4)
        gray = to_gray(language, image, (h, w))
        dx = language.compute(
            inner, lambda y, x: smoothed(lambda i: gray(y + i, x + 2) - gray(y + i, x), 3), "Ix")
        dy = language.compute(
            inner, lambda y, x: smoothed(lambda i: gray(y + 2, x + i) - gray(y, x + i), 3), "Iy")
        xx, yy, xy = window(dx, dx, "xx"), window(dy, dy, "yy"), window(dx, dy, "xy")
        return [language.compute(out, response, "response")]

    return stencil("", (3, h, w), pipeline)


def unsharp(random: Random) -> Draw:
    (h, w), taps = random.choice(IMAGES), random.choice((5, 7))

    def pipeline(language: Any, image: Any) -> list[Any]:
        gray = to_gray(language, image, (h, w))
        wide = language.extend(gray, taps // 2)
        down = language.compute((h, w + taps - 1),
                                lambda y, x: smoothed(lambda i: wide(y + i, x), taps), "down")
        soft = language.compute((h, w), lambda y, x: smoothed(lambda i: down(y, x + i), taps),
                                "soft")
        gain = language.compute((h, w), lambda y, x: (gray(y, x) * 2 - soft(y, x)) / gray(y, x),
                                "gain")
        return [language.compute((3, h, w), lambda c, y, x: gain(y, x) * image(c, y, x), "sharp")]

    return stencil(f", {taps} taps", (3, h, w), pipeline)


def pyramid(random: Random) -> Draw:
    (h, w), levels, taps = random.choice(IMAGES), random.randint(3, 5), random.choice((4, 5))

    def halved(language: Any, image: Any, level: int) -> Any:
        wide = language.extend(image, (taps - 1) // 2)
        height, width = h >> level, w >> level
        down = language.compute((height, 2 * width + taps - 2),
                                lambda y, x: smoothed(lambda i: wide(y * 2 + i, x), taps),
                                f"down{level}")
        return language.compute((height, width),
                                lambda y, x: smoothed(lambda i: down(y, x * 2 + i), taps),
                                f"level{level}")

    def pipeline(language: Any, image: Any) -> list[Any]:
        images = [image]
        for level in range(1, levels + 1):
            images.append(halved(language, images[-1], level))
        return images[1:]

    return stencil(f", {levels} levels, {taps} taps", (h, w), pipeline)


STENCILS: dict[str, Variant] = {
    "blur": blur, "box": box, "harris": harris, "unsharp": unsharp, "pyramid": pyramid}
