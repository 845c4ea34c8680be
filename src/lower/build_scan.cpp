// Leaves a scan as a loop over its steps, each of which ends by replacing the states.
#include <algorithm>
#include <iterator>

#include "ir/scan.h"
#include "lower/scans.h"
#include "schedule/scans.h"

namespace tenter::lowering {
namespace {

using ir::Stmt;

// The members that are computed, the lead first.
std::vector<const Nest*> members_of(const Nest& lead, const Plan& plan) {
  std::vector<const Nest*> nests;
  const size_t stage = plan.schedule->stage_index.at(lead.stage->results[0]);
  for (const auto& member : scheduling::scan_of(*plan.schedule, stage)->members) {
    if (plan.nests[member.stage]) nests.push_back(&*plan.nests[member.stage]);
  }
  return nests;
}

// The loops of one state that lie inside the steps.
class Replacement {
 public:
  explicit Replacement(const NestBuilder& builder)
      : builder_(builder),
        nest_(builder.nest),
        scan_(std::get<ir::Scan>(nest_.definition.kind)),
        previous_(*builder.plan.producer_of(scan_.previous)),
        levels_(builder.levels(nest_.is_follower ? 0 : nest_.steps_end(), nest_.loops.size())),
        at_(previous_.address(ir::without(nest_.element, scan_.position))) {}

  bool is_in_place() const { return *nest_.next_state == previous_.buffers[0]; }

  Stmt compute(const Guards& guards) const {
    const ir::Buffer& next = *nest_.next_state;
    return produce(next, builder_.loops(levels_, guards, [&](const Guards& left) {
      return ir::when(all_hold(left),
                      ir::sequence({builder_.store({next}, at_, scan_.values, {}), record()}));
    }));
  }

  Stmt copy_back(const Guards& guards) const {
    return produce(
        previous_.buffers[0], builder_.bare_loops(levels_, guards, [&](const Guards& left) {
          return builder_.store(previous_.buffers, at_, {ir::load(*nest_.next_state, at_)}, left);
        }));
  }

 private:
  Stmt record() const {
    if (!nest_.is_needed[0]) return ir::nothing();
    const Tuple address = nest_.address(nest_.element);
    const Expr &slice = address[scan_.position], &slices = nest_.stored[scan_.position];
    const Stmt store =
        builder_.store(nest_.buffers, address, {ir::load(*nest_.next_state, at_)}, {});
    return slices.same_as(nest_.definition.shape[scan_.position])
               ? store
               : ir::when(slice >= 0 && slice < slices, store);
  }

  Stmt produce(const ir::Buffer& buffer, const Stmt& body) const {
    return ir::make(ir::Produce{nest_.stage->name, {}, {buffer}, body});
  }

  const NestBuilder& builder_;
  const Nest& nest_;
  const ir::Scan& scan_;
  const Nest& previous_;
  Levels levels_;
  Tuple at_;
};

}  // namespace

std::vector<ir::Buffer> results_of_scan(const Nest& lead, const Plan& plan) {
  std::vector<ir::Buffer> results;
  for (const Nest* member : members_of(lead, plan))
    std::ranges::copy(member->needed(member->buffers), std::back_inserter(results));
  return results;
}

Stmt build_state(const NestBuilder& builder) {
  const Nest& nest = builder.nest;
  if (nest.is_follower) return Replacement(builder).compute(nest.guards);

  std::vector<NestBuilder> delayed;
  std::vector<ir::Buffer> second_buffers;
  for (const Nest* member : members_of(nest, builder.plan)) {
    const NestBuilder own(builder.plan, *member);
    if (!member->next_state || Replacement(own).is_in_place()) continue;
    delayed.push_back(own);
    second_buffers.push_back(*member->next_state);
  }
  // The other stages are attached to the last loop over the steps, so they come before this.
  const auto end_of_step = [&](const Guards& guards) {
    std::vector<Stmt> statements{Replacement(builder).compute(guards)};
    for (const NestBuilder& own : delayed)
      statements.push_back(
          Replacement(own).copy_back(own.nest.is_follower ? own.nest.guards : guards));
    return ir::sequence(statements);
  };
  const auto all_steps = [&](const Guards& guards) {
    const Stmt steps =
        builder.loops(builder.levels(nest.steps_begin(), nest.steps_end()), guards, end_of_step);
    return second_buffers.empty() ? steps : ir::make(ir::Allocate{second_buffers, steps});
  };
  return ir::make(
      ir::Produce{nest.stage->name,
                  {},
                  results_of_scan(nest, builder.plan),
                  builder.loops(builder.levels(0, nest.steps_begin()), nest.guards, all_steps)});
}

}  // namespace tenter::lowering
