// The variables that reductions bind.
#pragma once

#include "ir/reduction.h"

namespace tenter::ir {

/// A combiner with parameters of these types, and nothing else yet. The parameters are the same
/// variables every time, so that equal reductions are one node.
Combiner blank_combiner(const std::vector<DType>& dtypes);

/// The variables that a combiner uses besides its parameters, in order of first use.
std::vector<Var> outside_variables(const Combiner& combiner);

/// `reduction` with `values` in place of its free variables, and `axes` in place of its axes.
Reduction rebind(Reduction reduction, const ExprMap<Expr>& values, const std::vector<Axis>& axes);

}  // namespace tenter::ir
