// The data that candidates run on, and the answer that they must give.
#pragma once

#include "tune/problem.h"

namespace tenter::tuning {

/// The inputs of a problem, and its outputs under a schedule that owes nothing to the search.
class Reference {
 public:
  /// Makes the inputs that `problem` lacks, and computes the outputs on the CPU.
  explicit Reference(const Problem& problem);

  /// For each argument, on the CPU: the input, or the right output.
  const std::vector<Array>& arrays() const { return arrays_; }

  /// Where `got` is wrong as the output `argument`, or nothing if it is right.
  std::optional<std::string> find_error(size_t argument, const Array& got);

 private:
  std::vector<Array> compute(std::vector<Tensor> arguments) const;

  const Problem& problem_;
  std::vector<Array> arrays_;
  std::vector<Array> wide_;  // the same in f64; computed when first needed
};

}  // namespace tenter::tuning
