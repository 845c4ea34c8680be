// Decides when an output is streamed: written by non-temporal stores, which bypass the caches.
#pragma once

#include "ir/stmt.h"

namespace tenter::codegen {

/// The condition on sizes under which `body` streams its stores to `buffer`. A cache line that gets
/// both streamed and plain stores goes to memory and back each time, so every store must be a whole
/// vector: then a call streams them all, or none.
Expr is_worth_streaming(const ir::Buffer& buffer, const ir::Stmt& body);

}  // namespace tenter::codegen
