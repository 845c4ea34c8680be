// Automatic schedules, from definitions alone and with no measuring.
//
// A sketch is a plain function from a few knobs to a schedule, as a user's template is. It inlines
// cheap maps, puts the other stages into groups that run together, and schedules each group with
// the public primitives, whose rules keep it right. It chooses by price: it lists the
// ways to run each stage, works out the cycles of each, and takes the cheapest. Its knobs then pick
// among the next cheapest, and `tune/` searches them.
#pragma once

#include <functional>

#include "analysis/estimate.h"
#include "analysis/reads.h"
#include "autoschedule/dataflow.h"
#include "autoschedule/knobs.h"
#include "autoschedule/loops.h"
#include "target/machine.h"
#include "tenter/schedule.h"

namespace tenter::autoschedule {

using namespace analysis;
using ir::Definition;
using target::Machine;

/// A schedule for any definition. With each knob at its first option, this is `auto_schedule`.
/// Call it on the deep stack.
Schedule sketch(const std::vector<Tensor>& outputs, const Machine& machine, Trial& trial);

/// The cycles that a schedule is expected to take, at the sizes that are assumed when it is called.
using TimeModel = std::function<double()>;
/// Schedules the stages that have no steps yet. Only a CPU's schedule gets a model.
TimeModel finish_schedule(Schedule& schedule, const Machine& machine, Trial& trial);
/// `general`, after versions of their own for the small sizes that it would serve badly.
Schedule with_versions(Schedule general, const TimeModel& general_time, const Machine& machine);

/// About what it costs a CPU to store an element and load it again, in simple operations.
constexpr double kCostOfStoring = 4;
/// The same for an element that must go by way of memory.
constexpr double kCostOfMemory = 16;
/// Inlines each map whose repeated work is at most `cost_of_storing` operations an element.
void inline_by_cost(Schedule& schedule, double cost_of_storing);
/// Gives stages of their own to the parts of maps that cost more to repeat than to store.
void hoist_by_cost(Schedule& schedule, const Freedoms& freedoms, double cost_of_storing);

/// So many f32 terms, added in a row, err by at most 1.5e-5 of the sum of their magnitudes.
/// Adding each block's sums to the totals then takes under 1% more instructions.
constexpr int64_t kTermsInBlock = 512;
/// Makes a stage accumulate in blocks of `terms`, if it is a float sum that may pass kTermsInBlock.
/// `finish_schedule` ends by calling it for each stage that has no blocks yet.
void block_if_long(Schedule& schedule, const Tensor& tensor, int64_t terms = kTermsInBlock);

/// Whether a stage is a reduction that adds floats.
bool is_float_sum(const Definition& definition);

/// Gives each prefix that has no steps yet a schedule that takes linear time.
void carry_prefixes(Schedule& schedule, const Machine& machine);

namespace gpu {
/// Computes each large transient (see transients.h) inside the kernels that reduce it.
void tile_transients(Schedule& schedule, const Machine& machine);
}  // namespace gpu

/// The parts of `finish_schedule` for each kind of machine.
TimeModel sketch_for_cpu(Schedule& schedule, const Freedoms& freedoms, const Machine& machine,
                         Trial& trial);
void sketch_for_gpu(Schedule& schedule, const Freedoms& freedoms, const Machine& machine,
                    Trial& trial);

}  // namespace tenter::autoschedule
