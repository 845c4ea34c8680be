"""The table from ATen's operators to tensor expressions, and what its entries share.

An entry takes a Result, or a list of them, and then the operator's own arguments, with Tenter's
tensors for PyTorch's. It raises NotImplementedError for a case that PyTorch must run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

import tenter as te
from tenter.torch_backend.sizes import same

Index = Sequence[Any]
Lowering = TypeVar("Lowering", bound=Callable[..., Any])

TABLE: dict[str, Callable[..., Any]] = {}


def lowers(*names: str) -> Callable[[Lowering], Lowering]:
    """Enters a function for operators such as "sum", or for overloads such as "max.dim"."""

    def enter(function: Lowering) -> Lowering:
        for name in names:
            TABLE[name if name.startswith("prims.") else f"aten.{name}"] = function
        return function

    return enter


def lowering_of(operator: Any) -> Callable[..., Any] | None:
    """The table's entry for an operator, if it has one."""
    if not isinstance(operator, torch._ops.OpOverload) or operator._schema.is_mutable:
        return None
    return TABLE.get(str(operator)) or TABLE.get(str(operator.overloadpacket))


@dataclass
class Result:
    """The shape and type that PyTorch gives a result of a node."""

    node: torch.fx.Node
    shape: tuple[Any, ...]
    dtype: te.DType

    def compute(self, element: Callable[[Index], Any]) -> te.Tensor:
        """The result, from its element at each index."""
        return te.compute(self.shape, lambda *at: convert(self.dtype, element(at)), self.node.name)

    def part(self, name: str, shape: Sequence[Any], element: Callable[[Index], Any]) -> te.Tensor:
        """A tensor on the way to the result."""
        return te.compute(shape, lambda *at: element(at), f"{self.node.name}.{name}")

    def wide(self, value: Any) -> te.Expr:
        """`value` in the type in which the result is worked out."""
        return te.cast(working_type(self.dtype), value)


def working_type(dtype: te.DType) -> te.DType:
    """PyTorch works on 16-bit floats in f32, and on booleans as numbers."""
    return te.f32 if dtype in (te.f16, te.bf16) else te.i32 if dtype == te.boolean else dtype


def convert(dtype: te.DType, value: Any) -> te.Expr:
    """A cast, except that a float wraps into a narrow integer as it does in PyTorch."""
    if dtype.is_integer and dtype.bits < 32 and te.Expr(value).dtype.is_float:
        value = te.cast(te.i64, value)
    return te.cast(dtype, value)


def is_one(extent: Any) -> bool:
    """Whether an extent is the constant that is broadcast."""
    return isinstance(extent, int) and extent == 1


def read(operand: Any, at: Index) -> Any:
    """The element of a tensor that is broadcast to `at`, or a number as it is."""
    if not isinstance(operand, te.Tensor):
        return operand
    last = at[len(at) - len(operand.shape) :]
    return operand[[0 if is_one(extent) else i for extent, i in zip(operand.shape, last)]]


def replaced(at: Index, dimension: int, index: Any) -> list[Any]:
    """`at` with another index along one dimension. A scalar's dimension 0 has none."""
    changed = list(at)
    if changed:
        changed[dimension] = index
    return changed


def has_shape(tensor: te.Tensor, shape: Sequence[Any]) -> bool:
    """Whether its extents are these at every size."""
    return len(tensor.shape) == len(shape) and all(map(same, tensor.shape, shape))


def gradients(
    results: Sequence[Result | None],
    forward: Callable[..., te.Tensor],
    inputs: Sequence[te.Tensor],
    head: te.Tensor,
) -> list[te.Tensor | None]:
    """A backward operator's results, as the gradients of `forward(*inputs)`."""
    # Copies, since one input may have been computed from another.
    own = [te.compute(x.shape, lambda *at, x=x: x[at], f"{x.name}.copy") for x in inputs]
    found = te.gradient(forward(*own), own, head)
    return [gradient if result else None for result, gradient in zip(results, found)]
