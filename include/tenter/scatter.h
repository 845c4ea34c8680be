// Scatter: a tensor defined by where each value goes, as a histogram is.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tenter/reduce.h"
#include "tenter/tensor.h"

#pragma GCC visibility push(default)
namespace tenter {

/// How a scatter's values meet.
struct ScatterOptions {
  std::string name = "scatter";  ///< of the result
  /// Only the points at which this holds take part. It guards the indices and the value.
  std::optional<Expr> where = {};
  /// A reducer of one component. The default is the sum.
  std::optional<Reducer> combine = {};
  /// What each element starts as, given its indices. The default is the identity of `combine`.
  std::optional<Body<Expr>> init = {};
};

/// The tensor made by combining `value` into the element at `indices`, at each point of `domain`.
Tensor scatter(Shape shape, const Axes& domain, const std::vector<Expr>& indices, const Expr& value,
               const ScatterOptions& options = {});

}  // namespace tenter
#pragma GCC visibility pop
