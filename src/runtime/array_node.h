// What stands behind an Array.
#pragma once

#include <string>

#include "tenter/array.h"

namespace tenter {

/// A view whose strides are filled in, with what each call would otherwise work out again.
struct Array::Node : ArrayView {
  int64_t size;  ///< elements
  bool is_dense;
  int64_t before;  ///< elements from its lowest address to `data`; 0 unless a stride is negative
  int64_t span;    ///< elements from its lowest address to just past its highest

  /// Its memory and layout, from which to make another view.
  const ArrayView& view() const { return *this; }
  /// The bytes of a dense array.
  size_t bytes() const { return static_cast<size_t>(size) * dtype.bytes(); }
  /// The lowest address of any element.
  char* lowest() const { return static_cast<char*>(data) - before * dtype.bytes(); }
  /// Whether each element starts at a multiple of its size.
  bool is_aligned() const {
    return size == 0 || (reinterpret_cast<uintptr_t>(data) & (dtype.bytes() - 1)) == 0;
  }
};

namespace runtime {

/// The number of elements of `shape`. Throws ArgumentError for a shape past the limits.
int64_t count_elements(const std::vector<int64_t>& shape);

/// The type and shape as printed IR has them: "f32[3, 4]".
std::string describe(DType dtype, const std::vector<int64_t>& shape);

}  // namespace runtime
}  // namespace tenter
