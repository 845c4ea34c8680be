// Leaves each member of a scan with its slice, its stored steps, and a safe place for its state.
#include <algorithm>

#include "analysis/reads.h"
#include "ir/arith/simplify.h"
#include "ir/print.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "lower/scans.h"
#include "schedule/scans.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

const ir::Scan& scan_in(const Nest& nest) {
  return std::get<ir::Scan>(nest.stage->definition.kind);
}

// Whether `use` reads a state before `member` replaces it, or only the element being replaced.
bool is_before_replacement(const Use& use, const Nest& member, const Nest& lead, const Plan& plan) {
  const Nest* reader = &*plan.nests[use.stage];
  if (reader == &member) {
    return std::ranges::equal(use.indices, ir::without(member.element, scan_in(member).position),
                              ir::ByIdentity());
  }
  if (reader == &lead) return false;
  while (&*plan.nests[reader->parent->stage] != &lead) reader = &*plan.nests[reader->parent->stage];
  return reader->parent->level < lead.steps_end() && reader->turn < member.turn;
}

void check_bound_loops(const Nest& member, const Plan& plan) {
  for (size_t level = 0; level < member.loops.size(); ++level) {
    const Loop& loop = member.loops[level];
    if (!loop.is_bound()) continue;
    if (loop.is_virtual())
      refuse<ScheduleError>("{}: a scan has no virtual threads. Unroll the loop.",
                            loop.axis->origin);
    if (!member.is_follower && level > member.steps_begin() &&
        (level < member.steps_end() || !loop.is_thread())) {
      refuse<ScheduleError>(
          "{}: only the threads of one block can wait for each other, and only within a step. "
          "Reorder the loop outside the steps.",
          loop.axis->origin);
    }
    for (const Loop* outer : enclosing_loops(member, plan)) {
      if (!outer->is_thread() || outer->axis->binding != loop.axis->binding) continue;
      refuse<ScheduleError>(
          "{}: the stage lies inside {}, which is bound to {} too. Leave the loop unbound.",
          loop.axis->origin, outer->variable.name(), ir::name_of(loop.axis->binding));
    }
  }
}

}  // namespace

void plan_tile(Nest& lead, const scheduling::Iteration& iteration) {
  ir::ExprMap<Expr> at_corner;
  for (size_t level = lead.steps_end(); level < lead.loops.size(); ++level)
    at_corner.emplace(lead.loops[level].variable, ir::constant(i64, 0));
  const ir::ExprSet inner = lead.variables_from(lead.steps_end());
  for (const Axis& axis : lead.stage->definition.axes)
    lead.tile.corner.push_back(ir::substitute(iteration.roots.at(axis), at_corner));
  for (const auto& [axis, holds] : iteration.guards) {
    if (!ir::uses_any(holds, inner)) lead.tile.guards.push_back(holds);
  }
}

Tuple plan_slice(Nest& follower, size_t stage, const Plan& plan) {
  const scheduling::ScanState& scan = *scheduling::scan_of(*plan.schedule, stage);
  const Nest& lead = *plan.nests[scan.lead()];
  follower.box = follower.stage->definition.shape;
  follower.base.assign(follower.box.size(), ir::constant(i64, 0));
  const auto narrow = [&](size_t own, size_t leads, const Shape& extents) {
    follower.base[own] = arith::simplify(lead.tile.corner[leads], follower.outside);
    follower.box[own] = arith::simplify(ir::product(extents), arith::Facts());
  };
  narrow(std::ranges::find(scan.members, stage, &scheduling::ScanState::Member::stage)->position,
         scan_in(lead).position, {});
  for (const auto& [dimensions, inner] :
       cuts_of(*plan.schedule, scan, *lead.stage, "stage " + lead.stage->name)) {
    Shape extents;
    for (const size_t axis : inner) extents.push_back(lead.extents[axis]);
    narrow(dimensions.at(stage), dimensions.at(scan.lead()), extents);
  }
  Tuple last;
  for (size_t d = 0; d < follower.box.size(); ++d)
    last.push_back(follower.base[d] + follower.box[d] - 1);
  return last;
}

void fold_steps(Nest& member, const std::vector<Use>& uses) {
  const size_t position = scan_in(member).position;
  std::optional<Expr> low, high;
  for (const Use& use : uses) {
    ir::ExprSet loops;
    for (const Var& variable : ir::free_variables({use.indices[position]})) {
      if (!variable->variable().is_size) loops.insert(variable);
    }
    const auto [from, to] = use.facts.bounds(use.indices[position], loops);
    if (!use.indices[position]->is_pure() || !from || !to || !analysis::is_from_sizes(*from) ||
        !analysis::is_from_sizes(*to))
      return;
    low = arith::simplify(low ? minimum(*low, *from) : *from, arith::Facts());
    high = arith::simplify(high ? maximum(*high, *to) : *to, arith::Facts());
  }
  if (!low) return;
  const Expr count = arith::simplify(*high - *low + 1, arith::Facts());
  if (count.as_int() < 1 ||
      count.as_int() >= member.stored[position].as_int().value_or(kLargestUsefulBound))
    return;
  member.origin[position] = *low;
  member.stored[position] = count;
}

void plan_replacement(const Nest& previous, const std::vector<Use>& uses, Plan& plan) {
  const Tensor& state = previous.stage->results[0];
  const scheduling::ScanState& scan = scan_over(*plan.schedule, state->steps.back());
  const Nest& lead = *plan.nests[scan.lead()];
  Nest& member = *plan.nests[std::ranges::find_if(scan.members, [&](const auto& each) {
                               return scan_in(*plan.nests[each.stage]).previous == state;
                             })->stage];
  const bool is_in_place = std::ranges::all_of(
      uses, [&](const Use& use) { return is_before_replacement(use, member, lead, plan); });
  const ir::Buffer& kept = previous.buffers[0];
  member.next_state = is_in_place ? kept
                                  : ir::make_buffer({member.stage->name + ".next", kept.shape(),
                                                     kept.dtype(), kept->scope});

  for (size_t level = member.is_follower ? 0 : lead.steps_end(); level < member.loops.size();
       ++level) {
    if (kept->scope != Scope::Local || !member.loops[level].is_thread()) continue;
    refuse<ScheduleError>(
        "{}: each thread would replace only a part of its own Local copy of {}. Keep that in "
        "Shared memory with no threads outside the steps, or leave the loop unbound.",
        member.loops[level].axis->origin, state.name());
  }
}

void check_scan(const Nest& nest, const Plan& plan) {
  if (nest.is_follower || nest.definition.is<ir::Scan>()) check_bound_loops(nest, plan);
  const Tensor& result = nest.stage->results[0];
  if (result->steps.empty()) return;
  const std::vector<const Loop*> around = enclosing_loops(nest, plan);
  for (const Axis& step : result->steps) {
    const Nest& lead = *plan.nests[scan_over(*plan.schedule, step).lead()];
    const bool is_kept =
        result->kind == ir::Operation::Kind::Previous && step.same_as(result->steps.back());
    const Loop& steps = lead.loops[lead.steps_end() - 1];
    if (!is_kept && std::ranges::count(around, &steps) == 0) {
      refuse<ScheduleError>(
          "{}: it has another value in each step of {}. Compute it at {} or further in.",
          nest.stage->attachment->origin, lead.stage->name, steps.variable.name());
    }
    for (size_t level = 0; level < lead.steps_begin() && nest.scope == Scope::Shared; ++level) {
      if (!lead.loops[level].is_thread()) continue;
      refuse<ScheduleError>(
          "{}: each thread then runs steps of its own, so {} cannot be shared among them. Leave "
          "that stage Local and unbound, or reorder the threads inside the steps.",
          lead.loops[level].axis->origin, nest.stage->name);
    }
  }
}

}  // namespace tenter::lowering
