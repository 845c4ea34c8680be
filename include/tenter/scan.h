// Scan: tensors defined step by step, each step from the one before, as a recurrent network is.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "tenter/tensor.h"

#pragma GCC visibility push(default)
namespace tenter {

/// How a scan runs, and how its results are laid out.
struct ScanOptions {
  std::string name = "scan";  ///< of the results
  size_t position = 0;        ///< where the dimension of the steps stands in each result
  bool reverse = false;       ///< whether `t` runs from `steps - 1` down to 0
};

/// Defines the next states from `t` and the previous states, by any tensors. It is called once,
/// with symbols. Each next state has the shape and the type of its initial one.
using ScanStep = std::function<std::vector<Tensor>(Var t, const std::vector<Tensor>& previous)>;

/// One result for each state: at index `t` along `position`, the state after step `t`. `steps` may
/// be symbolic, or 0. A tensor that uses `t` or `previous` can be read only within the step.
/// As a template, it yields to a program's own function of this name.
template <class = void>
std::vector<Tensor> scan(const Expr& steps, const std::vector<Tensor>& initial,
                         const ScanStep& step, const ScanOptions& options = {});

}  // namespace tenter
#pragma GCC visibility pop
