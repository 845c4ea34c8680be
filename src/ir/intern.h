// The table that makes equal expressions one node.
#pragma once

#include "ir/node.h"

namespace tenter::ir {

/// The one node with exactly these parts. Unlike `make`, it folds nothing.
Expr intern(Op op, DType dtype, std::vector<Expr> args, Payload payload);

}  // namespace tenter::ir
