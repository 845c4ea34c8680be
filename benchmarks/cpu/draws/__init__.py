"""The families of workloads, whose shapes, layouts and operand orders are drawn from a seed."""

from random import Random

from . import (
    attention,
    convolutions,
    maps,
    movement,
    narrow,
    prefixes,
    products,
    recurrences,
    reductions,
    stencils,
)
from .draw import Draw, Variant

# Each family's target for its geometric mean, and its variants. A seed draws each variant once.
FAMILIES: dict[str, tuple[float, dict[str, Variant]]] = {
    "products": (1.0, products.PRODUCTS),
    "few-rows": (1.0, products.FEW_ROWS),
    "convolutions": (1.0, convolutions.FORWARD),
    "conv-gradients": (1.0, convolutions.BACKWARD),
    "attention": (1.0, products.ATTENTION),
    "attention-op": (1.1, attention.FORWARD),
    "attention-op-backward": (1.0, attention.BACKWARD),
    "running-sums": (1.2, prefixes.RUNNING_SUMS),
    "reductions": (1.2, reductions.REDUCTIONS),
    "norms": (1.3, reductions.NORMS),
    "stencils": (1.0, stencils.STENCILS),
    "maps": (1.0, maps.MAPS),
    "movement": (1.0, movement.MOVEMENT),
    "recurrences": (1.0, recurrences.RECURRENCES),
    "resize": (0.8, movement.RESIZE),
    "narrow": (0.85, narrow.NARROW),
    "quantised": (0.75, narrow.QUANTISED),
    "quantised-large": (0.75, narrow.QUANTISED_LARGE),
}


def drawn(name: str, seed: int) -> Draw:
    """The draw called "family/variant". It does not depend on which others are drawn."""
    family, variant = name.split("/")
    random = Random(f"{seed} {name}")
    while not (draw := FAMILIES[family][1][variant](random)).fits():
        pass
    return draw
