// Runs a profiling build.
#include "tenter/profile.h"

#include <algorithm>

#include "codegen/llvm/backend.h"
#include "driver/kernel_node.h"
#include "ir/deep_stack.h"
#include "ir/errors.h"
#include "ir/machine.h"
#include "lower/passes.h"

namespace tenter {

std::vector<StageTime> profile(const Function& function, const std::vector<Array>& arguments,
                               int calls, const Target& target) {
  if (calls < 1) refuse<ArgumentError>("profile needs at least 1 call, but was given {}.", calls);
  if (target->is_gpu()) {
    refuse<DeviceError>("profile is for CPU kernels. Time a CUDA kernel with cuda::time.");
  }
  const Function finished =
      ir::on_deep_stack([&] { return lowering::finish(function, ir::machine_of(target)); });
  const codegen::CpuObject object =
      compile_object(finished, ir::machine_of(target), codegen::Profiling::On);
  runtime::StageClock clock{std::vector<std::atomic<int64_t>>(object.stages.size())};
  const Kernel kernel = ir::on_deep_stack([&] {
    return driver::make_kernel(function,
                               load_for_cpu(object, ir::machine_of(target), nullptr, &clock));
  });

  kernel.call(arguments);
  std::fill(clock.nanoseconds.begin(), clock.nanoseconds.end(), 0);
  for (int call = 0; call < calls; ++call) kernel.call(arguments);

  std::vector<StageTime> times;
  for (size_t i = 0; i < object.stages.size(); ++i) {
    times.push_back({object.stages[i], static_cast<double>(clock.nanoseconds[i]) * 1e-9 / calls});
  }
  std::ranges::sort(times, std::greater(), &StageTime::seconds);
  return times;
}

}  // namespace tenter
