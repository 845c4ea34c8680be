// What a scheduler finds in a schedule: which stages are stored, and which are still its to choose.
#pragma once

#include <unordered_set>

#include "schedule/state.h"

namespace tenter::autoschedule {

/// A schedule's stored stages as they will run, with the inlined ones expanded. Entries are by the
/// stage's place in the schedule, and describe it as it was when this was made.
struct Dataflow {
  explicit Dataflow(const scheduling::State& schedule);

  std::vector<std::optional<ir::Definition>> definitions;  ///< nothing if inlined or unused
  std::vector<std::vector<size_t>> readers;                ///< consumers first
};

/// Whether a stage is a scan's state, or runs in its step.
bool is_in_scan(const scheduling::State& schedule, size_t stage);

/// Which decisions are left to the scheduler, given the steps that a schedule already has. For a
/// stage that is made later, all are.
class Freedoms {
 public:
  explicit Freedoms(const scheduling::State& schedule);

  /// Whether a stage has had no step, so that its loops may be chosen.
  bool may_schedule(size_t stage) const { return limit(stage) != Limit::Everything; }
  /// Whether it may also be inlined, merged or attached: no step made it, or needs its buffer.
  bool may_move(size_t stage) const { return limit(stage) == Limit::None; }
  /// Whether it must join its readers' kernel where it can, to keep a transient out of memory.
  bool must_join(size_t stage) const { return members_.contains(stage); }
  /// Leaves nothing open for a stage.
  void settle(size_t stage);

 private:
  enum class Limit : uint8_t { None, Place, Everything };
  Limit limit(size_t stage) const { return stage < limits_.size() ? limits_[stage] : Limit::None; }

  std::vector<Limit> limits_;
  std::unordered_set<size_t> members_;
};

}  // namespace tenter::autoschedule
