// The benchmark's jobs as tensor expressions.
#pragma once

#include <tenter/tenter.h>

#include "job.h"

namespace benchmark {

/// What to compile for a job.
struct Definition {
  std::vector<tenter::Tensor> inputs, outputs;     ///< those in place come last
  std::function<tenter::Schedule()> by_hand = {};  ///< where there is a schedule written by hand

  /// The inputs and then the outputs.
  std::vector<tenter::Tensor> arguments() const;
};

/// The job's definition. With the variant "backward", it is the gradients for
/// all inputs but the last, which is their head. The variant "symbolic" leaves every size open.
Definition define(const Job& job);

}  // namespace benchmark
