// Calls a kernel: checks the arguments, then hands their addresses to the back end's code.
#include <boost/container/small_vector.hpp>
#include <future>

#include "driver/kernel_node.h"
#include "ir/constants.h"
#include "runtime/array_node.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "support/exported.h"

namespace tenter {
namespace {

// On the stack for any usual number of arguments.
template <class T>
using PerCall = boost::container::small_vector<T, 32>;

// Whether `results_of` makes its array.
bool is_result(const ir::Parameter& parameter) {
  return parameter.is_output && !parameter.buffer->is_in_place;
}

// A function with no body, whose signature is that of `results_of`.
Function with_inputs_alone(const Function& function) {
  ir::FunctionNode inputs{function->name, function->parameters, function->sizes,
                          function->requirements, ir::nothing()};
  std::erase_if(inputs.parameters, is_result);
  try {
    ir::solve_sizes(inputs);
  } catch (const DefinitionError&) {
    refuse<ArgumentError>(
        "results_of: the inputs of {} do not give all of its sizes. Make the outputs' arrays, and "
        "call the kernel with them.",
        function->name);
  }
  return ir::make_function(std::move(inputs));
}

}  // namespace

Kernel driver::make_kernel(
    const Function& function,
    const std::function<std::shared_ptr<const runtime::Executable>()>& compile) {
  // The setup runs beside the compiler, on a thread whose workspace is freed when it ends.
  std::future<std::vector<Array>> held;
  if (!function->constants.empty()) {
    held = std::async(std::launch::async | std::launch::deferred,
                      [&] { return support::on_deep_stack([&] { return run_setup(function); }); });
  }
  std::shared_ptr<const runtime::Executable> executable = compile();
  const Function bare = ir::without_elements(function);
  Signature signature(bare, executable->device());
  auto constants = held.valid() ? std::make_unique<HeldArrays>(held.get()) : nullptr;
  return Kernel(std::make_shared<const KernelNode>(
      KernelNode{bare, std::move(signature), std::move(executable), std::move(constants)}));
}

void Kernel::run(std::span<const Argument> arguments) const {
  PerCall<int64_t> sizes(node_->function->sizes.size());
  node_->signature.check(arguments, {sizes.data(), sizes.size()});

  const size_t count = arguments.size();
  PerCall<void*> data(count);
  PerCall<Device> devices(count, Device::Cpu);
  PerCall<uint64_t> numbers(count);
  for (size_t at = 0; at < count; ++at) {
    if (const auto* array = std::get_if<const Array*>(&arguments[at])) {
      data[at] = (**array)->lowest();
      devices[at] = (**array)->device;
    } else {
      numbers[at] = node_->signature.to_element(at, arguments[at]);
      data[at] = &numbers[at];
    }
  }
  if (node_->constants) {
    for (const Array& array : node_->constants->on(node_->executable->device())) {
      data.push_back(array->data);
      devices.push_back(array->device);
    }
  }
  node_->executable->run({.data = {data.data(), data.size()},
                          .devices = {devices.data(), devices.size()},
                          .sizes = {sizes.data(), sizes.size()}});
}

void Kernel::call(const std::vector<Array>& arrays) const {
  PerCall<Argument> arguments;
  for (const Array& array : arrays) arguments.emplace_back(&array);
  run({arguments.data(), arguments.size()});
}

template <class>
std::vector<Array> results_of(const Kernel& kernel, const std::vector<Array>& inputs) {
  const Function& function = kernel->function;
  const Device device = kernel->executable->device();
  PerCall<driver::Argument> given;
  for (const Array& input : inputs) given.emplace_back(&input);
  std::vector<int64_t> sizes(function->sizes.size());
  support::on_deep_stack([&] {
    return driver::Signature(with_inputs_alone(function), device);
  }).check({given.data(), given.size()}, sizes);

  std::vector<Array> arguments, results;
  auto input = inputs.begin();
  for (const ir::Parameter& parameter : function->parameters) {
    if (!is_result(parameter)) {
      arguments.push_back(*input++);
      continue;
    }
    std::vector<int64_t> shape;
    for (const Expr& extent : parameter.buffer->shape)
      shape.push_back(runtime::SizeFormula(extent, function->sizes)(sizes));
    arguments.push_back(results.emplace_back(shape, parameter.buffer->dtype, device));
  }
  kernel.call(arguments);
  return results;
}
template TENTER_EXPORTED std::vector<Array> results_of<>(const Kernel&, const std::vector<Array>&);

std::string Kernel::source(Code code) const {
  return code == Code::LoopIr ? to_string(node_->function) : node_->executable->source(code);
}

}  // namespace tenter
