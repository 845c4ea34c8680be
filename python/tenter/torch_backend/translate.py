"""Nodes of PyTorch's graph as Tenter's tensors."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

import tenter as te
from tenter._torch import DTYPES
from tenter.torch_backend.sizes import Sizes
from tenter.torch_backend.table import Result, has_shape, lowering_of

SCALARS = {torch.SymInt: te.i64, torch.SymFloat: te.f64, torch.SymBool: te.boolean}
SCALARS |= {int: te.i64, float: te.f64, bool: te.boolean}


def tensors_in(node: Node) -> list[torch.Tensor]:
    """The tensors, which have no elements, that stand for a node's results."""
    value = node.meta.get("val")
    values = value if isinstance(value, list | tuple) else [value]
    return [each for each in values if isinstance(each, torch.Tensor)]


def transposed(tensor: te.Tensor, order: Sequence[int]) -> te.Tensor:
    """Itself, unless `order` moves a dimension."""
    if list(order) == sorted(order):
        return tensor
    return te.ops.transpose(tensor, order, f"{tensor.name}.transposed")


class Translator:
    """Applies the table to nodes."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes

    def result(self, node: Node, value: Any) -> Any:
        """The Result for a node's value, or a list of them."""
        if isinstance(value, list | tuple):
            return [None if each is None else self.result(node, each) for each in value]
        if not isinstance(value, torch.Tensor):
            raise NotImplementedError(f"it works on a {type(value).__name__}")
        if value.dtype not in DTYPES:
            raise NotImplementedError(f"Tenter has no {value.dtype}")
        if value.layout != torch.strided or value.is_nested or value.is_neg():
            raise NotImplementedError("it works on a tensor that is not a plain array")
        if value.device.type not in ("cpu", "cuda"):
            raise NotImplementedError(f"it runs on {value.device}")
        return Result(node, tuple(map(self.sizes.expression, value.shape)), DTYPES[value.dtype])

    def placeholder(self, node: Node, order: Sequence[int] | None) -> te.Tensor:
        """An input for a node's value, with its dimensions in `order`, or else with any strides."""
        value = node.meta.get("val")
        if type(value) in SCALARS:
            return te.placeholder((), SCALARS[type(value)], node.name)
        result = self.result(node, value)
        if not isinstance(result, Result):
            raise NotImplementedError("it works on a list")
        shape = result.shape if order is None else [result.shape[d] for d in order]
        return te.placeholder(shape, result.dtype, node.name, strided=order is None)

    def lower(self, node: Node, values: dict[Node, Any]) -> Any:
        """The node's tensor, or a list of them, given those of its inputs."""

        def argument(given: Node) -> Any:
            value = given.meta.get("val")
            if self.sizes.knows(value):
                return self.sizes.expression(value)
            return values[given][()] if type(value) in SCALARS else values[given]

        arguments, options = torch.fx.map_arg((node.args, node.kwargs), argument)
        if node.target is operator.getitem:
            return arguments[0][arguments[1]]
        lowering = lowering_of(node.target)
        if lowering is None:
            raise NotImplementedError("the table has no entry for it")
        out = self.result(node, node.meta.get("val"))
        if isinstance(out, list):
            found = lowering(out, *arguments, **options)
            return [each and conformed(each, tensor) for each, tensor in zip(out, found)]
        if any(isinstance(extent, int) and extent == 0 for extent in out.shape):
            return out.compute(lambda at: 0)
        return conformed(out, lowering(out, *arguments, **options))

    def obstacle(self, node: Node) -> str | None:
        """Why PyTorch must run a node, which is found by trying it on placeholders."""
        if lowering_of(node.target) is None:
            return "the table has no entry for it"
        homes = {tensor.device for tensor in tensors_in(node)}
        for given in node.all_input_nodes:  # a kernel on a GPU also takes the CPU's scalars
            homes |= {x.device for x in tensors_in(given) if x.dim() > 0 or x.device.type != "cpu"}
        if len(homes) != 1:
            return "it works on several devices"
        try:
            inputs = {given: self.placeholder(given, None) for given in node.all_input_nodes}
            found = self.lower(node, inputs)
            tensors = found if isinstance(found, list) else [found]
            te.Schedule([tensor for tensor in tensors if tensor is not None])
        # A TypeError comes from an entry that needs a number, and was given a symbol.
        except (NotImplementedError, TypeError, te.DefinitionError) as error:
            return str(error)
        return None


def conformed(out: Result, tensor: te.Tensor) -> te.Tensor:
    """`tensor` in just the shape and type that PyTorch expects."""
    if tensor.dtype == out.dtype and has_shape(tensor, out.shape):
        return tensor
    return out.compute(lambda at: tensor[at])
