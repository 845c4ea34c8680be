"""Operators that work on each element alone, and those that make a tensor from nothing."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

import tenter as te
from tenter._torch import DTYPES
from tenter.torch_backend.table import Index, Result, convert, lowers, read, working_type

E = te.Expr


def divide(a: E, b: E, rounding_mode: str | None = None) -> E:
    if rounding_mode is None:
        return a / b
    return a // b if rounding_mode == "floor" else te.trunc_div(a, b)


def scaled(b: E, alpha: Any) -> E:
    return b if isinstance(alpha, int) and alpha == 1 else b * te.cast(b.dtype, alpha)


def clamp(x: E, low: E | None = None, high: E | None = None) -> E:
    x = x if low is None else te.maximum(x, low)
    return x if high is None else te.minimum(x, high)


def gelu(x: E, approximate: str = "none") -> E:
    if approximate == "none":
        return x * 0.5 * (1 + te.erf(x * math.sqrt(0.5)))
    return x * 0.5 * (1 + te.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))


def signbit(x: E) -> E:
    return (te.bitcast(f"i{x.dtype.bits}", x) if x.dtype.is_float else x) < 0


def copysign(a: E, b: E) -> E:
    return te.select(signbit(b), -abs(a), abs(a))


def hypot(a: E, b: E) -> E:
    large, small = te.maximum(abs(a), abs(b)), te.minimum(abs(a), abs(b))
    length = te.select(small == 0, large, large * te.sqrt(1 + (small / large) ** 2))
    return te.select(te.isinf(a) | te.isinf(b), math.inf, length)


def asinh(x: E) -> E:
    a = abs(x)
    huge = te.log(a) + math.log(2)
    return copysign(te.select(a > 2**28, huge, te.log1p(a + a * a / (1 + te.sqrt(1 + a * a)))), x)


def acosh(x: E) -> E:
    huge = te.log(x) + math.log(2)
    return te.select(x > 2**28, huge, te.log1p(x - 1 + te.sqrt(x - 1) * te.sqrt(x + 1)))


# Their operands come in the type in which the result is worked out.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + scaled(b, alpha),
    "sub": lambda a, b, alpha=1: a - scaled(b, alpha),
    "mul": lambda a, b: a * b,
    "div": divide,
    "true_divide": divide,
    "floor_divide": operator.floordiv,
    "remainder": lambda a, b: a % b,
    "fmod": te.trunc_mod,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "sign": lambda x: te.cast(x.dtype, x > 0) - te.cast(x.dtype, x < 0),
    "trunc": lambda x: te.trunc_div(x, 1),
    "round.default": te.round,
    "round.decimals": lambda x, decimals: (
        te.round(x * 10.0**decimals) / 10.0**decimals
        if decimals >= 0
        else te.round(x / 10.0**-decimals) * 10.0**-decimals
    ),
    "fmax": lambda a, b: te.select(te.isnan(b) | (a > b), a, b),
    "fmin": lambda a, b: te.select(te.isnan(b) | (a < b), a, b),
    "clamp": clamp,
    "relu": lambda x: te.maximum(x, 0),
    "gelu": gelu,
    "exp2": lambda x: te.pow(te.cast(x.dtype, 2), x),
    "log2": lambda x: te.log(x) / math.log(2),
    "log10": lambda x: te.log(x) / math.log(10),
    "asinh": asinh,
    "acosh": acosh,
    "atanh": lambda x: (te.log1p(x) - te.log1p(-x)) / 2,
    "hypot": hypot,
    "copysign": copysign,
    "bitwise_and": lambda a, b: a & b,
    "bitwise_or": lambda a, b: a | b,
    "bitwise_xor": lambda a, b: a ^ b,
    "bitwise_left_shift": lambda a, b: a << b,
    "bitwise_right_shift": lambda a, b: a >> b,
    "__lshift__": lambda a, b: a << b,
    "__rshift__": lambda a, b: a >> b,
}
ALIKE = """abs acos asin atan atan2 ceil cos cosh erf erfc exp expm1 floor log log1p maximum minimum
    rsqrt sigmoid sin sinh sqrt tan tanh"""
ARITHMETIC.update({name: getattr(te, name) for name in ALIKE.split()})

# These give booleans. Their operands come in the type that they promote to.
TESTS: dict[str, Callable[..., Any]] = {
    "eq": lambda a, b: a == b,
    "ne": lambda a, b: a != b,
    "lt": lambda a, b: a < b,
    "le": lambda a, b: a <= b,
    "gt": lambda a, b: a > b,
    "ge": lambda a, b: a >= b,
    "isnan": te.isnan,
    "isinf": te.isinf,
    "signbit": signbit,
    "logical_not": lambda x: x == 0,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
    "logical_or": lambda a, b: (a != 0) | (b != 0),
    "logical_xor": lambda a, b: (a != 0) != (b != 0),
}


def arithmetic(formula: Callable[..., Any]) -> Callable[..., te.Tensor]:
    """The table's entry for one of ARITHMETIC."""

    def lower(out: Result, *operands: Any, **options: Any) -> te.Tensor:
        def operand(x: Any, at: Index) -> E | None:
            if isinstance(x, te.Tensor) and x.shape:  # a scalar keeps its precision
                return out.wide(te.cast(out.dtype, read(x, at)))
            return None if x is None else out.wide(read(x, at))

        return out.compute(lambda at: formula(*(operand(x, at) for x in operands), **options))

    return lower


def test(formula: Callable[..., Any]) -> Callable[..., te.Tensor]:
    """The table's entry for one of TESTS."""

    def lower(out: Result, *operands: Any) -> te.Tensor:
        values: Any = torch.fx.map_arg(out.node.args, lambda node: node.meta["val"])
        kind = ELEMENTWISE_TYPE_PROMOTION_KIND.NO_OPMATH
        common = DTYPES[elementwise_dtypes(*values, type_promotion_kind=kind)[0]]
        wide = working_type(common)
        return out.compute(
            lambda at: formula(*(te.cast(wide, te.cast(common, read(x, at))) for x in operands))
        )

    return lower


for name, formula in ARITHMETIC.items():
    lowers(name)(arithmetic(formula))
for name, formula in TESTS.items():
    lowers(name)(test(formula))

# PyTorch does these without `pow`.
POWERS: dict[float, Callable[[E], E]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: te.sqrt,
    -0.5: te.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@lowers("pow")
def power(out: Result, base: Any, exponent: Any) -> te.Tensor:
    is_number = isinstance(exponent, int | float)
    if out.dtype.is_float and is_number and exponent in POWERS:
        return arithmetic(POWERS[exponent])(out, base)
    if out.dtype.is_float:
        return arithmetic(te.pow)(out, base, exponent)
    if is_number and exponent >= 0:
        return arithmetic(lambda x: x ** int(exponent))(out, base)
    raise NotImplementedError("an integer's power needs a constant exponent")


@lowers("bitwise_not")
def bitwise_not(out: Result, x: te.Tensor) -> te.Tensor:
    return out.compute(lambda at: ~x[at])


@lowers("where.self")
def where(out: Result, condition: te.Tensor, a: te.Tensor, b: te.Tensor) -> te.Tensor:
    return out.compute(
        lambda at: te.select(
            te.cast(te.boolean, read(condition, at)),
            convert(out.dtype, read(a, at)),
            convert(out.dtype, read(b, at)),
        )
    )


@lowers("clone", "_to_copy", "lift_fresh_copy", "prims.convert_element_type")
def clone(out: Result, x: te.Tensor, *_: Any, **__: Any) -> te.Tensor:
    return out.compute(lambda at: x[at])


@lowers("copy", "full", "full_like", "fill")
def fill(out: Result, _: Any, value: Any, *__: Any, **___: Any) -> te.Tensor:
    return out.compute(lambda at: read(value, at))


@lowers("scalar_tensor")
def scalar_tensor(out: Result, value: Any, **_: Any) -> te.Tensor:
    return out.compute(lambda at: value)


@lowers("empty_like", "new_empty", "new_empty_strided")
def empty(out: Result, *_: Any, **__: Any) -> te.Tensor:
    return out.compute(lambda at: 0)


@lowers("arange")
def arange(out: Result, *limits: Any, **_: Any) -> te.Tensor:
    start, step = limits[0] if len(limits) > 1 else 0, limits[2] if len(limits) > 2 else 1
    exact = te.f64 if out.dtype.is_float else te.i64
    return out.compute(lambda at: te.cast(exact, start) + te.cast(exact, step) * at[0])


@lowers("prims.iota")
def iota(out: Result, _: Any, *, start: Any, step: Any, **__: Any) -> te.Tensor:
    return out.compute(lambda at: start + step * at[0])
