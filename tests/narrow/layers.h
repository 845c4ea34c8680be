// A narrow layer, and what plain loops make of it.
#pragma once

#include <tenter/tenter.h>

#include "codegen/finished.h"
#include "testing/data.h"

namespace tenter::testing {

/// Bytes, half of which are at an end of their range; or floats so small that no sum is rounded.
inline Array extreme_values(const std::vector<int64_t>& shape, DType dtype) {
  const double low = dtype.is_float() ? -3 : dtype == i8 ? -128 : 0;
  const double count = dtype.is_float() ? 7 : 256;
  std::vector<double> values = to_doubles(random_between(shape, f64, -0.5, 1.5));
  for (double& x : values) x = low + std::clamp(std::floor(x * count), 0.0, count - 1);
  return from_doubles(values, shape, dtype);
}

/// `left * right^T`.
inline std::vector<double> product_by_loops(const Array& left, const Array& right) {
  const std::vector<double> a = to_doubles(left), b = to_doubles(right);
  const auto depth = static_cast<size_t>(left.shape()[1]);
  std::vector<double> sums;
  for (size_t row = 0; row < a.size(); row += depth) {
    for (size_t column = 0; column < b.size(); column += depth) {
      double& total = sums.emplace_back();
      for (size_t k = 0; k < depth; ++k) total += a[row + k] * b[column + k];
    }
  }
  return sums;
}

/// Fails the test unless a ragged product with constant weights and an epilogue is exact under
/// `auto_schedule`. Returns its function, which is called "test".
inline Function expect_exact_layer(DType left, DType right, const Target& target,
                                   const Runner& run) {
  constexpr int64_t kRows = 61, kColumns = 75, kDepth = 203;
  const DType wide = left.is_float() ? f32 : i32;
  const Array data = extreme_values({kRows, kDepth}, left);
  const Array weights = extreme_values({kColumns, kDepth}, right);
  const Tensor x = placeholder({kRows, kDepth}, left, "x"), w = constant(weights, "w");
  const Axis k = reduce_axis(kDepth, "k");
  const Tensor y = compute({kRows, kColumns}, [&](Var i, Var j) {
    return sum(cast(wide, x(i, k)) * cast(wide, w(j, k)), k) - cast(wide, j);
  });
  Function function = lower(auto_schedule({y}, target), {x, y}, "test");
  const Array got = fenced(junk({kRows, kColumns}, wide));
  run(function, {fenced(data), got}, {});
  std::vector<double> want = product_by_loops(data, weights);
  for (size_t at = 0; at < want.size(); ++at) want[at] -= static_cast<double>(at % kColumns);
  expect_close(got, want, 0);
  return function;
}

}  // namespace tenter::testing
