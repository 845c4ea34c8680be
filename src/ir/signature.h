// How a call finds a function's sizes from the shapes of its arguments.
#pragma once

#include "ir/stmt.h"

namespace tenter::ir {

/// Says that the extent or the stride of one dimension of a parameter is `scale * size + offset`.
struct SizeEquation {
  size_t size;  ///< its place in the function's `sizes`
  size_t parameter, dimension;
  int64_t scale;  ///< never 0
  Expr offset;    ///< uses only the sizes of earlier equations
  bool is_stride = false;
};

/// One equation for each size, in the order to solve them. A size with none is a DefinitionError.
std::vector<SizeEquation> solve_sizes(const FunctionNode& function);

}  // namespace tenter::ir
