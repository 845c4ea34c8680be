// rfactor: one reduce loop becomes a dimension of partial results, which start at the identity.
#include <algorithm>
#include <ranges>

#include "analysis/reads.h"
#include "ir/arith/simplify.h"
#include "ir/lift.h"
#include "ir/limits.h"
#include "ir/walk.h"
#include "schedule/primitives.h"
#include "schedule/relations.h"

namespace tenter::scheduling {
namespace {

// The loops that go to the new stage. A scatter's loops all belong to its domain.
bool is_domain_axis(const StageState& stage, size_t axis) {
  return stage.definition.is<ir::Scatter>() || stage.axes[axis].is_reduce();
}

// The stage's definition over its present loops, with their guards in `where` and no init.
Definition over_present_loops(const StageState& stage) {
  Tuple loop_values;
  for (const size_t loop : stage.loops) loop_values.push_back(stage.axes[loop].axis);
  // Unsplit, at offset 0 from a base that is the axis itself, a spatial axis keeps its value.
  StageState unsplit = stage;
  std::erase_if(unsplit.relations, [&](const Relation& relation) {
    return !is_domain_axis(stage, inputs_of(relation)[0]);
  });
  for (size_t l = 0; l < stage.loops.size(); ++l) {
    if (!is_domain_axis(stage, stage.loops[l])) loop_values[l] = ir::constant(i64, 0);
  }
  const Definition& old = stage.definition;
  const Iteration iteration =
      iterate(unsplit, old, Tuple(old.axes.begin(), old.axes.end()), old.shape, loop_values);

  Definition result =
      old.map([&](const Tuple& all) { return ir::substitute(all, iteration.roots); });
  if (auto* reduce = std::get_if<ir::Reduce>(&result.kind)) reduce->epilogue.reset();
  ir::Reduction& reduction = *result.reduction();
  reduction.init.clear();
  reduction.domain.clear();
  arith::Facts facts = analysis::facts_of_elements(old);
  for (const size_t loop : stage.loops) {
    if (!is_domain_axis(stage, loop)) continue;
    const Expr extent = arith::simplify(iteration.extents[loop], arith::Facts());
    reduction.domain.push_back({stage.axes[loop].axis, ir::constant(i64, 0), extent});
  }
  facts = facts.with_domain(reduction.domain);
  Expr inside = ir::constant(boolean, 1);
  const auto add = [&](const Expr& condition) { inside = ir::and_then(inside, condition); };
  std::vector<AxisGuard> guards = iteration.guards;
  ir::ExprSet inner;
  for (const ir::Domain& side : reduction.domain) inner.insert(side.axis);
  for (ir::Domain& side : reduction.domain) {
    // `where` does not guard a bound, so a bound from data takes the guards that are outside it.
    if (side.extent->reads_memory()) {
      std::erase_if(guards, [&](const AxisGuard& guard) {
        const bool is_outside = !ir::uses_any(guard.holds, inner);
        if (is_outside) add(arith::simplify(guard.holds, arith::Facts()));
        return is_outside;
      });
      side.extent = select(inside, side.extent, 0);
    }
    inner.erase(side.axis);
  }
  for (const AxisGuard& guard : guards) add(arith::simplify(guard.holds, facts));
  add(reduction.where);
  reduction.where = inside;
  return result;
}

// Bounds that come from data must stay with the axes that they use.
void require_separable(const Edit& edit, const Definition& partial, const Axis& factored) {
  const std::vector<ir::Domain>& domain = partial.reduction()->domain;
  ir::ExprSet later;
  for (auto side = domain.rbegin(); side != domain.rend(); ++side) {
    later.insert(side->axis);
    const std::vector<Var> used = ir::free_variables({side->extent});
    const bool varies = side->extent->reads_memory() || std::ranges::any_of(used, ir::is_axis);
    if ((varies && side->axis.same_as(factored)) || ir::uses_any(side->extent, later)) {
      edit.refuse(
          "the extent of {} is known only as the kernel runs, so it cannot shape a tensor. "
          "Split the axis by a factor, and rfactor the inner part.",
          side->axis.name());
    }
  }
}

// Leaves `stage` with its spatial loops, and one reduce loop at `position` in the old nest.
void keep_spatial_loops(StageState& stage, size_t position, const Axis& combine) {
  const auto outside = std::ranges::count_if(stage.loops | std::views::take(position),
                                             [&](size_t l) { return !stage.axes[l].is_reduce(); });
  drop_reduce_loops(stage);
  stage.roots.push_back(stage.axes.size());
  stage.loops.insert(stage.loops.begin() + outside, stage.axes.size());
  stage.axes.push_back({combine, AxisKind::Reduce});
}

}  // namespace

void rfactor(const Edit& edit) {
  const size_t position = edit.position(0);
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): adding a stage moves the others
  const StageState old = edit.stage();
  const Axis& factored = old.axes[edit.axis(0)].axis;
  if (!old.axes[edit.axis(0)].is_reduce()) {
    edit.refuse("{} is spatial, so it is a dimension already. Choose a reduce loop.",
                factored.name());
  }
  const auto rank = std::ssize(old.definition.axes);
  if (rank >= static_cast<int64_t>(ir::kMaxRank))
    edit.refuse("a tensor has at most {} dimensions.", ir::kMaxRank);
  const int64_t dimension = edit.number(0, 0, rank, "the position");
  for (const size_t loop : old.loops) {
    const auto work = work_on_loop(edit.state, old.axes[loop]);
    if (work && is_domain_axis(old, loop))
      edit.refuse("{}, and that would be lost. Call rfactor first.", *work);
  }
  if (old.block_terms)
    edit.refuse("it accumulates in blocks, and that would be lost. Call rfactor first.");

  // The partial results of the outermost loop are runs of terms, which stay in order.
  const std::vector<size_t> terms = old.term_loops();
  if (std::ranges::count(terms, edit.axis(0)) > 0 && terms[0] != edit.axis(0)) {
    require_free_order(edit);
  }
  require_free_grouping(edit);

  Definition partial = over_present_loops(old);
  require_separable(edit, partial, factored);
  std::vector<ir::Domain>& domain = partial.reduction()->domain;
  const auto taken =
      std::ranges::find_if(domain, [&](const ir::Domain& d) { return d.axis.same_as(factored); });
  const Expr extent = taken->extent;
  partial.shape.insert(partial.shape.begin() + dimension, extent);
  if (auto* scatter = std::get_if<ir::Scatter>(&partial.kind)) {
    scatter->destination.insert(scatter->destination.begin() + dimension, factored);
    partial.axes.insert(partial.axes.begin() + dimension,
                        ir::make_axis(factored.name(), taken->begin, extent));
  } else {
    partial.axes.insert(partial.axes.begin() + dimension, factored);
    domain.erase(taken);
    if (domain.empty()) partial.kind = ir::Map{ir::value_without_axes(*partial.reduction())};
  }
  const std::vector<Tensor> partials =
      insert_stage(edit, old.name + ".partial", partial, Scope::Global, {edit.stage_index()});

  StageState& stage = edit.stage();
  const Axis combine = ir::make_axis(factored.name(), ir::constant(i64, 0), extent);
  std::vector<Axis> indices = old.definition.axes;
  indices.insert(indices.begin() + dimension, combine);
  ir::Reduction final = *old.definition.reduction();
  ir::Laws laws = old.definition.laws();
  final.domain = {{combine, ir::constant(i64, 0), extent}};
  final.sources = reads_of(partials, indices);
  final.where = ir::constant(boolean, 1);
  final.combiner = ir::merging(final.combiner, laws);
  laws.merges_identities = true;
  ir::Reduce combined{final, laws};
  if (const ir::Epilogue* epilogue = old.definition.epilogue()) combined.epilogue = *epilogue;
  stage.definition.kind = std::move(combined);
  if (old.definition.is<ir::Scatter>()) {
    reset_loops(stage);
  } else {
    keep_spatial_loops(stage, position, combine);
  }
}

}  // namespace tenter::scheduling
