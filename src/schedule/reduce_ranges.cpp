// rebase and tighten, which change the range of a reduce loop and keep its terms.
//
// After rebase it counts from one place for every element, and skips the terms before the element's
// own begin. After tighten it steps over the terms that a test of a remainder leaves out, as in a
// transposed convolution.
#include <algorithm>

#include "analysis/reads.h"
#include "ir/arith/linear.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "schedule/primitives.h"

namespace tenter::scheduling {
namespace {

using ir::Op;

// The values of an axis at which `test` holds: those that are `residue` modulo `step`.
struct Progression {
  Expr test, residue;
  int64_t step;
};

// From a test `(axis + rest) % step == remainder`, or the same with `-axis`.
std::optional<Progression> progression_of(const Expr& test, const Axis& axis,
                                          const ir::ExprSet& later_axes) {
  if (test->op != Op::Eq || !test->is_pure() || test->args[0].dtype() != i64) return std::nullopt;
  const size_t side = test->args[0]->op == Op::Mod ? 0 : 1;
  const Expr& modulo = test->args[side];
  if (modulo->op != Op::Mod || ir::uses_any(test, later_axes)) return std::nullopt;
  const int64_t step = modulo->args[1].as_int().value_or(0);
  const int64_t remainder = test->args[1 - side].as_int().value_or(-1);
  const auto affine = arith::affine_in(modulo->args[0], axis);
  const int64_t sign = affine ? affine->stride.as_int().value_or(0) : 0;
  if (step < 2 || remainder < 0 || remainder >= step || (sign != 1 && sign != -1))
    return std::nullopt;
  return Progression{test, (remainder - affine->rest) * sign, step};
}

// The conditions without which a term adds nothing.
Tuple conditions_of(const ir::Reduction& reduction) {
  Tuple conditions = ir::conjuncts(reduction.where);
  if (analysis::has_masked_term(reduction))
    std::ranges::copy(ir::conjuncts(reduction.sources[0]->args[0]), std::back_inserter(conditions));
  return conditions;
}

// The reduce axis that the step names, in a stage whose loops are still plain.
Axis plain_reduce_axis(const Edit& edit) {
  const StageState& stage = edit.stage();
  edit.position(0);
  if (const auto work = work_on_loops(edit.state, stage))
    edit.refuse("{}. Call {} first.", *work, row_of(edit.step.primitive).name);
  const AxisState& loop = stage.axes[edit.axis(0)];
  if (!loop.is_reduce() || !stage.definition.is<ir::Reduce>())
    edit.refuse("{} is not an axis of a reduction. Choose one of reduce_axes().", loop.axis.name());
  return loop.axis;
}

}  // namespace

void rebase(const Edit& edit) {
  const Axis axis = plain_reduce_axis(edit);
  Definition& definition = edit.stage().definition;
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

void tighten(const Edit& edit) {
  const Axis axis = plain_reduce_axis(edit);
  StageState& stage = edit.stage();
  ir::Reduction reduction = *stage.definition.reduction();
  const auto side = std::ranges::find_if(reduction.domain,
                                         [&](const ir::Domain& d) { return d.axis.same_as(axis); });
  ir::ExprSet later_axes;
  for (auto later = side + 1; later != reduction.domain.end(); ++later)
    later_axes.insert(later->axis);
  const arith::Facts facts = analysis::facts_of_elements(stage.definition)
                                 .with_domain(ir::step_domains(*stage.results[0].operator->()))
                                 .with_domain(reduction.domain);
  std::optional<Progression> found;
  for (const Expr& test : conditions_of(reduction)) {
    if (!found) found = progression_of(test, axis, later_axes);
    // Where a sum of indices wraps, its remainder jumps.
    if (found && !(facts.lowest(found->residue) && facts.highest(found->residue))) found.reset();
  }
  if (!found || analysis::has_bounds_from_data(reduction)) {
    edit.refuse(
        "its terms have no condition such as `(i - {}) % 2 == 0`, in `where` or in a select around "
        "the whole term, or a bound comes from data. Leave the step out.",
        axis.name());
  }

  const Axis steps = ir::make_axis(axis.name() + ".step", ir::constant(i64, 0),
                                   ir::ceil_div(side->extent, ir::constant(i64, found->step)));
  const Expr first = found->residue - side->begin;
  const Expr offset = first % found->step + steps * found->step;
  // The same place, in a form that cancels against the sum that was tested.
  const Expr cancelling = found->residue + (steps - first / found->step) * found->step;
  const auto in_steps = [&](const Expr& root) {
    const Expr rest = ir::rewrite(root, [&](const Expr& e) {
      if (e.same_as(found->test)) return ir::constant(boolean, 1);
      const bool cancels = e->op == Op::Div || e->op == Op::Lt || e->op == Op::Le;
      return cancels && e->is_pure() ? ir::substitute(e, {{axis, cancelling}}) : e;
    });
    return ir::substitute(rest, {{axis, side->begin + offset}});
  };
  for (Expr& source : reduction.sources) source = in_steps(source);
  for (auto later = side + 1; later != reduction.domain.end(); ++later)
    *later = {later->axis, in_steps(later->begin), in_steps(later->extent)};
  const bool is_even = arith::Facts().divisor(side->extent) % found->step == 0;
  reduction.where = in_steps(reduction.where);
  if (!is_even) reduction.where = ir::and_then(offset < side->extent, reduction.where);
  *side = {steps, ir::constant(i64, 0), steps.extent()};
  *stage.definition.reduction() = std::move(reduction);
  std::ranges::replace(stage.roots, edit.axis(0), stage.axes.size());
  stage.loops = stage.roots;
  stage.axes.push_back({steps, AxisKind::Reduce});
}

}  // namespace tenter::scheduling
