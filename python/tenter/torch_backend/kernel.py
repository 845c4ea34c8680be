"""One kernel for many nodes: defining it, and calling it on PyTorch's tensors."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx import Node

import tenter as te
from tenter._definition import copy_of
from tenter._scheduling import Scheduling
from tenter._torch import array_of, working_on
from tenter.torch_backend.sizes import evaluate, formula_of, storage_order
from tenter.torch_backend.translate import Translator, tensors_in, transposed
from tenter.torch_backend.weights import HeldWeights


def in_order(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """The tensor with its dimensions permuted."""
    return tensor if order == sorted(order) else tensor.permute(order)


def is_aligned(x: Any) -> bool:
    """A tensor that is mapped from a file may start at any byte."""
    return not isinstance(x, torch.Tensor) or x.data_ptr() % x.element_size() == 0


class Kernel:
    """Computes `nodes` from `inputs`, and returns `outputs`. It is compiled at its first call."""

    def __init__(
        self,
        translator: Translator,
        inputs: list[Node],
        nodes: list[Node],
        outputs: list[Node],
        weights: set[Node],
        device: torch.device,
        scheduling: Scheduling,
    ) -> None:
        self.translator, self.device, self.scheduling = translator, device, scheduling
        self.inputs, self.nodes, self.outputs = inputs, nodes, outputs
        self.orders = {
            node: storage_order(tensors_in(node)[0]) if tensors_in(node) else None
            for node in inputs + outputs
        }
        self.holdable = [
            at for at, node in enumerate(inputs) if node in weights and self._can_hold(node)
        ]
        self.weights: list[int] | None = None  # of those, the ones that the first call chose
        self.held = HeldWeights()
        self.live: te.Kernel | None = None
        self.layouts = functools.lru_cache(maxsize=256)(self._layouts)

    def _can_hold(self, node: Node) -> bool:
        if self.orders[node] is None or self.device.type != "cpu":
            return False
        return all(formula_of(extent).is_Integer for extent in node.meta["val"].shape)

    def _gains_by_holding(self, given: Sequence[Any], at: int) -> bool:
        """A call reads just a few rows of an embedding's table, unless it has to copy it."""
        readers = [reader.target for reader in self.inputs[at].users]
        return set(readers) != {torch.ops.aten.embedding.default} or not is_aligned(given[at])

    def define(self, constants: dict[Node, Any]) -> tuple[list[te.Tensor], list[te.Tensor]]:
        """The placeholders and the outputs, each with its dimensions in the order of its storage."""
        # An empty array gives each size, which may not be an extent of any other.
        sizes = self.translator.sizes.variables.values()
        placeholders = [te.placeholder((size, 0), te.u8, f"size_{size.name}") for size in sizes]
        values: dict[Node, Any] = {}
        for node in self.inputs:
            order = self.orders[node]
            if node in constants:
                stored = te.constant(constants[node], node.name)
            else:
                placeholders.append(stored := self.translator.placeholder(node, order))
            values[node] = transposed(
                stored, [order.index(d) for d in sorted(order)] if order else []
            )
        for node in self.nodes:
            values[node] = self.translator.lower(node, values)
        outputs: dict[te.Tensor, None] = {}
        for node in self.outputs:
            output = transposed(values[node], self.orders[node] or [])
            outputs[copy_of(output) if output in outputs else output] = None
        return placeholders, list(outputs)

    def _build(self, constants: dict[Node, Any], arguments: list[Any]) -> te.Kernel:
        target = te.Target.host() if self.device.type == "cpu" else te.Target.cuda()
        inputs, outputs = self.define(constants)
        data = [array_of(x) if torch.is_tensor(x) else x for x in arguments]
        schedule = self.scheduling.schedule(inputs, outputs, target, data)
        return te.build(schedule, inputs + outputs, target)

    def _layouts(self, sizes: tuple[int, ...]) -> tuple[list[te.Array], list[Any]]:
        """The arrays that give the sizes, and the shape, strides and type of each output."""
        values = dict(zip(self.translator.sizes.variables, sizes))
        layouts = []
        for node in self.outputs:
            fake = node.meta["val"]
            shape = [evaluate(formula_of(extent), values) for extent in fake.shape]
            try:
                strides = [evaluate(formula_of(stride), values) for stride in fake.stride()]
            except NotImplementedError:  # those of an input with gaps, which are symbols
                strides = torch.empty_permuted(
                    shape, self.orders[node] or range(len(shape)), device="meta"
                ).stride()
            layouts.append((shape, strides, fake.dtype))
        device = te.Device.Cpu if self.device.type == "cpu" else te.Device.Cuda
        return [te.Array((size, 0), te.u8, device) for size in sizes], layouts

    def _stored(self, given: Sequence[Any], at: int) -> Any:
        """An input as its placeholder takes it. A result of PyTorch's may have other strides."""
        order = self.orders[self.inputs[at]]
        return given[at] if order is None else in_order(given[at], order).contiguous()

    def _choose(self, sizes: list[te.Array], given: Sequence[Any]) -> tuple[te.Kernel, list[Any]]:
        """The kernel for a call, and the inputs that it takes."""

        if self.weights is None:
            self.weights = [at for at in self.holdable if self._gains_by_holding(given, at)]
        held = self.weights

        def arguments_at(positions: Iterable[int]) -> list[Any]:
            stored = [self._stored(given, at) for at in positions]
            return [*sizes, *(x if is_aligned(x) else x.clone() for x in stored)]

        def build() -> tuple[te.Kernel, list[torch.Tensor]]:
            stored = {self.inputs[at]: self._stored(given, at).detach() for at in held}
            return self._build(stored, arguments_at(others)), list(stored.values())

        others = sorted(set(range(len(given))).difference(held))
        if held and (kernel := self.held.kernel_for([given[at] for at in held], build)):
            return kernel, arguments_at(others)
        arguments = arguments_at(range(len(given)))
        self.live = self.live or self._build({}, arguments)
        return self.live, arguments

    def __call__(self, sizes: tuple[int, ...], given: Sequence[Any]) -> list[torch.Tensor]:
        """New tensors for the outputs, with the strides that PyTorch expects."""
        with working_on(self.device):
            size_arrays, layouts = self.layouts(sizes)
            kernel, arguments = self._choose(size_arrays, given)
            results, with_gaps = [], []
            for node, (shape, strides, dtype) in zip(self.outputs, layouts):
                results.append(torch.empty_strided(shape, strides, dtype=dtype, device=self.device))
                if (order := self.orders[node]) is not None:
                    arguments.append(in_order(results[-1], order))
                else:
                    arguments.append(results[-1].new_empty(shape))
                    with_gaps.append((results[-1], arguments[-1]))
            if self.device.type == "cpu":
                kernel(*arguments)
            else:
                kernel(*(array_of(x) if torch.is_tensor(x) else x for x in arguments))
        for result, dense in with_gaps:
            result.copy_(dense)
        return results
