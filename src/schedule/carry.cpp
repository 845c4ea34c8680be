// carry: each element of a prefix takes its neighbour's total and its own new terms.
#include <algorithm>

#include "analysis/prefix.h"
#include "analysis/reads.h"
#include "ir/arith/simplify.h"
#include "ir/limits.h"
#include "ir/walk.h"
#include "schedule/primitives.h"
#include "schedule/relations.h"
#include "schedule/scans.h"

namespace tenter::scheduling {
namespace {

// The first relation that replaces `axis`; null if it is still a loop.
const Relation* relation_on(const StageState& stage, size_t axis) {
  const auto found = std::ranges::find_if(stage.relations, [&](const Relation& relation) {
    return std::ranges::count(inputs_of(relation), axis) > 0;
  });
  return found == stage.relations.end() ? nullptr : &*found;
}

// The dimension that the step's loop runs along, and the length of its blocks if it has any.
ir::Carry place_of_loop(const Edit& edit) {
  const StageState& stage = edit.stage();
  for (size_t d = 0; d < stage.definition.axes.size(); ++d) {
    if (stage.roots[d] == edit.axis(0)) return {d};
    const Relation* relation = relation_on(stage, stage.roots[d]);
    const auto* split = std::get_if<Split>(relation);
    if (split && !split->by_parts && split->parts.size() == 2 && split->parts[1] == edit.axis(0))
      return {d, split->factors[0]};
  }
  edit.refuse(
      "{} is neither one of axes() nor the inner part of one that was split by one factor. Call "
      "carry before other steps on that axis.",
      edit.name(edit.axis(0)));
}

// Adds the loops that `axis` has become, outermost part first. False unless splits made them all.
bool add_parts(const StageState& stage, size_t axis, std::vector<size_t>& parts) {
  const Relation* relation = relation_on(stage, axis);
  if (relation == nullptr) {
    parts.push_back(axis);
    return std::ranges::none_of(stage.relations, [&](const Relation& other) {
      return std::holds_alternative<Skew>(other) && std::get<Skew>(other).other == axis;
    });
  }
  const auto* split = std::get_if<Split>(relation);
  return split != nullptr && std::ranges::all_of(split->parts, [&](size_t part) {
           return add_parts(stage, part, parts);
         });
}

size_t carried_axis(const StageState& stage, const ir::Carry& carry) {
  const size_t root = stage.roots[carry.dimension];
  return carry.block == 0 ? root : std::get<Split>(*relation_on(stage, root)).parts[1];
}

void require_carried_order(const Edit& edit, const StageState& stage) {
  const size_t axis = carried_axis(stage, *stage.definition.carry());
  const std::string& name = stage.axes[axis].axis.name();
  std::vector<size_t> parts;
  if (!add_parts(stage, axis, parts))
    edit.refuse("a total is carried along {}, so it can only be split. Leave it apart.", name);
  auto next = parts.begin();
  for (const size_t place : stage.loops) {
    const AxisState& loop = stage.axes[place];
    const bool is_carried = std::ranges::count(parts, place) > 0;
    const bool is_bound = loop.kind == ir::LoopKind::Bound;
    if (is_carried && (is_bound || loop.kind == ir::LoopKind::Parallel)) {
      edit.refuse(
          "a total is carried along {}, so its iterations cannot run at once. Split the axis "
          "first, carry along the inner part, and run the outer part in parallel.",
          name);
    }
    if (is_carried &&
        (place != *next++ || (loop.kind == ir::LoopKind::Vector && next != parts.end())))
      edit.refuse(
          "a total is carried along {}, so its parts must run in order. Keep them so, and "
          "vectorize only the innermost.",
          name);
    if (is_carried && loop.kind == ir::LoopKind::Vector) require_free_grouping(edit);
    if (is_bound && loop.binding != Gpu::Virtual && next != parts.begin()) {
      edit.refuse(
          "{} is bound, so it must lie outside {}, along which a total is carried. Reorder.",
          loop.axis.name(), name);
    }
  }
}

// A stage for `reduction`, which is written in the axes of `like`.
Tuple add_reduction(const Edit& edit, const std::string& suffix, Definition like,
                    const ir::Reduction& reduction, const ir::Laws& laws) {
  like.kind = ir::Reduce{reduction, laws};
  return reads_of(
      insert_stage(edit, edit.stage().name + suffix, like, Scope::Global, {edit.stage_index()}),
      like.axes);
}

// Makes `reduce` combine the partial results that `sources` read, in place of its own terms.
void take_partial_results(ir::Reduce& reduce, Tuple sources) {
  reduce.reduction = {ir::merging(reduce.reduction.combiner, reduce.laws),
                      {},
                      std::move(sources),
                      ir::constant(boolean, 1)};
  reduce.laws.merges_identities = true;
}

// The axes and shape of `whole`, with another extent along one dimension.
Definition with_extent(const Definition& whole, size_t d, const Expr& extent) {
  Definition definition{whole.axes, whole.shape};
  definition.shape[d] = arith::simplify(extent, arith::Facts());
  definition.axes[d] =
      ir::make_axis(whole.axes[d].name(), ir::constant(i64, 0), definition.shape[d]);
  return definition;
}

// Adds the stage for the terms that every element has, and returns their total.
Tuple add_head(const Edit& edit, const Definition& whole, const analysis::Prefix& prefix,
               const ir::Laws& laws) {
  const size_t d = prefix.dimension;
  const Definition one = with_extent(whole, d, minimum(whole.shape[d], 1));
  return ir::substitute(add_reduction(edit, ".head", one, prefix.head.value(), laws),
                        {{one.axes[d], ir::constant(i64, 0)}});
}

// Adds the stages for the total of each block, and for that of the blocks before each. Returns what
// comes before an element's own block.
Tuple add_blocks(const Edit& edit, const Definition& whole, const ir::Reduce& steps) {
  const auto [d, block, is_reversed] = steps.carry.value();
  const Axis& index = whole.axes[d];
  const Expr zero = ir::constant(i64, 0), length = ir::constant(i64, block);
  const Expr count = arith::simplify(ir::ceil_div(whole.shape[d], length), arith::Facts());

  // Nothing comes after the last block, so it needs no total.
  const Definition totals = with_extent(whole, d, maximum(count - 1, 0));
  const Axis within = ir::make_axis(index.name() + ".inner", zero, length);
  const Expr position = (totals.axes[d] + (is_reversed ? 1 : 0)) * length + within;
  ir::Reduction terms = ir::rebind(steps.reduction, {{index, position}}, {});
  terms.domain = {{within, zero, length}};
  if (is_reversed) terms.where = ir::and_then(position < whole.shape[d], terms.where);
  const Tuple total = add_reduction(edit, ".blocks", totals, terms, steps.laws);

  const Definition before = with_extent(whole, d, count);
  const Expr begin = is_reversed ? Expr(before.axes[d]) : zero;
  const Expr extent = is_reversed ? count - 1 - before.axes[d] : Expr(before.axes[d]);
  const Axis other = ir::make_axis("block", begin, extent);
  ir::Reduce earlier = steps;
  take_partial_results(earlier, ir::substitute(total, {{totals.axes[d], other}}));
  earlier.reduction.domain = {{other, begin, extent}};
  return ir::substitute(add_reduction(edit, ".before", before, earlier.reduction, earlier.laws),
                        {{before.axes[d], index / length}});
}

// Makes the epilogue combine the totals with `other`, on the left of them or on the right.
void combine_in_epilogue(ir::Reduce& reduce, const Tuple& other, bool is_left) {
  const ir::Combiner merge = ir::merging(reduce.reduction.combiner, reduce.laws);
  ir::Epilogue& epilogue = reduce.epilogue.value();
  const Tuple totals(epilogue.totals.begin(), epilogue.totals.end());
  const Tuple both = is_left ? merge(other, totals) : merge(totals, other);
  ir::ExprMap<Expr> values;
  for (size_t c = 0; c < totals.size(); ++c) values.emplace(totals[c], both[c]);
  epilogue.values = ir::substitute(epilogue.values, values);
}

ir::Epilogue epilogue_of(const StageState& stage) {
  if (const ir::Epilogue* epilogue = stage.definition.epilogue()) return *epilogue;
  ir::Epilogue plain;
  for (const Tensor& result : stage.results) {
    plain.totals.push_back(ir::make_variable(result.name(), result.dtype()));
    plain.values.push_back(plain.totals.back());
  }
  return plain;
}

bool has_blocks(const StageState& stage, const ir::Carry& place) {
  // No extent passes kMaxExtent.
  return place.block != 0 && place.block < ir::kMaxExtent &&
         !arith::Facts().proves(stage.definition.shape[place.dimension] <= place.block);
}

analysis::Prefix checked_prefix(const Edit& edit, const ir::Carry& place) {
  const StageState& stage = edit.stage();
  const std::optional<analysis::Prefix> prefix =
      analysis::find_prefix(stage.definition, place.dimension);
  if (!prefix) {
    edit.refuse(
        "the stage is no prefix along {0}. That takes a reduce axis with one end that moves evenly "
        "with {0}, and terms that do not depend on {0}. Compute what does in a later stage.",
        stage.definition.axes[place.dimension].name());
  }
  for (const size_t loop : stage.loops) {
    const auto work = work_on_loop(edit.state, stage.axes[loop]);
    if (work && stage.axes[loop].is_reduce())
      edit.refuse("{}, and that would be lost. Call carry first.", *work);
  }
  if (stage.block_terms)
    edit.refuse("it accumulates in blocks, and that would be lost. Leave that step out.");
  if (!prefix->keeps_order) require_free_order(edit);
  if (has_blocks(stage, place) || prefix->is_reversed || !prefix->is_simple() ||
      !stage.definition.reduction()->init.empty()) {
    require_free_grouping(edit);
  }
  return *prefix;
}

}  // namespace

std::vector<size_t> carried_loops(const StageState& stage) {
  std::vector<size_t> parts;
  if (const ir::Carry* carry = stage.definition.carry())
    add_parts(stage, carried_axis(stage, *carry), parts);
  return parts;
}

void apply_in_carried_order(const Edit& edit) {
  StageState before = edit.stage();
  row_of(edit.step.primitive).rule(edit);
  try {
    require_carried_order(edit, edit.stage());
  } catch (const ScheduleError&) {
    edit.stage() = std::move(before);
    throw;
  }
}

void carry(const Edit& edit) {
  edit.position(0);
  if (edit.stage().definition.carry()) {
    edit.refuse("{} is already carried. Carry a prefix once, along one loop.", edit.stage().name);
  }
  if (!edit.stage().definition.is<ir::Reduce>()) {
    edit.refuse(
        "{} has no reduce axis. For a reduction inside an expression, get the stage from "
        "Schedule::reduction.",
        edit.stage().name);
  }
  require_free_of_scan(edit, edit.stage_index());
  ir::Carry place = place_of_loop(edit);
  const analysis::Prefix prefix = checked_prefix(edit, place);
  place.is_reversed = prefix.is_reversed;

  // The work is done on a copy, since adding a stage moves the others.
  StageState stage = edit.stage();
  const Definition old = stage.definition;
  ir::Reduce steps{prefix.step, old.laws(), epilogue_of(stage), place};
  stage.definition.kind = steps;
  drop_reduce_loops(stage);
  require_carried_order(edit, stage);

  if (!prefix.step.domain.empty())
    take_partial_results(steps, add_reduction(edit, ".steps", old, prefix.step, steps.laws));
  if (!old.reduction()->init.empty()) combine_in_epilogue(steps, old.reduction()->init, true);
  if (prefix.head)
    combine_in_epilogue(steps, add_head(edit, old, prefix, steps.laws), !place.is_reversed);
  if (has_blocks(stage, place))
    combine_in_epilogue(steps, add_blocks(edit, old, steps), !place.is_reversed);
  stage.definition.kind = std::move(steps);
  edit.stage() = std::move(stage);
}

}  // namespace tenter::scheduling
