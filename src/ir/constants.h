// A function with constants, as plain functions that have none.
#pragma once

#include "ir/stmt.h"

namespace tenter::ir {

/// The constants that the body reads: the given ones that are held, and then the computed ones.
std::vector<Buffer> held_buffers(const Function& function);
/// What each call runs. Its parameters are those of `function`, and then its `held_buffers`.
Function call_of(const Function& function);
/// What runs once. Its parameters are the given constants, and then the computed ones.
Function setup_of(const Function& function);
/// Both in one. Its parameters are those of `function`, and then the given constants.
Function setup_and_call_of(const Function& function);

/// `function`, holding no constant's elements. It can be printed and compiled, but not set up.
Function without_elements(const Function& function);

}  // namespace tenter::ir
