// Means of integers, which are exact however large the sum is.
#pragma once

#include "ops/common.h"

namespace tenter::ops {

/// Whether a mean of `dtype` values over `axes` may be taken in `real_type(dtype)`. For integers,
/// that is where it rounds as the exact mean does, given sums of at most 2^`bits` for each term.
bool can_average_as_real(DType dtype, int bits, const Axes& axes);

/// The sum over `axes` of the integer or boolean `term`, divided by the i64 `count`, as a `dtype`.
/// An integer result is rounded, halves to even, and saturated.
Expr exact_mean(DType dtype, const Expr& term, const Axes& axes, const Expr& count);
/// The same for the terms `a * b`, which may need 128 bits.
Expr exact_mean_of_products(DType dtype, const Expr& a, const Expr& b, const Axes& axes,
                            const Expr& count);

}  // namespace tenter::ops
