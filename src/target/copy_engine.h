// The tensor copy engine of sm_90, and the layouts that it shares with a warpgroup's matrix unit.
#pragma once

#include "target/gpu.h"

namespace tenter::target {

constexpr int kFirstWithCopyEngine = 90;  ///< a compute capability
constexpr size_t kMostBoxDimensions = 5;  ///< of an array that it copies from
constexpr int64_t kLongestBoxSide = 256;  ///< in elements
constexpr int64_t kBoxAlignment = 16;     ///< of an array, its strides and a box's rows, in bytes
constexpr int64_t kTensorMapBytes = 128;  ///< of the description of one array
constexpr int64_t kLongestBoxStride = (int64_t{1} << 40) - 1;  ///< in bytes
/// Coordinates have 32 bits. A box that starts here, or as far below 0, is outside every array.
constexpr int64_t kFarthestBox = (int64_t{1} << 31) - kLongestBoxSide;

constexpr int64_t kNarrowestSwizzle = 32, kWidestSwizzle = 128;  ///< in bytes
constexpr int64_t kSwizzleRows = 8;                              ///< after which a swizzle repeats
constexpr int64_t kSwizzleAlignment = kSwizzleRows * kWidestSwizzle;

/// A matrix cut into panels of `bytes` across, which lie one after another. In each row of a panel
/// the 16-byte chunks are permuted, so that 8 rows of one column lie in different banks.
struct Swizzle {
  int64_t bytes;
  int64_t element_bytes;
  int64_t rows;  ///< a multiple of kSwizzleRows

  /// The columns of a panel.
  int64_t span() const { return bytes / element_bytes; }
  /// The elements of a panel.
  int64_t panel() const { return rows * span(); }

  /// Where an element lies, as a number or as an expression.
  template <class T>
  T offset(const T& row, const T& column) const {
    const int64_t chunk = kWidestAccess / element_bytes;
    const T key = row / (kWidestSwizzle / bytes) % (bytes / kWidestAccess);
    return column / span() * panel() + row * span() + (column % span() / chunk ^ key) * chunk +
           column % chunk;
  }
};

}  // namespace tenter::target
