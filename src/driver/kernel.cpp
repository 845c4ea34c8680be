// Calls a kernel: checks the arguments, then hands their addresses to the back end's code.
#include <boost/container/small_vector.hpp>

#include "driver/kernel_node.h"
#include "runtime/array_node.h"

namespace tenter {
namespace {

// On the stack for any usual number of arguments.
template <class T>
using PerCall = boost::container::small_vector<T, 32>;

}  // namespace

Kernel driver::make_kernel(const Function& function,
                           std::shared_ptr<const runtime::Executable> executable) {
  Signature signature(function, executable->device());
  return Kernel(std::make_shared<const KernelNode>(
      KernelNode{function, std::move(signature), std::move(executable)}));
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
      data[at] = (**array)->data;
      devices[at] = (**array)->device;
    } else {
      numbers[at] = node_->signature.to_element(at, arguments[at]);
      data[at] = &numbers[at];
    }
  }
  node_->executable->run({.data = {data.data(), count},
                          .devices = {devices.data(), count},
                          .sizes = {sizes.data(), sizes.size()}});
}

void Kernel::call(const std::vector<Array>& arrays) const {
  PerCall<Argument> arguments;
  for (const Array& array : arrays) arguments.emplace_back(&array);
  run({arguments.data(), arguments.size()});
}

std::string Kernel::source(Code code) const {
  return code == Code::LoopIr ? to_string(node_->function) : node_->executable->source(code);
}

}  // namespace tenter
