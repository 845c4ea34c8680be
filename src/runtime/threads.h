// Running parallel loops.
#pragma once

#include "runtime/cpu_context.h"
#include "tenter/threads.h"

namespace tenter::runtime {

/// A CpuContext's `parallel_for`. `num_threads` must have been called without an error.
void parallel_for(CpuContext* context, CpuTask task, const void* closure, int64_t extent) noexcept;

}  // namespace tenter::runtime
