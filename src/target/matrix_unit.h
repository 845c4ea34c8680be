// Matrix instructions, as data: what each computes, and which lane holds which element.
#pragma once

#include <string_view>
#include <vector>

#include "target/gpu.h"

namespace tenter::target {

/// One digit of a row's or a column's number: `n / stride % extent`, where `n` is the number of
/// the lane, or of the element among that lane's.
struct Digit {
  bool of_lane;
  int stride, extent;
};
/// A number by its digits, the most significant first.
using Digits = std::vector<Digit>;

/// A matrix that is spread over the registers of a warp or a warpgroup.
struct Fragment {
  Digits rows, columns;
};

/// `c[i, j] += sum over k of a[i, k] * b[j, k]`, by one warp or one warpgroup.
struct MatrixUnit {
  std::string_view name;
  DType input, accumulator;
  int compute_capability;  ///< of the first chips that have it
  Fragment a, b, c;
  int64_t lanes = kWarp;     ///< the threads that run it together
  int64_t terms = 0;         ///< of the sum, in one instruction
  int64_t most_columns = 0;  ///< if it reads shared memory: it repeats `c` along up to this many

  /// Whether it is a warpgroup's. That reads `a` and `b` from swizzled shared memory, runs while
  /// its threads go on, and is on the chips of its own compute capability alone.
  bool is_warpgroups() const { return lanes == kWarpgroup; }
};

/// The extents of a tile are rounded up to a multiple of this, or of its instruction's if larger.
constexpr int64_t kMatrixTile = 16;
/// The most sums in a warpgroup's tile: three quarters of its registers.
constexpr int64_t kMostWarpgroupSums = 192 * kWarpgroup;

/// The unit of so many `lanes` that multiplies `input` and sums in `accumulator`, or null.
const MatrixUnit* find_matrix_unit(DType input, DType accumulator, int64_t lanes = kWarp);

/// How many values the digits can spell.
int extent_of(const Digits& digits);
/// How many elements of a fragment each lane holds.
int elements_of(const Fragment& fragment);

/// The row or column of a lane's element, as a number or as an expression.
template <class T>
T coordinate(const Digits& digits, const T& lane, const T& element) {
  T number = 0;
  for (const auto& [of_lane, stride, extent] : digits) {
    number = number * extent + (of_lane ? lane : element) / stride % extent;
  }
  return number;
}

}  // namespace tenter::target
