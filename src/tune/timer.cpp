// Times a kernel. Other work on the machine only ever adds time, so the least is the estimate.
#include "driver/kernel_node.h"
#include "tenter/cuda.h"
#include "tenter/tune.h"

namespace tenter {
namespace {

constexpr double kShortestBatch = 2e-4;  // seconds; far above the cost of reading either clock

double wall_seconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

double time_kernel(const Kernel& kernel, const std::vector<Array>& arrays,
                   std::chrono::duration<double> budget) {
  const auto clock = kernel->executable->device() == Device::Cuda ? cuda::time : wall_seconds;
  int64_t calls = 1;
  const auto batch = [&] {
    for (int64_t call = 0; call < calls; ++call) kernel.call(arrays);
  };
  const auto end = std::chrono::steady_clock::now() + budget;
  double best = clock(batch);  // cold, so it stands only if the warm calls are disturbed
  for (bool is_long = false; !is_long || std::chrono::steady_clock::now() < end;) {
    const double seconds = clock(batch);
    is_long = seconds >= kShortestBatch || calls >= 1 << 16;
    if (is_long) {
      best = std::min(best, seconds / static_cast<double>(calls));
    } else {
      calls *= 2;
    }
  }
  return best;
}

}  // namespace tenter
