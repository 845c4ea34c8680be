// The rules that all loop IR obeys, whoever made it.
#pragma once

#include "ir/stmt.h"

namespace tenter::ir {

/// Throws DefinitionError unless types agree, variables and buffers are used only in scope,
/// accesses have the right number of indices, and each kind of loop holds only what it may.
void verify(const Function& function);

}  // namespace tenter::ir
