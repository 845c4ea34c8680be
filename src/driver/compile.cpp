// Puts the passes and a back end together.
#include "driver/compile.h"

#include "driver/kernel_node.h"
#include "ir/constants.h"
#include "lower/nest.h"
#include "lower/passes.h"
#include "support/deep_stack.h"

namespace tenter {
namespace {

Kernel translate(const Function& function, const Target& target) {
  const target::Machine& machine = target::machine_of(target);
  const Function call = ir::call_of(function);
  return driver::make_kernel(function, [&] {
    return machine.is_gpu() ? driver::compile_cuda(lowering::finish(call, machine), machine)
                            : driver::compile_cpu(call, machine);
  });
}

}  // namespace

Function lower(const Schedule& schedule, const std::vector<Tensor>& arguments,
               const std::string& name) {
  return support::on_deep_stack([&] {
    Function function = lowering::lower_state(*schedule.operator->(), arguments, name);
    driver::dump_schedule(schedule, function);
    return function;
  });
}

Kernel compile(const Function& function, const Target& target) {
  return support::on_deep_stack([&] {
    driver::dump_passes(function, target);
    Kernel kernel = translate(function, target);
    driver::dump_code(kernel, target);
    return kernel;
  });
}

Kernel build(const Schedule& schedule, const std::vector<Tensor>& arguments, const Target& target) {
  return compile(lower(schedule, arguments), target);
}

}  // namespace tenter
