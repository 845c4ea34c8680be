// The GPU workloads.
#pragma once

#include "tenter/tenter.h"

namespace benchmark {

/// A definition, whose schedule is `auto_schedule`'s.
struct Workload {
  std::string name;
  std::vector<tenter::Tensor> inputs;
  tenter::Tensor output;
  double flops = 0;  ///< 0 for one that memory bounds
};

/// Every workload.
const std::vector<Workload>& workloads();

/// The kernel of `workload` for this machine's GPU. It takes the inputs, then the output.
tenter::Kernel build_for_gpu(const Workload& workload);

/// The extents of a tensor of constant shape.
std::vector<int64_t> extents(const tenter::Tensor& tensor);

}  // namespace benchmark
