// Gives each output in place the array of its input, and lets updates write into their bases.
//
// Every value is first planned with a buffer of its own. A tensor may then take over the buffer of
// an older one if every other reader of that can run first, and if its own nest reads each old
// element only to compute the new one in its place. A value that cannot is copied at the end.
#pragma once

#include "lower/nest.h"

namespace tenter::lowering {

/// `plan_nests`, for a kernel that also has these outputs in place. The buffers of their inputs
/// are among `arguments`.
Plan plan_in_place(const scheduling::State& schedule,
                   std::unordered_map<Tensor, ir::Buffer> arguments,
                   const std::vector<Tensor>& outputs);

}  // namespace tenter::lowering
