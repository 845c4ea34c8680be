// Counting the points of a loop nest.
#pragma once

#include "ir/node.h"

namespace tenter::inspect {

/// Loops from 0, outermost first, and the conditions inside them. No other variable is free.
struct Space {
  std::vector<Var> variables = {};
  Tuple extents = {};
  Tuple conditions = {};
};

/// How many times the innermost body runs. Exact unless long loops are tied by an extent or a
/// condition; those are sampled. A condition on data holds, and an extent from data is 1.
double count_points(const Space& space);

}  // namespace tenter::inspect
