// Running parallel loops.
#pragma once

#include <string_view>

#include "runtime/cpu_context.h"
#include "tenter/threads.h"

namespace tenter::runtime {

/// The number in a value of TENTER_NUM_THREADS. Refuses anything else.
int parse_thread_count(std::string_view text);

/// A CpuContext's `parallel_for`. `num_threads` must have been called without an error.
void parallel_for(CpuContext* context, CpuTask task, const void* closure, int64_t extent) noexcept;

}  // namespace tenter::runtime
