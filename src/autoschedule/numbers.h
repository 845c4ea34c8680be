// Small arithmetic on extents and sizes.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

#include "analysis/estimate.h"

namespace tenter::autoschedule {

/// `a / b`, rounded up.
inline int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The least power of two that is at least `n`.
inline int64_t next_power_of_two(int64_t n) {
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(n));
}

/// The product of some numbers.
template <class T>
double product_of(const std::vector<T>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), 1.0, std::multiplies<double>());
}

/// An estimate of an extent, which is at least 1.
inline double estimated_count(const Expr& extent) {
  return std::max(static_cast<double>(analysis::estimate(extent)), 1.0);
}

/// The same for each extent of a shape.
inline std::vector<double> estimated_counts(const Shape& shape) {
  std::vector<double> counts;
  for (const Expr& extent : shape) counts.push_back(estimated_count(extent));
  return counts;
}

/// An estimate of a tensor's size.
inline double estimated_bytes(const Tensor& tensor) {
  return analysis::estimate(tensor.shape()) * tensor.dtype().bytes();
}

}  // namespace tenter::autoschedule
