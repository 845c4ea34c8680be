// Extents and values of axes, carried through splits, fuses and skews in either direction.
#include "schedule/relations.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "analysis/reads.h"
#include "ir/arith/simplify.h"
#include "ir/walk.h"

namespace tenter::scheduling {
namespace {

// The number whose digits are the values of `parts`.
Expr from_digits(const std::vector<size_t>& parts, const Tuple& extents, const Tuple& values) {
  Expr number = values[parts[0]];
  for (const size_t part : parts | std::views::drop(1))
    number = number * extents[part] + values[part];
  return number;
}

void to_digits(Expr number, const std::vector<size_t>& parts, const Tuple& extents, Tuple& values) {
  for (size_t p = parts.size() - 1; p > 0; --p) {
    values[parts[p]] = number % extents[parts[p]];
    number = number / extents[parts[p]];
  }
  values[parts[0]] = number;
}

// What a skew adds to its axis. It is never negative.
Expr shift_of(const Skew& skew, const Tuple& extents, const Tuple& values) {
  const Expr& other = values[skew.other];
  return skew.factor > 0 ? other * skew.factor : (extents[skew.other] - 1 - other) * -skew.factor;
}

// Given `values` for the loops, fills in the rest.
std::vector<AxisGuard> values_from_loops(const StageState& stage, const Tuple& extents,
                                         Tuple& values) {
  std::vector<AxisGuard> guards;
  for (const Relation& relation : stage.relations | std::views::reverse) {
    if (const auto* split = std::get_if<Split>(&relation)) {
      values[split->parent] = from_digits(split->parts, extents, values);
      guards.push_back({split->parent, values[split->parent] < extents[split->parent]});
    } else if (const auto* fuse = std::get_if<Fuse>(&relation)) {
      to_digits(values[fuse->fused], fuse->parts, extents, values);
    } else {
      const auto& skew = std::get<Skew>(relation);
      values[skew.axis] = values[skew.skewed] - shift_of(skew, extents, values);
      guards.push_back({skew.axis, values[skew.axis] >= 0});
      guards.push_back({skew.axis, values[skew.axis] < extents[skew.axis]});
    }
  }
  return guards;
}

// The extent of every axis, given one for each root.
Tuple all_extents(const StageState& stage, const Tuple& root_extents) {
  Tuple extents(stage.axes.size(), ir::constant(i64, 1));
  for (size_t r = 0; r < stage.roots.size(); ++r) extents[stage.roots[r]] = root_extents[r];
  for (const Relation& relation : stage.relations) derive_extents(relation, extents);
  return extents;
}

}  // namespace

Tuple boxed_extents(const Definition& definition) {
  if (!definition.reduction()) return {};
  arith::Facts facts = analysis::facts_of_elements(definition);
  ir::ExprSet outer(definition.axes.begin(), definition.axes.end());
  Tuple extents;
  bool is_from_data = false;  // a bound through data would be its type's whole range
  Expr is_reached = ir::constant(boolean, 1);  // as far as earlier extents from data decide
  for (const auto& [axis, begin, extent] : definition.reduction()->domain) {
    Expr bound = arith::simplify(extent, arith::Facts());
    if (!bound->reads_memory() && ir::uses_any(bound, outer) && !is_from_data) {
      const auto high = facts.bounds(bound, outer).high;
      if (high && !(*high)->reads_memory()) bound = *high;
    }
    // Reorder may put this axis outside an earlier one that is empty, and then it must not fail.
    if (bound->contains(ir::Op::Fail)) bound = select(is_reached, bound, 0);
    if (bound->reads_memory()) is_reached = ir::and_then(is_reached, bound >= 1);
    extents.push_back(arith::simplify(maximum(bound, 0), arith::Facts()));
    is_from_data = is_from_data || begin->reads_memory() || extent->reads_memory();
    facts = facts.with_range(axis, begin, extent);
    outer.insert(axis);
  }
  return extents;
}

std::vector<size_t> inputs_of(const Relation& relation) {
  if (const auto* split = std::get_if<Split>(&relation)) return {split->parent};
  if (const auto* fuse = std::get_if<Fuse>(&relation)) return fuse->parts;
  return {std::get<Skew>(relation).axis};
}

std::vector<size_t> outputs_of(const Relation& relation) {
  if (const auto* split = std::get_if<Split>(&relation)) return split->parts;
  if (const auto* fuse = std::get_if<Fuse>(&relation)) return {fuse->fused};
  return {std::get<Skew>(relation).skewed};
}

void derive_extents(const Relation& relation, Tuple& extents) {
  if (const auto* split = std::get_if<Split>(&relation)) {
    Tuple given;
    for (const int64_t factor : split->factors) given.push_back(ir::constant(i64, factor));
    const Expr rest = ir::ceil_div(extents[split->parent], ir::product(given));
    given.insert(split->by_parts ? given.end() : given.begin(), rest);
    for (size_t p = 0; p < given.size(); ++p) extents[split->parts[p]] = given[p];
  } else if (const auto* fuse = std::get_if<Fuse>(&relation)) {
    Tuple parts;
    for (const size_t part : fuse->parts) parts.push_back(extents[part]);
    extents[fuse->fused] = ir::product(parts);
  } else {
    const auto& skew = std::get<Skew>(relation);
    const Expr reach = maximum(extents[skew.other] - 1, 0) * std::abs(skew.factor);
    extents[skew.skewed] = extents[skew.axis] + reach;
  }
}

void values_from_roots(const StageState& stage, const Tuple& extents, Tuple& values) {
  for (const Relation& relation : stage.relations) {
    if (const auto* split = std::get_if<Split>(&relation)) {
      to_digits(values[split->parent], split->parts, extents, values);
    } else if (const auto* fuse = std::get_if<Fuse>(&relation)) {
      values[fuse->fused] = from_digits(fuse->parts, extents, values);
    } else {
      const auto& skew = std::get<Skew>(relation);
      values[skew.skewed] = values[skew.axis] + shift_of(skew, extents, values);
    }
  }
}

bool covers_spatial_roots(const StageState& stage, const std::vector<size_t>& axes) {
  std::set<size_t> known(axes.begin(), axes.end());
  if (known.size() != axes.size()) return false;
  const auto is_known = [&](size_t axis) { return known.contains(axis); };
  for (const Relation& relation : stage.relations | std::views::reverse) {
    const std::vector<size_t> made = outputs_of(relation);
    if (!std::ranges::all_of(made, is_known)) continue;
    for (const size_t axis : made) known.erase(axis);
    for (const size_t axis : inputs_of(relation)) {
      if (!known.insert(axis).second) return false;
    }
    const auto* skew = std::get_if<Skew>(&relation);
    if (skew != nullptr && !is_known(skew->other)) return false;
  }
  std::set<size_t> spatial;
  for (const size_t root : stage.roots) {
    if (!stage.axes[root].is_reduce()) spatial.insert(root);
  }
  return known == spatial;
}

Iteration iterate(const StageState& stage, const Definition& definition, const Tuple& box_base,
                  const Shape& box_extent, const Tuple& loop_values) {
  const size_t spatial = definition.is<ir::Scatter>() ? 0 : definition.axes.size();
  Tuple root_extents(box_extent.begin(), box_extent.begin() + static_cast<ptrdiff_t>(spatial));
  for (const Expr& extent : boxed_extents(definition)) root_extents.push_back(extent);
  // Until the roots have values, a placeholder stands for each extent that depends on them.
  Tuple given = root_extents;
  for (size_t r = spatial; r < given.size(); ++r) {
    if (!given[r].as_int()) given[r] = ir::make_variable("extent");
  }
  Iteration iteration{all_extents(stage, given)};
  Tuple values(stage.axes.size(), ir::constant(i64, 0));
  for (size_t l = 0; l < stage.loops.size(); ++l) values[stage.loops[l]] = loop_values[l];
  iteration.guards = values_from_loops(stage, iteration.extents, values);

  if (const auto* scan = std::get_if<ir::Scan>(&definition.kind); scan && scan->reverse) {
    Expr& step = values[stage.roots[scan->position]];
    step = box_extent[scan->position] - 1 - step;
  }
  ir::ExprMap<Expr>& roots = iteration.roots;
  for (size_t d = 0; d < spatial; ++d) {
    roots.emplace(definition.axes[d], box_base[d] + values[stage.roots[d]]);
  }
  ir::ExprMap<Expr> known;
  for (size_t r = spatial; r < given.size(); ++r) {
    const auto& [axis, begin, extent] = definition.reduction()->domain[r - spatial];
    // Simplified now: one that only seems to use an axis fused with it would keep its placeholder.
    if (!given[r].as_int())
      known.emplace(given[r], arith::simplify(ir::substitute(root_extents[r], roots), {}));
    const Expr& offset = values[stage.roots[r]];
    iteration.guards.push_back({stage.roots[r], offset < ir::substitute(extent, roots)});
    roots.emplace(axis, ir::substitute(begin, roots) + offset);
  }
  // An extent may use an axis fused with an earlier one, so it can take a round for each.
  const size_t rounds = known.size();
  for (size_t round = 0; round <= rounds; ++round) {
    // One that still needs itself is refused by the caller, unless its loop is empty anyway.
    if (round == rounds) {
      for (Expr& extent : known | std::views::values) extent = ir::constant(i64, 1);
    }
    iteration.extents = ir::substitute(iteration.extents, known);
    for (AxisGuard& guard : iteration.guards) guard.holds = ir::substitute(guard.holds, known);
    for (const size_t root : stage.roots) {
      Expr& value = roots.at(stage.axes[root].axis);
      value = ir::substitute(value, known);
    }
  }
  return iteration;
}

}  // namespace tenter::scheduling
