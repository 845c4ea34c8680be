// The text at the start of a .npy file: a Python dictionary that describes the array.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tenter/dtype.h"

namespace tenter::runtime {

/// What the dictionary says.
struct NpyHeader {
  DType dtype;
  std::vector<int64_t> shape;
  bool is_swapped;  ///< the bytes of an element are not in this machine's order
  bool is_fortran;  ///< the first index varies fastest
};

/// Reads the dictionary. Throws ArgumentError if it is damaged or names a type that Tenter lacks.
NpyHeader parse_npy_header(std::string_view text);

/// The dictionary of a dense array, as NumPy writes it.
std::string format_npy_header(DType dtype, const std::vector<int64_t>& shape);

}  // namespace tenter::runtime
