// What fills a CpuContext in this process: threads, workspace, and the slot that a profile samples.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "runtime/cpu_context.h"
#include "tenter/threads.h"

namespace tenter::runtime {

/// The number of cores in the affinity mask, capped by the cgroup's CPU quota.
int usable_cores();
/// The number in a value of TENTER_NUM_THREADS. Refuses anything else.
int parse_thread_count(std::string_view text);

/// A CpuContext's `parallel_for`. `num_threads` must have been called without an error.
void parallel_for(CpuContext* context, CpuTask task, const void* closure, int64_t extent) noexcept;

/// At least `bytes` of unwritten memory, aligned to 64; null if there is not enough. Each thread
/// keeps its own from one call to the next.
void* acquire_workspace(int64_t bytes) noexcept;
/// Gives back what this thread acquired last.
void release_workspace(void* memory) noexcept;
/// Frees the very large blocks, which all threads share between calls. Call it when a kernel dies.
void free_spare_workspaces() noexcept;

/// A CpuContext's `stage_slot`.
std::atomic<int32_t>* stage_slot() noexcept;

/// Repeats `call`, which runs a profiling build, while another thread samples this one's slot.
/// Returns the share of the time that each of the `stages` had.
std::vector<double> sample_stages(size_t stages, const std::function<void()>& call);
/// Makes one `call`, and returns the seconds of each of the `stages`. The code must call
/// `stage_slot`, which reads the clock, each time that it enters a stage.
std::vector<double> clock_stages(size_t stages, const std::function<void()>& call);

}  // namespace tenter::runtime
