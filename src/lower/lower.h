// From a schedule to readable, target-free loop IR.
#pragma once

#include "schedule/state.h"

namespace tenter::lowering {

/// The work of the public `lower`. It recurses, so it needs a deep stack.
Function lower_state(const scheduling::State& schedule, const std::vector<Tensor>& arguments,
                     const std::string& name);

}  // namespace tenter::lowering
