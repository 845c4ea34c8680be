// Leaves an attached stage with a box that holds all that one iteration of its attachment reads.
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/arith/simplify.h"
#include "ir/limits.h"
#include "ir/walk.h"
#include "lower/nest.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

// Every loop that surrounds a use, innermost first.
std::vector<Place> places_around(const Use& use, const Plan& plan) {
  std::vector<Place> places;
  size_t stage = use.stage, depth = use.depth;
  while (true) {
    while (depth > 0) places.push_back({stage, --depth});
    const auto& parent = plan.nests[stage]->parent;
    if (!parent) return places;
    stage = parent->stage;
    depth = parent->level + 1;
  }
}

bool is_inside(const Use& use, const Place& place, const Plan& plan) {
  return std::ranges::any_of(places_around(use, plan), [&](const Place& around) {
    return around.stage == place.stage && around.level == place.level;
  });
}

[[noreturn]] void refuse_attachment(const Nest& nest, const Use& outsider,
                                    const std::vector<Use>& uses, const Plan& plan) {
  std::vector<std::string> legal;
  for (const Place& place : places_around(outsider, plan)) {
    const Nest& owner = *plan.nests[place.stage];
    const auto is_served = [&](const Use& use) { return is_inside(use, place, plan); };
    if (owner.loops[place.level].kind != ir::LoopKind::Vector &&
        std::ranges::all_of(uses, is_served)) {
      legal.push_back(
          fmt::format("{} of {}", owner.loops[place.level].variable.name(), owner.stage->name));
    }
  }
  legal.emplace_back("the root");
  const Nest& reader = *plan.nests[outsider.stage];
  refuse<ScheduleError>("{}: {} reads it outside that loop{}.\nIt can be computed at: {}.{}",
                        nest.stage->attachment->origin, reader.stage->name,
                        outsider.depth < reader.loops.size() ? ", for its init or its bounds" : "",
                        fmt::join(legal, ", "),
                        reader.stage->lifted_from
                            ? " That reader is a reduction inside an expression: to move it "
                              "instead, get it from Schedule::reduction."
                            : "");
}

// The variables that run while one copy of the buffer lives.
ir::ExprSet relaxed_variables(const Nest& nest, const Use& use, const Plan& plan) {
  ir::ExprSet relaxed;
  const Nest* reader = &*plan.nests[use.stage];
  for (; reader != &*plan.nests[nest.parent->stage]; reader = &*plan.nests[reader->parent->stage]) {
    for (const Loop& loop : reader->loops) relaxed.insert(loop.variable);
  }
  for (size_t l = nest.parent->level + 1; l < reader->loops.size(); ++l) {
    relaxed.insert(reader->loops[l].variable);
  }
  if (nest.scope == Scope::Shared) {
    for (const Loop* loop : enclosing_loops(nest, plan)) {
      if (loop->is_within_block()) relaxed.insert(loop->variable);
    }
  }
  return relaxed;
}

// An axis that is left among the loops' variables belongs to a reduction that stayed in the body.
bool is_plain_index(const Expr& e) {
  return e->is_pure() && std::ranges::none_of(ir::free_variables({e}), ir::is_axis);
}

// Two bounds that only the range of i64 gives, as for `X(i) / 2`, may be too far apart to subtract.
bool is_from_type_range(const Expr& bound) {
  return std::ranges::any_of(ir::find_all({bound}, ir::Op::Constant), [](const Expr& number) {
    const int64_t value = number.as_int().value_or(0);
    return value > ir::kMaxElements || value < -ir::kMaxElements;
  });
}

// An extent, from sizes alone, that `width` never passes.
std::optional<Expr> widest(const Expr& width, const Nest& nest, const Plan& plan) {
  if (width.as_int()) return width;
  const auto most = nest.outside.highest(width);
  if (most && *most <= kLargestUsefulBound) return ir::constant(i64, *most);
  ir::ExprSet outer;
  for (const Loop* loop : enclosing_loops(nest, plan)) outer.insert(loop->variable);
  const auto high = nest.outside.bounds(width, outer).high;
  return high && is_plain_index(*high) ? high : std::nullopt;
}

}  // namespace

std::vector<const Loop*> enclosing_loops(const Nest& nest, const Plan& plan) {
  std::vector<const Loop*> loops;
  if (!nest.parent) return loops;
  for (const Place& place : places_around({nest.parent->stage, nest.parent->level + 1, {}}, plan)) {
    loops.push_back(&plan.nests[place.stage]->loops[place.level]);
  }
  return loops;
}

Tuple infer_region(Nest& nest, const std::vector<Use>& uses, const Plan& plan) {
  const Shape& shape = nest.stage->definition.shape;
  nest.base.assign(shape.size(), ir::constant(i64, 0));
  nest.box = shape;
  Tuple last;
  for (const Expr& extent : shape) last.push_back(extent - 1);
  if (!nest.stage->attachment) return last;

  std::vector<ir::ExprSet> relaxed;
  for (const Use& use : uses) {
    if (!nest.parent || !is_inside(use, *nest.parent, plan))
      refuse_attachment(nest, use, uses, plan);
    relaxed.push_back(relaxed_variables(nest, use, plan));
  }
  const ir::Definition& definition = nest.stage->definition;
  if (definition.is<ir::Scatter>() || definition.is<ir::Scan>()) return last;  // whole, in a step
  for (size_t d = 0; d < shape.size(); ++d) {
    const ir::Carry* carry = definition.carry();
    if (carry != nullptr && carry->dimension == d) continue;  // each element needs all before it
    std::optional<Expr> low, high;
    for (size_t u = 0; u < uses.size(); ++u) {
      const auto [from, to] = uses[u].facts.bounds(uses[u].indices[d], relaxed[u]);
      if (!from || !to || !is_plain_index(*from) || !is_plain_index(*to)) {
        low.reset();
        break;
      }
      low = arith::simplify(low ? minimum(*low, *from) : *from, nest.outside);
      high = arith::simplify(high ? maximum(*high, *to) : *to, nest.outside);
    }
    if (!low || (!low->same_as(*high) && (is_from_type_range(*low) || is_from_type_range(*high))))
      continue;
    const auto extent = widest(arith::simplify(*high - *low + 1, nest.outside), nest, plan);
    if (!extent) continue;
    // A constant extent can be unrolled and kept in registers, even where a symbolic one is less.
    const bool only_box_is_constant = extent->as_int() && !shape[d].as_int();
    const bool may_pass_tensor = only_box_is_constant || nest.fills_box || nest.stage->on_warpgroup;
    if (!may_pass_tensor && nest.outside.proves(*extent >= shape[d])) continue;
    // A range that only data limits, such as an i32 index's, may be far larger than the tensor.
    if (!shape[d].as_int() && nest.outside.lowest(*extent) > kLargestUsefulBound) continue;
    nest.base[d] = *low;
    nest.box[d] = arith::simplify(maximum(*extent, 0), arith::Facts());
    last[d] = *high;
  }
  return last;
}

}  // namespace tenter::lowering
