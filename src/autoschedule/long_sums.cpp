// Keeps the error of a long float sum like that of pairwise summation.
#include <algorithm>

#include "autoschedule/sketch.h"
#include "schedule/state.h"

namespace tenter::autoschedule {

bool is_float_sum(const ir::Definition& definition) {
  const auto adds_floats = [](const Expr& e) {
    return e.dtype().is_float() && e->contains(ir::Op::Add);
  };
  return definition.is<ir::Reduce>() &&
         std::ranges::any_of(definition.reduction()->combiner.result, adds_floats);
}

void block_if_long(Schedule& schedule, const Tensor& tensor, int64_t terms) {
  const scheduling::StageState& stage = *schedule->stage_of(tensor);
  const ir::Laws laws = stage.definition.laws();
  if (!is_float_sum(stage.definition) || !laws.may_regroup || !laws.is_trusted) return;
  double most = 1;
  for (const size_t place : stage.loops) {
    const scheduling::AxisState& loop = stage.axes[place];
    if (loop.kind == ir::LoopKind::Matrix) return;
    if (loop.is_reduce() && loop.kind != ir::LoopKind::Bound && loop.kind != ir::LoopKind::Vector)
      most *= static_cast<double>(loop.axis.extent().as_int().value_or(INT64_MAX));
  }
  if (most > kTermsInBlock) schedule[tensor].accumulate_in_blocks(terms);
}

}  // namespace tenter::autoschedule
