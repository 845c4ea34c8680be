"""Recurrences. PyTorch has a kernel only for the LSTM, so each also meets loops in C."""

from random import Random
from typing import Any

import tenter as te
import torch

from .draw import Draw, Input, Variant, between, by, lettered, pick


def zeros(*shape: int) -> te.Tensor:
    return te.compute(shape, lambda *_: te.cast("float32", 0), "zeros")


def moving_average(layout: str) -> Variant:
    def make(random: Random) -> Draw:
        n = {"b": between(random, 1, 32), "t": between(random, 64, 8192),
             "d": between(random, 16, 1024)}
        position = layout.index("t")

        def define(x: te.Tensor) -> te.Tensor:
            def step(t: te.Expr, previous: list[te.Tensor]) -> list[te.Tensor]:
                (h,) = previous
                return [lettered(n, "bd", lambda at: 0.9 * h[at["b"], at["d"]]
                                 + 0.1 * x[pick(at | {"t": t}, layout)], "next")]

            return te.scan(n["t"], [zeros(n["b"], n["d"])], step, position=position)[0]

        def by_torch(x: Any) -> Any:
            y, h = torch.empty_like(x), x.new_zeros(n["b"], n["d"])
            for now, result in zip(x.unbind(position), y.unbind(position)):
                h = torch.lerp(h, now, 0.1, out=result)
            return y

        shape = pick(n, layout)
        return Draw(f"{layout} {by(shape)}", [Input("X", shape)], define, by_torch,
                    loops=("average", layout), compiles=False)

    return make


def selective_scan(random: Random) -> Draw:
    """As in Mamba, with the channels last."""
    batch, steps = between(random, 1, 8), between(random, 64, 2048)
    width, states = random.choice((256, 512, 768, 1024, 1536, 2048)), random.choice((8, 16, 16, 32))

    def define(u: te.Tensor, dt: te.Tensor, a: te.Tensor, into: te.Tensor, out: te.Tensor,
               skip: te.Tensor) -> te.Tensor:
        def step(t: te.Expr, previous: list[te.Tensor]) -> list[te.Tensor]:
            (h,) = previous
            return [te.compute(h.shape, lambda b, d, n: te.exp(dt[b, t, d] * a[d, n]) * h[b, d, n]
                               + dt[b, t, d] * u[b, t, d] * into[b, t, n], "next")]

        h = te.scan(steps, [zeros(batch, width, states)], step, position=1)[0]
        n = te.reduce_axis(states, "n")
        return te.compute(u.shape, lambda b, t, d: te.sum(h[b, t, d, n] * out[b, t, n], n)
                          + skip[d] * u[b, t, d], "Y")

    def by_torch(u: Any, dt: Any, a: Any, into: Any, out: Any, skip: Any) -> Any:
        h, y = u.new_zeros(batch, width, states), []
        for t in range(steps):
            h = torch.addcmul(torch.exp(dt[:, t, :, None] * a) * h,
                              (dt[:, t] * u[:, t])[..., None], into[:, t, None])
            y.append(torch.bmm(h, out[:, t, :, None])[..., 0])
        return torch.stack(y, 1) + skip * u

    wide, narrow = (batch, steps, width), (batch, steps, states)
    inputs = [Input("u", wide), Input("dt", wide, low=0.001, high=0.1),
              Input("A", (width, states), low=-16, high=-1), Input("B", narrow), Input("C", narrow),
              Input("D", [width])]
    # An exponential takes about as long as twenty multiply-adds.
    return Draw(f"{by(wide)}, {states} states", inputs, define, by_torch,
                work=20 * batch * steps * width * states, loops=("selective", ""), compiles=False)


def lstm(batches: tuple[int, int]) -> Variant:
    """One layer, with PyTorch's weights. The inputs' product is a stage before the scan."""

    def make(random: Random) -> Draw:
        steps, batch = between(random, 16, 256), between(random, *batches)
        m, n = (random.choice((64, 128, 200, 256, 384, 512, 650)) for _ in range(2))

        def define(x: te.Tensor, wx: te.Tensor, wh: te.Tensor, bias: te.Tensor) -> te.Tensor:
            i, k = te.reduce_axis(m, "i"), te.reduce_axis(n, "k")
            given = te.compute((steps, batch, 4 * n), lambda t, b, g:
                               te.sum(x[t, b, i] * wx[g, i], i) + bias[g], "given")

            def step(t: te.Expr, previous: list[te.Tensor]) -> list[te.Tensor]:
                h, c = previous
                z = te.compute((batch, 4 * n), lambda b, g:
                               te.sum(h[b, k] * wh[g, k], k) + given[t, b, g], "gates")
                cell = te.compute(c.shape, lambda b, j: te.sigmoid(z[b, n + j]) * c[b, j]
                                  + te.sigmoid(z[b, j]) * te.tanh(z[b, 2 * n + j]), "cell")
                return [te.compute(h.shape, lambda b, j: te.sigmoid(z[b, 3 * n + j])
                                   * te.tanh(cell[b, j]), "hidden"), cell]

            return te.scan(steps, [zeros(batch, n)] * 2, step)[0]

        def by_torch(x: Any, wx: Any, wh: Any, bias: Any) -> Any:
            start = x.new_zeros(1, batch, n)
            weights = [wx, wh, bias, torch.zeros_like(bias)]
            with torch.no_grad():
                return torch.lstm(x, (start, start), weights, True, 1, 0.0, False, False, False)[0]

        bound = n ** -0.5
        inputs = [Input("X", (steps, batch, m)),
                  *(Input(name, shape, low=-bound, high=bound)
                    for name, shape in (("Wx", (4 * n, m)), ("Wh", (4 * n, n)), ("bias", [4 * n])))]
        return Draw(f"{steps} steps of {batch}x{m} to {n}", inputs, define, by_torch,
                    work=steps * max(batch, 4) * 4 * n * (m + n), loops=("lstm", ""),
                    compiles=False)

    return make


RECURRENCES: dict[str, Variant] = {
    "average-time-first": moving_average("tbd"),
    "average-time-between": moving_average("btd"),
    "average-time-last": moving_average("bdt"),
    "selective-scan": selective_scan,
    "lstm-few-rows": lstm((1, 4)),
    "lstm-batch": lstm((8, 64)),
}
