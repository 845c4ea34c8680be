// The GPU workloads.
#pragma once

#include "tenter/tenter.h"

namespace benchmark {

/// A definition, and its schedule.
struct Workload {
  std::string name;
  std::vector<tenter::Tensor> inputs;
  tenter::Tensor output;
  double flops = 0;                                              ///< 0 for one that memory bounds
  tenter::Schedule (*by_hand)(const tenter::Tensor&) = nullptr;  ///< else `auto_schedule`'s
  bool needs_hopper = false;

  /// Whether the present GPU has what it needs.
  bool runs_here() const { return !needs_hopper || tenter::Target::cuda().name() == "sm_90"; }
};

/// A schedule for the product `c` of two large square matrices.
tenter::Schedule matmul_by_hand(const tenter::Tensor& c);

/// The same with the steps for Hopper, where `out` is the product or a map of it.
tenter::Schedule matmul_on_warpgroups(const tenter::Tensor& out);

/// Every workload.
const std::vector<Workload>& workloads();

/// The kernel of `workload` for a GPU. It takes the inputs, then the output.
tenter::Kernel build_for_gpu(const Workload& workload,
                             const tenter::Target& target = tenter::Target::cuda());

/// The extents of a tensor of constant shape.
std::vector<int64_t> extents(const tenter::Tensor& tensor);

}  // namespace benchmark
