// Picks the sketch for a machine. With its default knobs, that is `auto_schedule`.
#include "autoschedule/sketch.h"

#include <fmt/core.h>

#include <numeric>

#include "autoschedule/cached.h"
#include "autoschedule/scans.h"
#include "support/deep_stack.h"
#include "support/exported.h"
#include "tenter/auto_schedule.h"

namespace tenter {
namespace autoschedule {

namespace {

// A guide's choice stands, and the trial then only keeps a note of it.
int64_t choose_value(Trial& trial, size_t stage, std::string_view name, std::vector<int64_t> values,
                     const std::function<KnobOption(size_t)>& describe) {
  if (Guide* guide = Guide::present()) {
    std::vector<KnobOption> options;
    while (options.size() < values.size()) options.push_back(describe(options.size()));
    values = {values[guide->choose(stage, name, std::move(options))]};
  }
  return trial.choose(fmt::format("stage{}.{}", stage, name), std::move(values));
}

}  // namespace

int64_t choose_knob(Trial& trial, size_t stage, std::string_view name, int64_t usual,
                    std::vector<int64_t> others) {
  std::erase(others, usual);
  others.insert(others.begin(), usual);
  return choose_value(trial, stage, name, others,
                      [&](size_t place) { return KnobOption{std::to_string(others[place])}; });
}

size_t choose_rank(Trial& trial, size_t stage, std::string_view knob, size_t count,
                   const std::function<KnobOption(size_t rank)>& describe) {
  constexpr double kSlowdownOfARank = 0.02;  // where there is no price to go by
  std::vector<int64_t> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return static_cast<size_t>(choose_value(trial, stage, knob, ranks, [&](size_t rank) {
    if (describe) return describe(rank);
    return KnobOption{std::to_string(rank), 1 + kSlowdownOfARank * static_cast<double>(rank)};
  }));
}

Axis fused(Stage stage, const std::vector<Axis>& adjacent) {
  return adjacent.size() == 1 ? adjacent[0] : stage.fuse(adjacent);
}

TimeModel finish_schedule(Schedule& schedule, const Machine& machine, Trial& trial) {
  carry_prefixes(schedule, machine);
  if (machine.is_gpu()) tile_transients(schedule, machine);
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
