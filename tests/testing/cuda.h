// Where tests run CUDA kernels: on the emulator, or on the GPU with ON_GPU=1.
#pragma once

#include <cstdlib>
#include <cstring>
#include <vector>

#include "tenter/cuda.h"
#include "tenter/kernel.h"

namespace tenter::testing {

/// Whether the tests were asked to use the GPU.
inline bool on_gpu() {
  const char* value = std::getenv("ON_GPU");
  return value != nullptr && *value != '\0' && *value != '0';
}

/// The target for a test of CUDA code.
inline Target cuda_target() { return on_gpu() ? Target::cuda() : Target::cuda_emulator(); }

/// Calls a kernel built for `cuda_target()` on dense CPU arrays, which get its results.
inline void run_cuda(const Kernel& kernel, const std::vector<Array>& arrays) {
  if (!on_gpu()) return kernel.call(arrays);
  std::vector<Array> moved;
  moved.reserve(arrays.size());
  for (const Array& array : arrays) moved.push_back(array.to(Device::Cuda));
  kernel.call(moved);
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].is_read_only() || arrays[i].size() == 0) continue;
    const Array result = moved[i].to(Device::Cpu);
    std::memcpy(arrays[i].data(), result.data(), result.size() * result.dtype().bytes());
  }
}

}  // namespace tenter::testing
