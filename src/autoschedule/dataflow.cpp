#include "autoschedule/dataflow.h"

#include <algorithm>
#include <ranges>

#include "autoschedule/constants.h"
#include "autoschedule/transients.h"
#include "schedule/inline_stages.h"
#include "schedule/primitives.h"
#include "schedule/scans.h"

namespace tenter::autoschedule {

using scheduling::Primitive;

Dataflow::Dataflow(const scheduling::State& schedule)
    : definitions(scheduling::inline_stages(schedule)), readers(definitions.size()) {
  for (const size_t reader : schedule.order | std::views::reverse) {
    if (!scheduling::makes_output(schedule, reader) && readers[reader].empty())
      definitions[reader].reset();
    if (!definitions[reader]) continue;
    for (const size_t producer : scheduling::producers_of(schedule, reader, *definitions[reader])) {
      std::vector<size_t>& list = readers[producer];
      if (list.empty() || list.back() != reader) list.push_back(reader);
    }
  }
}

bool is_in_scan(const scheduling::State& schedule, size_t stage) {
  return !schedule.stages[stage].results[0]->steps.empty() ||
         scheduling::scan_of(schedule, stage) != nullptr;
}

Freedoms::Freedoms(const scheduling::State& schedule)
    : limits_(schedule.stages.size(), Limit::None) {
  const auto limit = [&](size_t tensor, Limit to) {
    const auto found = schedule.stage_index.find(schedule.tensors[tensor]);
    if (found != schedule.stage_index.end())
      limits_[found->second] = std::max(limits_[found->second], to);
  };
  for (size_t s = 0; s < limits_.size(); ++s) {
    if (!schedule.stages[s].storage_origin.empty()) limits_[s] = Limit::Place;
    if (work_on_loops(schedule, schedule.stages[s])) limits_[s] = Limit::Everything;
  }
  for (const size_t s : constants_to_store(schedule))
    limits_[s] = std::max(limits_[s], Limit::Place);
  for (const std::vector<size_t>& kernel : Transients(schedule).kernels()) {
    limits_[kernel.back()] = std::max(limits_[kernel.back()], Limit::Place);
    members_.insert(kernel.begin(), kernel.end() - 1);
  }
  for (const scheduling::Step& step : schedule.trace | std::views::reverse) {
    if (step.primitive == Primitive::Specialize) break;
    if (row_of(step.primitive).kind != scheduling::PrimitiveRow::Kind::NewInput &&
        step.primitive != Primitive::Recompute)
      limit(step.tensor, Limit::Everything);
    if (step.primitive == Primitive::Prefetch) limit(step.others[0], Limit::Place);
  }
}

void Freedoms::settle(size_t stage) {
  limits_.resize(std::max(limits_.size(), stage + 1), Limit::None);
  limits_[stage] = Limit::Everything;
}

}  // namespace tenter::autoschedule
