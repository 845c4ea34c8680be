// Picks the sketch for a machine. With its default knobs, that is `auto_schedule`.
#include "autoschedule/sketch.h"

#include "autoschedule/cached.h"
#include "autoschedule/scans.h"
#include "support/deep_stack.h"
#include "support/exported.h"
#include "tenter/auto_schedule.h"

namespace tenter {
namespace autoschedule {

TimeModel finish_schedule(Schedule& schedule, const Machine& machine, Trial& trial) {
  carry_prefixes(schedule, machine);
  if (machine.is_gpu()) gpu::tile_transients(schedule, machine);
  const Freedoms freedoms(*schedule.operator->());
  const Freedoms outside_scans = schedule_scans(schedule, freedoms, machine, trial);
  TimeModel time;
  if (machine.is_gpu()) {
    sketch_for_gpu(schedule, outside_scans, machine, trial);
  } else {
    time = sketch_for_cpu(schedule, outside_scans, machine, trial);
  }
  const Dataflow flow(*schedule.operator->());
  for (size_t s = 0; s < schedule->stages.size(); ++s) {
    const scheduling::StageState& stage = schedule->stages[s];
    if (flow.definitions[s] && freedoms.may_schedule(s) && !stage.block_terms)
      block_if_long(schedule, stage.results[0]);
  }
  return time;
}

Schedule sketch(const std::vector<Tensor>& outputs, const Machine& machine, Trial& trial) {
  Schedule schedule(outputs);
  const TimeModel time = finish_schedule(schedule, machine, trial);
  return time ? with_versions(std::move(schedule), time, machine) : std::move(schedule);
}

}  // namespace autoschedule

Schedule auto_schedule(const std::vector<Tensor>& outputs, const Target& target) {
  return support::on_deep_stack(
      [&] { return autoschedule::cached_sketch(outputs, target::machine_of(target)); });
}

template <class>
Kernel auto_build(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                  const Target& target) {
  std::vector<Tensor> arguments = inputs;
  arguments.insert(arguments.end(), outputs.begin(), outputs.end());
  return build(auto_schedule(outputs, target), arguments, target);
}
template TENTER_EXPORTED Kernel auto_build<>(const std::vector<Tensor>&, const std::vector<Tensor>&,
                                             const Target&);

void auto_schedule_rest(Schedule& schedule, const Target& target) {
  support::run_on_deep_stack([&] {
    // On a copy, so that a refusal leaves the schedule as it was. Its stages' handles stay good.
    Schedule finished = schedule;
    Trial defaults;
    autoschedule::finish_schedule(finished, target::machine_of(target), defaults);
    *schedule.operator->() = std::move(*finished.operator->());
  });
}

}  // namespace tenter
