// Strided copies of arrays.
#pragma once

#include <algorithm>
#include <numeric>

#include "testing/data.h"

namespace tenter::testing {

/// A read-only copy of a dense array, with junk between its elements and a guard page at one end.
/// Half of the seeds keep its rows dense; the others also permute, reverse and spread dimensions.
inline Array with_strides(const Array& dense, uint64_t seed) {
  std::mt19937_64 engine(seed);
  const std::vector<int64_t> shape = dense.shape();
  const bool is_wild = seed % 2 == 1;
  std::vector<size_t> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  for (size_t at = 1; is_wild && at < shape.size(); ++at)
    std::swap(inner_first[at], inner_first[engine() % (at + 1)]);
  std::vector<int64_t> strides(shape.size());
  int64_t span = 1, first = 0;
  for (const size_t d : inner_first) {
    const bool may_change = is_wild || d + 1 != shape.size();
    const int64_t step = span + (may_change ? static_cast<int64_t>(engine() % 3) : 0);
    const int64_t reach = std::max<int64_t>(shape[d] - 1, 0) * step;
    strides[d] = may_change && engine() % 3 == 0 ? -step : step;
    first += strides[d] < 0 ? reach : 0;
    span += reach;
  }
  const int64_t width = dense.dtype().bytes();
  const auto memory = std::make_shared<Array>(
      fenced(junk({span}, dense.dtype()), static_cast<Fence>(engine() % 2)));
  char* data = static_cast<char*>(memory->data()) + first * width;
  for (int64_t at = 0; at < dense.size(); ++at) {
    int64_t offset = 0, rest = at;
    for (size_t d = shape.size(); d-- > 0; rest /= shape[d]) offset += rest % shape[d] * strides[d];
    std::memcpy(data + offset * width, static_cast<char*>(dense.data()) + at * width, width);
  }
  return Array::view({.data = data,
                      .shape = shape,
                      .dtype = dense.dtype(),
                      .strides = strides,
                      .read_only = true,
                      .owner = memory});
}

}  // namespace tenter::testing
