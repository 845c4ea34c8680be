// Runs a profiling build.
#include "tenter/profile.h"

#include <algorithm>
#include <chrono>

#include "codegen/llvm/backend.h"
#include "driver/kernel_node.h"
#include "ir/constants.h"
#include "lower/passes.h"
#include "runtime/cpu_services.h"
#include "support/deep_stack.h"
#include "support/errors.h"

namespace tenter {

std::vector<StageTime> profile(const Function& function, const std::vector<Array>& arguments,
                               int calls, const Target& target) {
  if (calls < 1) refuse<ArgumentError>("profile needs at least 1 call, but was given {}.", calls);
  if (target->is_gpu()) {
    refuse<DeviceError>("profile is for CPU kernels. Time a CUDA kernel with cuda::time.");
  }
  const Function finished = support::on_deep_stack(
      [&] { return lowering::finish(ir::call_of(function), target::machine_of(target)); });
  const codegen::CpuObject object =
      compile_object(finished, target::machine_of(target), codegen::Profiling::On);
  const Kernel kernel = support::on_deep_stack([&] {
    return driver::make_kernel(
        function, [&] { return load_for_cpu(object, target::machine_of(target), nullptr); });
  });

  kernel.call(arguments);
  const auto start = std::chrono::steady_clock::now();
  for (int call = 0; call < calls; ++call) kernel.call(arguments);
  const std::chrono::duration<double> all_calls = std::chrono::steady_clock::now() - start;
  // Sampling takes time from the kernel, so it has calls of its own.
  const std::vector<double> shares =
      runtime::sample_stages(object.stages.size(), [&] { kernel.call(arguments); });

  std::vector<StageTime> times;
  for (size_t i = 0; i < object.stages.size(); ++i) {
    times.push_back({object.stages[i], shares[i] * all_calls.count() / calls});
  }
  std::ranges::sort(times, {}, [](const StageTime& t) { return std::pair(-t.seconds, t.stage); });
  return times;
}

}  // namespace tenter
