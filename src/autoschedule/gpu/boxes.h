// Which reads cover a box of constant size, for each tile of their reader. Only such a tensor can
// lie in shared memory: lowering gives any other all of a dimension, which may not fit.
#pragma once

#include "analysis/access.h"
#include "autoschedule/dataflow.h"

namespace tenter::autoschedule::gpu {

/// A tensor that a stage can read through a copy.
struct Copyable {
  Tensor tensor;
  /// The stage's axes that tiles must divide. Only their ranges make its indices even.
  analysis::AxisSet exact = 0;
};

/// The reads of a schedule's stored stages, as they were when this was made.
class Boxes {
 public:
  /// Keeps references to both.
  Boxes(const scheduling::State& schedule, const Dataflow& flow);

  /// A reduction's operands, or a map's stored inputs, that it reads in one place and in boxes.
  std::vector<Copyable> copyable(size_t stage) const;
  /// The stages that name one of those for `stage`: itself, or some that are inlined into it.
  std::vector<Tensor> readers(size_t stage, const Tensor& tensor) const;
  /// Whether `stage` reads `tensor` only at constants plus multiples of its axes.
  bool reads_evenly(size_t stage, const Tensor& tensor) const;

 private:
  const scheduling::State& schedule_;
  const Dataflow& flow_;
  std::unordered_map<Tensor, std::vector<size_t>> named_by_;
  std::vector<std::optional<size_t>> owner_;  // the stored stage that runs each, if just one does
};

}  // namespace tenter::autoschedule::gpu
