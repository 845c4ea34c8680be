"""Maps with several outputs."""

from random import Random
from typing import Any

import tenter as te
import torch
import torch.nn.functional as F

from .draw import WIDTHS, Draw, Input, Variant, between, by, elementwise

RATE, FIRST, SECOND, EPSILON, DECAY = 0.1, 0.9, 0.999, 1e-8, 0.01


def matrix(random: Random) -> tuple[int, int]:
    return between(random, 64, 4096), random.choice(WIDTHS)


def adam(random: Random) -> Draw:
    """So late in training that the corrections for bias are 1."""
    shape, step = matrix(random), torch.tensor(1e6)

    def define(p: te.Tensor, g: te.Tensor, m: te.Tensor, v: te.Tensor) -> list[te.Tensor]:
        m = elementwise(lambda m, g: FIRST * m + (1 - FIRST) * g, "new_m", m, g)
        v = elementwise(lambda v, g: SECOND * v + (1 - SECOND) * g * g, "new_v", v, g)
        p = elementwise(lambda p, m, v: p * (1 - RATE * DECAY) - RATE * m / (te.sqrt(v) + EPSILON),
                        "new_p", p, m, v)
        return [p, m, v]

    def by_torch(p: Any, g: Any, m: Any, v: Any) -> list[Any]:
        m, v = FIRST * m + (1 - FIRST) * g, SECOND * v + (1 - SECOND) * g * g
        return [p * (1 - RATE * DECAY) - RATE * m / (v.sqrt() + EPSILON), m, v]

    def fused(p: Any, g: Any, m: Any, v: Any) -> list[Any]:
        torch._fused_adamw_([p], [g], [m], [v], [], [step], lr=RATE, beta1=FIRST, beta2=SECOND,
                            weight_decay=DECAY, eps=EPSILON, amsgrad=False, maximize=False)
        return [p, m, v]

    return Draw(by(shape), [*(Input(name, shape) for name in "pgm"), Input("v", shape, low=0.1)],
                define, by_torch, in_place=fused, updates=(0, 2, 3))


def momentum(random: Random) -> Draw:
    """One step for several tensors. The inputs are all weights, all gradients, all velocities."""
    shapes = [matrix(random) for _ in range(random.randint(1, 3))]
    shapes += [shape[1:] for shape in shapes]  # type: ignore[misc]
    count = len(shapes)

    def thirds(x: Any) -> list[list[Any]]:
        return [list(x[start : start + count]) for start in range(0, 3 * count, count)]

    def step(apply: Any, *x: Any) -> list[Any]:
        p, g, v = thirds(x)
        v = [apply(lambda v, g: FIRST * v + g, f"new_v{i}", v[i], g[i]) for i in range(count)]
        p = [apply(lambda p, v: p - RATE * v, f"new_p{i}", p[i], v[i]) for i in range(count)]
        return p + v

    def fused(*x: Any) -> list[Any]:
        p, g, v = thirds(x)
        torch._fused_sgd_(p, g, v, weight_decay=0, momentum=FIRST, lr=RATE, dampening=0,
                          nesterov=False, maximize=False, is_first_step=False)
        return p + v

    return Draw(", ".join(map(by, shapes)),
                [Input(f"{name}{i}", shape) for name in "pgv" for i, shape in enumerate(shapes)],
                lambda *x: step(elementwise, *x),
                lambda *x: step(lambda body, _, *operands: body(*operands), *x), in_place=fused,
                updates=[*range(count), *range(2 * count, 3 * count)])


def sigmoid(x: te.Expr) -> te.Expr:
    return 1 / (1 + te.exp(0 - x))


def lstm_cell(random: Random) -> Draw:
    m, n = between(random, 16, 1024), random.choice(WIDTHS)

    def define(gates: te.Tensor, cell: te.Tensor) -> list[te.Tensor]:
        def kept(i: te.Expr, j: te.Expr) -> te.Expr:
            fresh = sigmoid(gates[i, j]) * te.tanh(gates[i, j + 2 * n])
            return sigmoid(gates[i, j + n]) * cell[i, j] + fresh

        c = te.compute((m, n), kept, "c")
        h = te.compute((m, n), lambda i, j: sigmoid(gates[i, j + 3 * n]) * te.tanh(c[i, j]), "h")
        return [c, h]

    def by_torch(gates: Any, cell: Any) -> list[Any]:
        enter, forget, fresh, leave = gates.chunk(4, 1)
        c = forget.sigmoid() * cell + enter.sigmoid() * fresh.tanh()
        return [c, leave.sigmoid() * c.tanh()]

    return Draw(by((m, n)), [Input("gates", (m, 4 * n)), Input("cell", (m, n))], define, by_torch)


def swiglu(random: Random) -> Draw:
    """The gate of a feed-forward layer, with its gradients."""
    shape = matrix(random)

    def define(gate: te.Tensor, x: te.Tensor, head: te.Tensor) -> list[te.Tensor]:
        y = elementwise(lambda gate, x: gate * sigmoid(gate) * x, "Y", gate, x)
        return [y, *te.gradient(y, [gate, x], head)]

    return Draw(by(shape), [Input(name, shape) for name in ("gate", "X", "head")], define,
                lambda gate, x: F.silu(gate) * x, leaves=2)


def rotary(random: Random) -> Draw:
    """Position embeddings for queries and keys."""
    half = random.choice((32, 40, 64))
    shape = (between(random, 64, 2048), random.choice((8, 12, 16, 32)), 2 * half)

    def define(q: te.Tensor, k: te.Tensor, cos: te.Tensor, sin: te.Tensor) -> list[te.Tensor]:
        def rotated(x: te.Tensor, name: str) -> te.Tensor:
            def body(t: te.Expr, h: te.Expr, d: te.Expr) -> te.Expr:
                other = te.select(d < half, 0 - x[t, h, d + half], x[t, h, d - half])
                return x[t, h, d] * cos[t, d] + other * sin[t, d]

            return te.compute(shape, body, name)

        return [rotated(q, "new_Q"), rotated(k, "new_K")]

    def by_torch(q: Any, k: Any, cos: Any, sin: Any) -> list[Any]:
        return [x * cos[:, None] + torch.cat([-x[..., half:], x[..., :half]], 2) * sin[:, None]
                for x in (q, k)]

    return Draw(by(shape), [Input("Q", shape), Input("K", shape), Input("cos", shape[::2]),
                            Input("sin", shape[::2])], define, by_torch)


MAPS: dict[str, Variant] = {
    "adam": adam, "momentum": momentum, "lstm-cell": lstm_cell, "swiglu": swiglu, "rotary": rotary}
