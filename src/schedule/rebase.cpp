// rebase: a reduce loop counts from one place for every element, and skips the terms before each
// element's own begin.
#include <algorithm>

#include "analysis/reads.h"
#include "ir/walk.h"
#include "schedule/primitives.h"

namespace tenter::scheduling {

void rebase(const Edit& edit) {
  StageState& stage = edit.stage();
  edit.position(0);
  if (const auto work = work_on_loops(edit.state, stage))
    edit.refuse("{}. Call rebase first.", *work);
  Definition& definition = stage.definition;
  const Axis& axis = stage.axes[edit.axis(0)].axis;
  if (!stage.axes[edit.axis(0)].is_reduce() || definition.is<ir::Scatter>())
    edit.refuse("{} is not an axis of a reduction. Choose one of reduce_axes().", axis.name());

  const arith::Facts facts = analysis::facts_of_elements(definition);
  const ir::ExprSet spatial(definition.axes.begin(), definition.axes.end());
  ir::Reduction& reduction = *definition.reduction();
  if (analysis::has_bounds_from_data(reduction))
    edit.refuse(
        "the reduction has bounds from data, so no one place is known. Leave the step out.");
  ir::Domain& side = *std::ranges::find_if(
      reduction.domain, [&](const ir::Domain& d) { return d.axis.same_as(axis); });
  const std::optional<Expr> lowest = facts.bounds(side.begin, spatial).low;
  if (!ir::uses_any(side.begin, spatial) || !lowest) {
    edit.refuse(
        "the begin of {} does not rise or fall with the output's indices. Leave the step out.",
        axis.name());
  }
  reduction.where = ir::and_then(axis >= side.begin, reduction.where);
  side = {axis, *lowest, side.begin + side.extent - *lowest};
}

}  // namespace tenter::scheduling
