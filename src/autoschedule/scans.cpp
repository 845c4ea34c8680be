// Brings readers into scans, and hands each scan to its target's scheduler.
#include "autoschedule/scans.h"

#include <algorithm>

#include "ir/scan.h"
#include "ir/walk.h"
#include "schedule/scans.h"
#include "tenter/auto_schedule.h"

namespace tenter::autoschedule {
namespace {

// A reader may join a scan if it leaves this many independent elements, enough for a vector.
constexpr double kEnoughIndependent = 16;

double independent_elements(const scheduling::State& schedule, size_t scan) {
  const ScanKernel kernel(schedule, Dataflow(schedule), schedule.scans[scan]);
  return kernel.tiles(kernel.smallest_tile());
}

// The map that is the only reader of a reduction, and has its shape.
std::optional<Tensor> epilogue_of(const scheduling::State& schedule, const Dataflow& flow,
                                  const Freedoms& freedoms, size_t stage) {
  const scheduling::StageState& sum = schedule.stages[stage];
  if (!sum.definition.reduction() || sum.is_output || flow.readers[stage].size() != 1) return {};
  const scheduling::StageState& map = schedule.stages[flow.readers[stage][0]];
  const bool fits =
      freedoms.may_move(flow.readers[stage][0]) &&
      std::ranges::equal(map.definition.shape, sum.definition.shape, ir::ByIdentity());
  return fits ? std::optional(map.results[0]) : std::nullopt;
}

// Computes all that read every step of `state` in its scan, so that it need not be stored.
// Does nothing, and returns false, if one cannot join.
bool join_readers(Schedule& schedule, const Freedoms& freedoms, size_t scan, const Tensor& state,
                  bool with_epilogues) {
  const scheduling::State& before = *schedule.operator->();
  const Dataflow flow(before);
  const Tensor next = before.stage_of(state)->definition.inputs()[0];
  Schedule joined = schedule;
  try {
    for (const size_t s : flow.readers[before.stage_index.at(state)]) {
      if (!reads_every_step(*flow.definitions[s], state, state->scan->position)) continue;
      // A product is faster over all the steps at once.
      if (!freedoms.may_move(s) || iterations(*flow.definitions[s]) > estimate(state.shape()))
        return false;
      const Tensor& reader = before.stages[s].results[0];
      const auto map = with_epilogues ? epilogue_of(before, flow, freedoms, s) : std::nullopt;
      if (map) joined[*map].inline_reduction(reader);
      joined[map.value_or(reader)].compute_with(state);
    }
  } catch (const ScheduleError&) {
    return false;
  }
  if (joined->trace.size() == before.trace.size()) return true;
  // The state's next value now has a second reader, so inlining would compute it twice.
  if (!next->steps.empty() && before.stage_of(next)->is_inlined &&
      freedoms.may_move(before.stage_index.at(next))) {
    joined[next].compute_root();
  }
  if (independent_elements(*joined.operator->(), scan) <
      std::min(independent_elements(before, scan), kEnoughIndependent)) {
    return false;
  }
  *schedule.operator->() = std::move(*joined.operator->());
  return true;
}

// Whether the scan is needed, and no step has touched a stored stage in it.
bool is_open(const scheduling::State& schedule, const Freedoms& freedoms, size_t scan) {
  const Dataflow flow(schedule);
  return flow.definitions[schedule.scans[scan].lead()] &&
         std::ranges::all_of(ScanKernel(schedule, flow, schedule.scans[scan]).stages,
                             [&](const StepStage& own) { return freedoms.may_move(own.stage); });
}

}  // namespace

Freedoms schedule_scans(Schedule& schedule, const Freedoms& freedoms, const Machine& machine,
                        Trial& trial) {
  const scheduling::State& state = *schedule.operator->();
  if (state.scans.empty()) return freedoms;
  inline_cheap_maps(schedule);
  const size_t given = state.stages.size();
  Freedoms left = freedoms;
  // An outer scan comes after those in its step.
  for (size_t scan = state.scans.size(); scan-- > 0;) {
    const Tensor first = state.stages[state.scans[scan].lead()].results[0];
    const bool is_inner = !first->steps.empty();
    if ((is_inner && machine.is_gpu()) || !is_open(state, freedoms, scan)) continue;
    for (const Tensor& result : is_inner ? std::vector<Tensor>() : ir::siblings(first)) {
      if (!state.stage_of(result)->is_output && !join_readers(schedule, left, scan, result, true))
        join_readers(schedule, left, scan, result, false);
    }
    if (!is_inner) {
      const ScanKernel plain(state, Dataflow(state), state.scans[scan]);
      for (const StepStage& stage : plain.stages) {
        if (!stage.position) carry_whole(schedule, stage.tensor);
      }
    }
    const ScanKernel kernel(state, Dataflow(state), state.scans[scan]);
    std::vector<size_t> stages;
    for (const StepStage& stage : kernel.stages) stages.push_back(stage.stage);
    const KernelScope scope(state, stages);
    (machine.is_gpu() ? schedule_scan_for_gpu : schedule_scan_for_cpu)(schedule, kernel, machine,
                                                                       trial);
  }
  for (size_t s = 0; s < state.stages.size(); ++s) {
    if (is_in_scan(state, s) || state.stages[s].is_inlined ||
        (s >= given && state.stages[s].layout))
      left.settle(s);
  }
  return left;
}

}  // namespace tenter::autoschedule
