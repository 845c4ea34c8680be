"""A draw's arrays, and the peers that compute it."""

import copy
import ctypes
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from draws.draw import Draw, Function
from native import native_side
from rows import Row
from sides import BFLOAT16, Data, Side, allocate, python_side


def listed(outputs: Any) -> list[Any]:
    return outputs if isinstance(outputs, list) else [outputs]


def as_tensor(array: Any) -> Any:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if array.dtype == BFLOAT16 else tensor


def as_array(tensor: Any) -> Any:
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()


class DrawnData(Data):
    """Its outputs are shaped as those of `reference`, the side of PyTorch's plain call."""

    def __init__(self, name: str, draw: Draw) -> None:
        self.draw = draw
        self.row = Row(name, "", (), (), 0, "")
        self.inputs = [allocate(tuple(x.shape), BFLOAT16 if x.dtype == "bfloat16" else x.dtype)
                       for x in draw.inputs]
        random = np.random.default_rng(0)
        for array, x in zip(self.inputs, draw.inputs):
            as_tensor(array)[...] = torch.as_tensor(random.uniform(x.low, x.high, x.shape))
        self.reference = self.torch_side("PyTorch", draw.torch)
        self.outputs = [allocate(y.shape, y.dtype) for y in self.reference.results()]

    def with_row(self, **changes: Any) -> "DrawnData":
        other = copy.copy(self)
        other.row = replace(self.row, **changes)
        return other

    def defined_by(self, define: Function) -> "DrawnData":
        other = copy.copy(self)
        other.draw = replace(self.draw, tenter=define)
        return other

    def our_side(self, make: Callable[[Data], Side | None]) -> Side | None:
        """One that works in place is timed on a state of its own, and checked on a fresh one."""
        if not self.draw.updates:
            return make(self)
        state = self.with_row()
        state.inputs, state.outputs = [allocate(x.shape, x.dtype) for x in self.inputs], []

        def restart() -> None:
            for own, start in zip(state.inputs, self.inputs):
                own[...] = start

        def results(side: Side) -> list[Any]:
            restart()
            side.time(1)
            return [state.inputs[place] for place in self.draw.updates]

        restart()
        side = make(state)
        if side:
            side.results = partial(results, side)
        return side

    def tensors(self) -> list[Any]:
        return list(self.draw.ahead(*map(as_tensor, self.inputs)))

    def torch_side(self, name: str, function: Function,
                   wrap: Callable[[Function], Function] = lambda f: f) -> Side:
        # A view of the right shape is not yet the output that was asked for.
        forward = wrap(lambda *x: [y.contiguous() for y in listed(function(*x))])
        x = self.tensors()
        leaves = [tensor.requires_grad_() for tensor in x[: self.draw.leaves]]

        def both_ways() -> list[Any]:
            y = forward(*x[:-1])
            return [*y, *torch.autograd.grad(y, leaves, x[-1])]

        return python_side(name, torch.__version__, both_ways if leaves else partial(forward, *x),
                           lambda outputs: [as_array(y.detach()) for y in outputs])


def eager_sides(data: DrawnData, threads: int) -> Iterator[Side]:
    yield data.reference
    for name, way in data.draw.ways.items():
        yield data.torch_side(f"PyTorch {name}", way)
    if step := data.draw.in_place:
        def copies() -> list[Any]:
            return [tensor.clone() for tensor in data.tensors()]

        # It is timed on a state of its own, and checked on a fresh one.
        yield python_side("PyTorch fused", torch.__version__, partial(step, *copies()),
                          lambda _: [y.numpy() for y in step(*copies())])


def compiled_sides(data: DrawnData, threads: int, vector_bits: int | None) -> Iterator[Side]:
    if not data.draw.compiles:
        return
    from torch._inductor import config, cpu_vec_isa

    # conda-forge's PyTorch leaves Sleef out of what it links, and then falls back on scalar code.
    ctypes.CDLL(str(Path(sys.prefix, "lib", "libsleef.so")), ctypes.RTLD_GLOBAL)
    config.cpp.simdlen = vector_bits
    config.compile_threads = 1
    if not cpu_vec_isa.pick_vec_isa():
        raise RuntimeError("torch.compile would not vectorise")
    torch.compiler.reset()
    side = data.torch_side("torch.compile", data.draw.torch,
                           partial(torch.compile, dynamic=False, fullgraph=True))
    side.note = lambda _: str(cpu_vec_isa.pick_vec_isa())
    yield side


def blas_sides(name: str, data: DrawnData, threads: int) -> Iterator[Side]:
    if data.draw.matrices:
        views = data.with_row(operation="products")
        *views.inputs, out = data.draw.matrices(*data.inputs, *data.outputs)
        views.outputs = [out]
        if side := native_side(name, views, threads):
            side.results = lambda: data.outputs
            yield side


def onednn_sides(data: DrawnData, threads: int) -> Iterator[Side]:
    yield from blas_sides("oneDNN", data, threads)
    if call := data.draw.primitive:
        arrays = call.views(*data.inputs, *data.outputs)
        views = data.with_row(operation=call.operation, stride=call.stride, padding=call.padding,
                              layout=" ".join(str(array.dtype) for array in arrays))
        views.inputs, views.outputs = arrays[:-1], arrays[-1:]
        if side := native_side("oneDNN_narrow", views, threads, "ahead" * call.ahead):
            side.name, side.results = f"oneDNN {side.note('kernel')}", lambda: data.outputs
            yield side


def stream_side(data: DrawnData) -> Side:
    """It reads the bytes of the inputs on one thread, and computes nothing."""
    words = data.with_row()
    words.inputs = [array.reshape(-1).view("float32") for array in data.inputs]
    side = native_side("machine", words, 1, "stream")
    assert side
    side.name = "reading the inputs"
    return side


def loop_sides(data: DrawnData, threads: int) -> Iterator[Side]:
    if data.draw.loops and threads == 1:
        operation, layout = data.draw.loops
        if side := native_side("loops", data.with_row(operation=operation, layout=layout), threads):
            yield side


def halide_sides(data: DrawnData, threads: int) -> Iterator[Side]:
    if data.draw.halide:
        from halide_autoschedulers import autoscheduled

        for scheduler in ("Adams2019", "Mullapudi2016"):
            yield autoscheduled(scheduler, data.draw.halide, data, threads)
