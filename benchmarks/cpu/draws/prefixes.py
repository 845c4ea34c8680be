"""Running sums, and other reductions whose bound follows an output index."""

from collections.abc import Sequence
from functools import partial
from random import Random
from typing import Any

import tenter as te
import torch

from .draw import Draw, Input, Variant, between, by, lettered, pick


def running(shape: Sequence[int], along: int, form: str = "bound") -> Draw:
    letters = "ijl"[: len(shape)]
    extents, index = dict(zip(letters, shape)), letters[along]

    def define(x: te.Tensor) -> te.Tensor:
        def body(at: dict[str, Any]) -> te.Expr:
            ends = {"reverse": (at[index], shape[along]), "where": (0, shape[along])}
            k = te.reduce_axis(*ends.get(form, (0, at[index] + 1)))
            term = x[pick(at | {index: k}, letters)]
            if form == "max":
                return te.max(term, k)
            return te.sum(term, k, where=k <= at[index] if form == "where" else None)

        if form == "operator":
            return te.ops.cumsum(x, along)
        return lettered(extents, letters, body, "Y")

    def plain(x: Any) -> Any:
        if form == "reverse":
            return x.flip(along).cumsum(along).flip(along)
        return torch.cummax(x, along)[0] if form == "max" else x.cumsum(along)

    return Draw(f"{by(shape)} along {along}", [Input("X", shape, low=-1)], define, plain)


def vector(random: Random) -> Draw:
    return running([between(random, 1 << 18, 1 << 23)], 0)


def matrix(random: Random, along: int, columns: tuple[int, int] = (64, 32768),
           form: str = "bound") -> Draw:
    return running([between(random, 16, 1 << 18), between(random, *columns)], along, form)


def any_axis(random: Random, form: str) -> Draw:
    return running([between(random, 4, 1024) for _ in range(3)], random.randrange(3), form)


def gradient(random: Random) -> Draw:
    shape, along = [between(random, 32, 8192) for _ in range(2)], random.randrange(2)

    def define(x: te.Tensor, head: te.Tensor) -> list[te.Tensor]:
        y = te.ops.cumsum(x, along)
        return [y, *te.gradient(y, [x], head)]

    return Draw(f"{by(shape)} along {along}", [Input("X", shape), Input("head", shape)], define,
                lambda x: x.cumsum(along), leaves=1)


RUNNING_SUMS: dict[str, Variant] = {
    "vector": vector,
    "rows": partial(matrix, along=1),
    "short-rows": partial(matrix, along=1, columns=(3, 63)),
    "columns": partial(matrix, along=0),
    "few-columns": partial(matrix, along=0, columns=(2, 63)),
    "operator": partial(any_axis, form="operator"),
    "reverse": partial(any_axis, form="reverse"),
    "where": partial(any_axis, form="where"),
    "max": partial(any_axis, form="max"),
    "gradient": gradient,
}
