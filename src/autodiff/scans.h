// The gradient of a scan.
//
// Once a scan's results are known, its steps no longer wait for each other. So the step is written
// again with a first dimension for `t`, and differentiated as any other tensors are: a weight's
// gradient is one large product. Only the states' own gradients are a recurrence, which is a scan
// the other way.
#pragma once

#include "autodiff/contribution.h"

namespace tenter::autodiff {

/// The gradients for `inputs` of several `outputs`, each under its own of `heads`.
using Differentiate = std::function<std::vector<Tensor>(const std::vector<Tensor>& outputs,
                                                        const std::vector<Tensor>& heads,
                                                        const std::vector<Tensor>& inputs)>;

/// What a scan passes back.
struct ThroughScan {
  std::vector<Tensor> stacked;              ///< the step's tensors for all steps, producers first
  std::vector<Contribution> contributions;  ///< to the stacked next states, and the initial ones
};

/// Goes back through `scan`, given a gradient for each result that has one.
ThroughScan through_scan(const Tensor& scan, const std::vector<std::optional<Tensor>>& gradients,
                         const Differentiate& differentiate);

}  // namespace tenter::autodiff
