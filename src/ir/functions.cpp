// The functions of the language. One has an Op only if it cannot be written accurately in others,
// with the right gradient.
#include <algorithm>
#include <cmath>

#include "ir/dtypes.h"
#include "ir/print.h"
#include "ir/typing.h"
#include "support/errors.h"
#include "support/exported.h"
#include "tenter/expr.h"

namespace tenter {

using ir::Op;

namespace {

Expr real_function(Op op, Tuple args, std::string_view what) {
  const DType dtype = args[0].dtype().is_float() ? args[0].dtype() : f32;
  for (Expr& arg : args) arg = cast(dtype, ir::as_number(arg, what));
  return ir::make(op, dtype, std::move(args));
}

// Two integers are converted to f32, even where no integer type holds both.
Tuple unified_reals(const Expr& a, const Expr& b, std::string_view what) {
  const bool whole = a.dtype().is_integer() && b.dtype().is_integer();
  return ir::unified(whole ? cast(f32, a) : a, b, what);
}

// An f16 or a bf16 as an f32, so that several steps round to it only once.
Expr at_least_single(const Expr& x) { return cast(x.dtype() == f64 ? f64 : f32, x); }

DType type_of_width(DType::Kind kind, int bits) {
  return *std::ranges::find_if(ir::kDTypes,
                               [&](DType t) { return t.kind() == kind && t.bits() == bits; });
}

// What makes `/` on integers round toward zero, if it is added to `a`. The sum cannot wrap.
Expr truncating_bias(const Expr& a, const Expr& b) {
  if (a.dtype().kind() == DType::Kind::Unsigned) return ir::constant(a.dtype(), 0);
  return select(a < 0 && b > 0, b - 1, select(a > 0 && b < 0, b + 1, 0));
}

// A literal as a type of `bits` that holds it, if there is one.
Expr literal_of_width(const Expr& literal, int bits) {
  if (literal.dtype().is_float()) return cast(bits == 64 ? f64 : f32, literal);
  const bool is_negative = literal.as_int().value_or(0) < 0;
  const DType::Kind kind = is_negative ? DType::Kind::Signed : DType::Kind::Unsigned;
  return ir::converted(literal, type_of_width(kind, bits), "bitcast");
}

}  // namespace

Expr sqrt(const Expr& x) { return real_function(Op::Sqrt, {x}, "sqrt"); }
Expr exp(const Expr& x) { return real_function(Op::Exp, {x}, "exp"); }
Expr log(const Expr& x) { return real_function(Op::Log, {x}, "log"); }
Expr tanh(const Expr& x) { return real_function(Op::Tanh, {x}, "tanh"); }
Expr erf(const Expr& x) { return real_function(Op::Erf, {x}, "erf"); }
Expr sin(const Expr& x) { return real_function(Op::Sin, {x}, "sin"); }
Expr cos(const Expr& x) { return real_function(Op::Cos, {x}, "cos"); }

// Defines a function of one float, which is a template for the sake of overloading alone.
#define TENTER_FUNCTION(name, op)         \
  template <class>                        \
  Expr name(const Expr::Operand& x) {     \
    return real_function(op, {x}, #name); \
  }                                       \
  template TENTER_EXPORTED Expr name<>(const Expr::Operand&);
TENTER_FUNCTION(expm1, Op::Expm1)
TENTER_FUNCTION(log1p, Op::Log1p)
TENTER_FUNCTION(erfc, Op::Erfc)
TENTER_FUNCTION(sigmoid, Op::Sigmoid)
TENTER_FUNCTION(softplus, Op::Softplus)
TENTER_FUNCTION(tan, Op::Tan)
TENTER_FUNCTION(asin, Op::Asin)
TENTER_FUNCTION(acos, Op::Acos)
TENTER_FUNCTION(atan, Op::Atan)
TENTER_FUNCTION(sinh, Op::Sinh)
TENTER_FUNCTION(cosh, Op::Cosh)
#undef TENTER_FUNCTION

Expr pow(const Expr& base, const Expr& exponent) {
  return real_function(Op::Pow, unified_reals(base, exponent, "pow"), "pow");
}

template <class>
Expr atan2(const Expr::Operand& y, const Expr::Operand& x) {
  return real_function(Op::Atan2, unified_reals(y, x, "atan2"), "atan2");
}

template <class>
Expr rsqrt(const Expr::Operand& x) {
  const Expr result = 1 / sqrt(at_least_single(ir::as_number(x, "rsqrt")));
  return x.dtype().is_float() ? cast(x.dtype(), result) : result;
}

template <class>
Expr fma(const Expr::Operand& a, const Expr::Operand& b, const Expr::Operand& c) {
  Tuple args = {a, b, c};
  std::optional<DType> dtype;
  for (const Expr& arg : args) {
    if (!ir::as_number(arg, "fma").dtype().is_float()) continue;
    if (!dtype || !ir::is_literal(arg)) dtype = arg.dtype();
  }
  if (!dtype) return a * b + c;  // integers do not round
  for (Expr& arg : args) arg = ir::converted(arg, *dtype, "an operand of fma");
  return ir::make(Op::Fma, *dtype, std::move(args));
}

Expr isnan(const Expr& x) { return x.dtype().is_float() ? x != x : Expr(false); }

template <class>
Expr isinf(const Expr::Operand& x) {
  return x.dtype().is_float() ? abs(ir::typed(x)) == INFINITY : Expr(false);
}

template <class>
Expr sign(const Expr::Operand& x) {
  const Expr value = ir::as_number(x, "sign");
  if (x.dtype().kind() == DType::Kind::Unsigned) return minimum(value, 1);
  if (x.dtype().is_integer()) return clamp(value, -1, 1);
  // Through round, a zero passes no gradient.
  return select(value > 0, 1, select(value < 0, -1, round(value)));
}

template <class>
Expr trunc_div(const Expr::Operand& a, const Expr::Operand& b) {
  const Tuple both = ir::unified_numbers(a, b, "trunc_div");
  const Expr &dividend = both[0], &divisor = both[1];
  if (dividend.dtype().is_integer())
    return (dividend + truncating_bias(dividend, divisor)) / divisor;
  const Expr quotient = at_least_single(dividend) / at_least_single(divisor);
  return cast(dividend.dtype(), select(quotient < 0, ceil(quotient), floor(quotient)));
}

template <class>
Expr trunc_mod(const Expr::Operand& a, const Expr::Operand& b) {
  const Tuple both = ir::unified_numbers(a, b, "trunc_mod");
  const Expr &dividend = both[0], &divisor = both[1];
  if (dividend.dtype().is_integer()) {
    const Expr bias = truncating_bias(dividend, divisor);
    return (dividend + bias) % divisor - bias;
  }
  // `%` is exact where the signs agree, and gives a zero the sign of the divisor.
  const Expr bits = bitcast(type_of_width(DType::Kind::Signed, dividend.dtype().bits()), dividend);
  return dividend % select(bits < 0, -abs(divisor), abs(divisor));
}

template <class>
Expr bitcast(DType dtype, const Expr::Operand& value) {
  if (dtype == boolean || value.dtype() == boolean) {
    refuse<DefinitionError>("bitcast of {} to {}: a boolean has no fixed bits. Use cast.",
                            Expr(value), dtype);
  }
  const Expr source = ir::is_literal(value) ? literal_of_width(value, dtype.bits()) : Expr(value);
  const DType from = source.dtype();
  if (from.bits() != dtype.bits()) {
    refuse<DefinitionError>(
        "bitcast keeps the width, but {} is {} and {} has {} bits. Use cast first.", source, from,
        dtype, dtype.bits());
  }
  const bool keeps_bits = from == dtype || (from.is_integer() && dtype.is_integer());
  return ir::make(keeps_bits ? Op::Cast : Op::Bitcast, dtype, {source});
}

template TENTER_EXPORTED Expr atan2<>(const Expr::Operand&, const Expr::Operand&);
template TENTER_EXPORTED Expr rsqrt<>(const Expr::Operand&);
template TENTER_EXPORTED Expr fma<>(const Expr::Operand&, const Expr::Operand&,
                                    const Expr::Operand&);
template TENTER_EXPORTED Expr isinf<>(const Expr::Operand&);
template TENTER_EXPORTED Expr sign<>(const Expr::Operand&);
template TENTER_EXPORTED Expr trunc_div<>(const Expr::Operand&, const Expr::Operand&);
template TENTER_EXPORTED Expr trunc_mod<>(const Expr::Operand&, const Expr::Operand&);
template TENTER_EXPORTED Expr bitcast<>(DType, const Expr::Operand&);

}  // namespace tenter
