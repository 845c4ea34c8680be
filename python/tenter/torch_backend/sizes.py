"""PyTorch's symbolic integers, as numbers or as Tenter's expressions."""

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import sympy
import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.utils._sympy import functions

import tenter as te


def extreme(of_numbers: Callable[..., Any], of_expressions: Callable[..., Any]) -> Any:
    """The least or greatest of values, of which any may be symbolic."""
    return lambda *values: (
        of_numbers(values)
        if all(isinstance(value, int) for value in values)
        else functools.reduce(of_expressions, values)
    )


least, greatest = extreme(min, te.minimum), extreme(max, te.maximum)

OPERATIONS: dict[type, Callable[..., Any]] = {
    sympy.Add: lambda *terms: functools.reduce(operator.add, terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Min: least,
    sympy.Max: greatest,
    sympy.Mod: operator.mod,
    functions.Min: least,
    functions.Max: greatest,
    functions.Mod: operator.mod,
    functions.PythonMod: operator.mod,
    functions.FloorDiv: operator.floordiv,
    functions.CleanDiv: operator.floordiv,
    functions.CeilDiv: lambda a, b: -(-a // b),
}


def formula_of(number: int | torch.SymInt) -> sympy.Expr:
    """In the symbols that are left, after all that PyTorch has learnt about them."""
    return number.node.expr if isinstance(number, torch.SymInt) else sympy.Integer(number)


def evaluate(formula: sympy.Expr, values: Mapping[sympy.Symbol, Any]) -> Any:
    """The formula's value. Raises NotImplementedError unless it is arithmetic on `values`."""
    if formula.is_Integer:
        return int(formula)
    if formula in values:
        return values[formula]
    if formula.is_Pow and formula.exp.is_Integer and formula.exp > 0:
        return evaluate(formula.base, values) ** int(formula.exp)
    if type(formula) not in OPERATIONS:
        raise NotImplementedError(f"the size {formula} is not known from the inputs' shapes")
    return OPERATIONS[type(formula)](*(evaluate(part, values) for part in formula.args))


def same(a: Any, b: Any) -> bool:
    """Whether two extents are equal at every size."""
    difference = a - b
    return (difference if isinstance(difference, int) else te.simplify(difference).as_int()) == 0


def storage_order(tensor: torch.Tensor) -> list[int] | None:
    """The dimensions from the outermost in, if the tensor is dense in some order."""
    if not is_non_overlapping_and_dense_or_false(tensor):
        return None
    strides = [n if isinstance(n, int) else n.node.hint for n in tensor.stride()]
    if None in strides:
        return None
    # A dimension of extent 1 may have any stride, and stays where it is.
    moving = [d for d, extent in enumerate(tensor.shape) if formula_of(extent) != 1]
    by_stride = iter(sorted(moving, key=lambda d: -strides[d]))
    return [next(by_stride) if d in moving else d for d in range(tensor.dim())]


class Sizes:
    """The symbols of a graph that its inputs give, and one of Tenter's sizes for each."""

    def __init__(self, graph: torch.fx.Graph) -> None:
        # For each symbol, the input that is it, or that has it as a dimension.
        self.sources: dict[sympy.Symbol, tuple[torch.fx.Node, int | None]] = {}
        self.variables: dict[sympy.Symbol, te.Var] = {}
        for node in graph.find_nodes(op="placeholder"):
            value = node.meta.get("val")
            self._note(value, node, None)
            if isinstance(value, torch.Tensor) and not value.is_nested:
                for dimension, extent in enumerate(value.shape):
                    self._note(extent, node, dimension)

    def _note(self, number: Any, node: torch.fx.Node, dimension: int | None) -> None:
        if not isinstance(number, torch.SymInt):
            return
        symbol = formula_of(number)
        if not symbol.is_Symbol or symbol in self.sources:
            return
        if dimension is None and not number.node.shape_env.bound_sympy(symbol).lower >= 0:
            return
        self.sources[symbol] = node, dimension
        self.variables[symbol] = te.size(str(symbol), typical=number.node.hint or None)

    def expression(self, number: int | torch.SymInt) -> Any:
        """An int, or an expression of the sizes."""
        return number if isinstance(number, int) else evaluate(formula_of(number), self.variables)

    def knows(self, number: Any) -> bool:
        """Whether it is a symbolic integer that the sizes give."""
        if not isinstance(number, torch.SymInt):
            return False
        try:
            self.expression(number)
        except NotImplementedError:
            return False
        return True
