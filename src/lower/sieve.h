// Reductions that seldom change once they are under way, as an argmax does.
#pragma once

#include "ir/node.h"

namespace tenter::lowering {

/// For a tuple that is kept whole or replaced whole: the negation of the first reason to keep it.
/// That holds so seldom that a branch on it beats the rest of the update. For any other, true.
Expr may_change(const Tuple& before, const Tuple& after);

/// The iterations that one test of a Sieve loop covers, in vectors.
constexpr int64_t kVectorsOfASieve = 4;

}  // namespace tenter::lowering
