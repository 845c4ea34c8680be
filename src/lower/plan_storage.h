// The part of the pass `plan_storage` that a graph's caller needs.
#pragma once

#include "ir/stmt.h"

namespace tenter::lowering {

/// `allocate`, which is at the root of `function`, with all of its buffers in a CPU's arena.
ir::Stmt in_arena(ir::Allocate allocate, const Function& function);

}  // namespace tenter::lowering
