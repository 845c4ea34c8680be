// What the elementary functions are built from. Each reduces its argument to a short interval and
// evaluates a polynomial there, which is a minimax fit of the result's relative error.
#pragma once

#include <cmath>
#include <limits>

#include "codegen/llvm/builder.h"

namespace tenter::codegen {

/// Coefficients, the constant term first.
using Polynomial = std::vector<double>;
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// The value of a polynomial at `x`.
inline Value horner(Value x, const Polynomial& coefficients) {
  Value sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = mul_add(sum, x, coefficients[i]);
  return sum;
}

/// The bits after the point, in the type of `x`.
inline int mantissa_bits(Value x) { return x.bits() == 32 ? 23 : 52; }

/// The smaller of the two. A NaN stays one.
inline Value at_most(Value x, double limit) { return choose(x > limit, x.like(limit), x); }
/// The larger of the two. A NaN stays one.
inline Value at_least(Value x, double limit) { return choose(x < limit, x.like(limit), x); }
/// The magnitude of `size` and the sign of `x`.
inline Value with_sign_of(Value x, Value size) { return intrinsic("llvm.copysign", {size, x}); }

/// A whole number in two forms.
struct Whole {
  Value real;
  Value bits;  ///< the low half holds the number plus an offset
};
/// `x * factor` rounded to a whole number.
inline Whole nearest(Value x, double factor, int offset) {
  const double shift = std::ldexp(1.5, mantissa_bits(x)) + offset;
  const Value shifted = mul_add(x, factor, shift);
  return {shifted - shift, as_bits(shifted)};
}

/// Double-word arithmetic: a number held as the unevaluated sum of two floats.
struct Pair {
  Value high, low;
};
/// Fast2Sum: `a + b` and its rounding error, which is exact if `a` is 0 or no smaller than `b`.
inline Pair exact_sum(Value a, Value b) {
  const Value sum = a + b;
  return {sum, (a - sum) + b};
}
/// The first `digits` binary digits of `x`. Products of such parts are exact, even with no FMA.
inline Value leading(Value x, int digits) {
  return as_float(as_bits(x) & -(int64_t{1} << (mantissa_bits(x) + 1 - digits)));
}

/// ln(2) in the type of `x`, such that an exponent times the high part is exact.
Pair ln2_like(Value x);
/// e to the power of a pair from `exact_sum`. Its error is little more than half a ULP.
Value exp_of_pair(Pair x);

/// The number 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
struct Factored {
  Value n, f;
};
/// A positive, finite `x` in that form.
Factored factored(Value x);

}  // namespace tenter::codegen
