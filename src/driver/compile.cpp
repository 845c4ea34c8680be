// Puts the passes and a back end together.
#include "codegen/llvm/backend.h"
#include "driver/cuda_backend.h"
#include "driver/kernel_node.h"
#include "ir/deep_stack.h"
#include "lower/passes.h"
#include "tenter/schedule.h"

namespace tenter {

Kernel compile(const Function& function, const Target& target) {
  return ir::on_deep_stack([&] {
    const Function finished = lowering::finish(function, *target);
    if (target->is_gpu())
      return driver::make_kernel(function, driver::compile_cuda(finished, *target));
    return driver::make_kernel(function, codegen::compile_for_cpu(finished, *target));
  });
}

Kernel build(const Schedule& schedule, const std::vector<Tensor>& arguments, const Target& target) {
  return compile(lower(schedule, arguments), target);
}

}  // namespace tenter
