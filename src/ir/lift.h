// Gives each reduction inside an expression a tensor of its own.
#pragma once

#include "ir/operation.h"

namespace tenter::ir {

/// An operation after lifting, and the tensors that it now reads instead.
struct Lifted {
  Operation operation;
  std::vector<Tensor> reductions;  ///< the first result of each, producers first; already lifted
};

/// In the result, a compute's values are either free of reductions or `is_one_reduction`.
/// A new tensor has a dimension for each enclosing axis that its reduction uses, and a result for
/// each component. Where its reads need them, the enclosing conditions are copied into its `where`.
///
/// One kind stays in place: a reduction that uses an enclosing axis whose bounds come from data,
/// since no shape could hold it. It too is safe to evaluate outside the enclosing conditions.
Lifted lift_reductions(const Operation& operation);

/// Whether `values` are distinct components of one reduction.
bool is_one_reduction(const Tuple& values);

}  // namespace tenter::ir
