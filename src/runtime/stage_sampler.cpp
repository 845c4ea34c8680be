// Which stages a profiling build spends its time in.
#include <algorithm>
#include <chrono>
#include <memory>
#include <thread>

#include "runtime/cpu_context.h"
#include "runtime/cpu_services.h"

namespace tenter::runtime {
namespace {

// With this many, a share's standard error is at most about 1% of the whole.
constexpr int64_t kEnoughSamples = 2000;
constexpr auto kBetweenSamples = std::chrono::microseconds(50);
constexpr auto kLongestSampling = std::chrono::seconds(1);

thread_local std::atomic<int32_t> own_stage = kNoStage;
// While `clock_stages` runs.
thread_local std::vector<double>* clocked_seconds = nullptr;
thread_local std::chrono::steady_clock::time_point last_mark;

}  // namespace

std::atomic<int32_t>* stage_slot() noexcept {
  if (clocked_seconds != nullptr) {
    const auto now = std::chrono::steady_clock::now();
    if (const auto stage = static_cast<size_t>(own_stage.load()); stage < clocked_seconds->size())
      (*clocked_seconds)[stage] += std::chrono::duration<double>(now - last_mark).count();
    last_mark = now;
  }
  return &own_stage;
}

std::vector<double> clock_stages(size_t stages, const std::function<void()>& call) {
  std::vector<double> seconds(stages);
  const auto stop = [](std::vector<double>*) { clocked_seconds = nullptr; };
  const std::unique_ptr<std::vector<double>, decltype(stop)> running(&seconds, stop);
  own_stage = kNoStage;
  clocked_seconds = &seconds;
  call();
  stage_slot();
  return seconds;
}

std::vector<double> sample_stages(size_t stages, const std::function<void()>& call) {
  std::vector<double> shares(stages);
  std::atomic<int64_t> samples = 0;
  {
    const std::jthread sampler([&, slot = stage_slot()](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        std::this_thread::sleep_for(kBetweenSamples);
        // A waiting thread may help with the loops of another profile, whose numbers differ.
        if (const auto stage = static_cast<size_t>(slot->load()); stage < stages) {
          ++shares[stage];
          ++samples;
        }
      }
    });
    const auto end = std::chrono::steady_clock::now() + kLongestSampling;
    while (samples < kEnoughSamples && std::chrono::steady_clock::now() < end) call();
  }
  for (double& share : shares) share /= static_cast<double>(std::max<int64_t>(samples, 1));
  return shares;
}

}  // namespace tenter::runtime
