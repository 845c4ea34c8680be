// The time that a profiling build spends in each stage.
#include "runtime/stage_clock.h"

#include <chrono>
#include <utility>

namespace tenter::runtime {

int32_t StageClock::enter(CpuContext* context, int32_t stage) noexcept {
  thread_local int32_t current = kNoStage;
  thread_local std::chrono::steady_clock::time_point since;
  const auto now = std::chrono::steady_clock::now();
  const std::chrono::nanoseconds spent = now - std::exchange(since, now);
  if (current != kNoStage) context->clock->nanoseconds[current] += spent.count();
  return std::exchange(current, stage);
}

}  // namespace tenter::runtime
