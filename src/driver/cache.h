// The disk cache of CPU kernels.
#pragma once

#include <functional>

#include "codegen/llvm/backend.h"

namespace tenter::driver {

/// The object for the unfinished `function`: from the cache if that is on and has a sound copy, and
/// otherwise from `compile`.
codegen::CpuObject cached_object(const Function& function, const ir::Machine& machine,
                                 const std::function<codegen::CpuObject()>& compile);

}  // namespace tenter::driver
