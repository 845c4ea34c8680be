// How a scan is scheduled.
//
// Each state has a stage, and the first of them leads: the whole step runs inside its loop over the
// steps, and each previous state starts just outside that loop. The lead's loops that lie further
// out cut the scan into tiles, each of which runs through the steps alone.
#pragma once

#include "schedule/primitives.h"

namespace tenter::scheduling {

/// The scan of which a stage is a member; else null.
const ScanState* scan_of(const State& state, size_t stage);
/// The same, if it is the lead.
const ScanState* scan_led_by(const State& state, size_t stage);
/// The scan whose index is `step`.
const ScanState& scan_over(const State& state, const Axis& step);
/// Whether a stage is a scan's state, or starts a previous one.
bool holds_state(const StageState& stage);

/// Whether a stage is an output, or leads a scan of which a member is.
bool makes_output(const State& state, size_t stage);
/// The indices of the scans in whose every step a stage runs, outermost first.
std::vector<Axis> steps_around(const StageState& stage);

/// The stages that must run for `stage` to, if it computes `definition`. One may be listed twice.
/// A scan's lead needs the other members and the previous states, and their readers need the lead.
std::vector<size_t> producers_of(const State& state, size_t stage, const Definition& definition);
/// The same, for its own definition.
std::vector<size_t> producers_of(const State& state, size_t stage);

/// For each stage that depends on a scan's states, one of its dimensions.
using Dimensions = std::unordered_map<size_t, size_t>;
/// The dimensions that match the lead's `dimension`, if the step never mixes its indices.
std::optional<Dimensions> independent_dimensions(const State& state, const ScanState& scan,
                                                 size_t dimension);

/// A dimension along which a scan is cut into tiles.
struct Cut {
  Dimensions dimensions;
  std::vector<size_t> inner;  ///< the lead's axes whose extents multiply to a tile's
};
/// The cuts that the loops of `lead` make. Throws a ScheduleError that starts with `origin` if its
/// tiles would not be boxes, or would need each other.
std::vector<Cut> cuts_of(const State& state, const ScanState& scan, const StageState& lead,
                         const std::string& origin);

/// `state`, with each unplaced stage of a scan attached to the lead's loops.
State with_steps_attached(State state);
/// Whether `loop` is the loop of one iteration that `with_steps_attached` puts around the steps, so
/// that the previous states have somewhere to attach.
bool is_frame(const StageState& stage, size_t loop);

/// Refuses a step that would move or replace a stage whose place its scan decides.
void require_free_of_scan(const Edit& edit, size_t stage);

}  // namespace tenter::scheduling
