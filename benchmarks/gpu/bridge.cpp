// The workloads as C functions, through which beside_torch.py runs them on PyTorch's tensors.
#include <nlohmann/json.hpp>

#include "workloads.h"

using benchmark::workloads;

extern "C" {

/// Each workload's name, and the types and shapes of its arguments, as JSON.
const char* describe_workloads() {
  static const std::string text = [] {
    nlohmann::json all;
    for (const benchmark::Workload& workload : workloads()) {
      nlohmann::json arguments;
      const auto add = [&](const tenter::Tensor& tensor) {
        arguments.push_back(
            {{"dtype", tensor.dtype().name()}, {"shape", benchmark::extents(tensor)}});
      };
      for (const tenter::Tensor& tensor : workload.inputs) add(tensor);
      add(workload.output);
      all.push_back({{"name", workload.name},
                     {"arguments", arguments},
                     {"needs_hopper", workload.needs_hopper}});
    }
    return all.dump();
  }();
  return text.c_str();
}

/// Launches a workload on device memory. Prints the cause and returns false if it cannot.
bool run_workload(size_t index, void** addresses) try {
  static std::map<size_t, tenter::Kernel> kernels;
  const benchmark::Workload& workload = workloads().at(index);
  if (!kernels.contains(index)) kernels.emplace(index, build_for_gpu(workload));
  std::vector<tenter::Array> arrays;
  const auto add = [&](const tenter::Tensor& tensor) {
    arrays.push_back(tenter::Array::view({.data = addresses[arrays.size()],
                                          .shape = benchmark::extents(tensor),
                                          .dtype = tensor.dtype(),
                                          .device = tenter::Device::Cuda}));
  };
  for (const tenter::Tensor& tensor : workload.inputs) add(tensor);
  add(workload.output);
  kernels.at(index).call(arrays);
  return true;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return false;
}
}
