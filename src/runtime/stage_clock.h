// The time that a profiling build spends in each stage.
#pragma once

#include <atomic>
#include <vector>

#include "runtime/cpu_context.h"

namespace tenter::runtime {

/// Totals over all threads. A stage is not charged for the stages inside it.
struct StageClock {
  std::vector<std::atomic<int64_t>> nanoseconds;  ///< by the stage's number

  /// A CpuContext's `enter_stage`.
  static int32_t enter(CpuContext* context, int32_t stage) noexcept;
};

}  // namespace tenter::runtime
