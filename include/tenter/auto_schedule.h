// Schedules that nobody wrote. docs/auto-schedule.md says how they are chosen.
#pragma once

#include <vector>

#include "tenter/kernel.h"
#include "tenter/schedule.h"
#include "tenter/target.h"

#pragma GCC visibility push(default)
namespace tenter {

/// A good schedule for any definition, at once and with no measuring. It is an ordinary schedule:
/// `to_cpp` prints it to be pasted and refined.
Schedule auto_schedule(const std::vector<Tensor>& outputs, const Target& target = Target::host());

/// Short for `build(auto_schedule(outputs, target), inputs and then outputs, target)`.
template <class = void>
Kernel auto_build(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                  const Target& target = Target::host());

/// Schedules each stage that has no steps yet, as `auto_schedule` would, and leaves the others as
/// they are.
void auto_schedule_rest(Schedule& schedule, const Target& target = Target::host());

/// Inlines each map that is cheaper to compute again than to store. It leaves alone a stage that
/// has a step, `compute_root` included, or that a step made.
void inline_cheap_maps(Schedule& schedule);

/// Inlines each map that `consumer` reads one element at a time, and so on up through their inputs.
void inline_elementwise_producers(Schedule& schedule, const Tensor& consumer);

}  // namespace tenter
#pragma GCC visibility pop
