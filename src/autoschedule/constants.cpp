#include "autoschedule/constants.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "autoschedule/numbers.h"
#include "autoschedule/sketch.h"
#include "ir/walk.h"

namespace tenter::autoschedule {
namespace {

using scheduling::StageState;

thread_local bool held_copies_are_free = true;

// What a map would bring to its readers if it were inlined, with the maps that it reads.
struct Formula {
  double bytes = 0;  // of the data behind it
  double cost = 0;   // of one element
};

// How the calls use a stage, themselves or through stages that may be inlined.
struct CallUse {
  double elements = 0;
  bool is_by_map = false;
};

std::vector<Formula> formulas_of(const scheduling::State& schedule) {
  std::vector<Formula> formulas(schedule.stages.size());
  for (const size_t s : schedule.order) {
    const StageState& stage = schedule.stages[s];
    if (!ir::depends_on_constants_alone(stage.results[0]) || !stage.definition.is<ir::Map>())
      continue;
    formulas[s].cost = cost_of(stage.definition.values());
    for (const Tensor& input : stage.definition.inputs()) {
      const StageState* producer = schedule.stage_of(input);
      const Formula behind = producer != nullptr && producer->definition.is<ir::Map>()
                                 ? formulas[schedule.stage_index.at(input)]
                                 : Formula{estimated_bytes(input)};
      formulas[s].bytes += std::min(behind.bytes, estimated_bytes(input));
      if (behind.bytes < estimated_bytes(input)) formulas[s].cost += behind.cost;
    }
  }
  return formulas;
}

// Whether a map is a slice or a transpose that costs its readers nothing. Any suits a reduction,
// which packs its operands. A map needs its rows to stay contiguous.
bool is_free_view(const Definition& map, const CallUse& use) {
  const Expr& value = map.values()[0];
  return map.values().size() == 1 && value->op == ir::Op::Read &&
         std::ranges::none_of(value->args, [](const Expr& e) { return e->reads_memory(); }) &&
         (!use.is_by_map || map.axes.empty() || stride_of(value, map.axes.back()) == 1);
}

bool is_worth_storing(const StageState& stage, const Formula& formula, const CallUse& use) {
  if (!stage.definition.is<ir::Map>()) return true;
  if (is_free_view(stage.definition, use)) return false;
  if (estimated_bytes(stage.results[0]) <= formula.bytes) return true;
  return formula.cost > kCostOfMemory && use.elements >= estimate(stage.definition.shape);
}

}  // namespace

HeldCopies::HeldCopies(bool are_free) : were_free_(std::exchange(held_copies_are_free, are_free)) {}
HeldCopies::~HeldCopies() { held_copies_are_free = were_free_; }
bool HeldCopies::are_free() { return held_copies_are_free; }

double bytes_of_constants(const scheduling::State& schedule) {
  double bytes = 0;
  for (const Tensor& tensor : schedule.tensors)
    bytes += ir::is_constant_tensor(tensor) ? estimated_bytes(tensor) : 0;
  return bytes;
}

double bytes_made_from_constants(const scheduling::State& schedule) {
  double bytes = 0;
  for (const StageState& stage : schedule.stages) {
    if (!stage.is_inlined && !stage.attachment && ir::depends_on_constants_alone(stage.results[0]))
      bytes += estimated_bytes(stage.results[0]);
  }
  return bytes;
}

std::vector<size_t> constants_to_store(const scheduling::State& schedule) {
  std::vector<size_t> stored;
  if (std::ranges::none_of(schedule.tensors, ir::is_constant_tensor)) return stored;
  const std::vector<Formula> formulas = formulas_of(schedule);
  std::vector<CallUse> uses(schedule.stages.size());
  for (const size_t s : schedule.order | std::views::reverse) {
    const StageState& stage = schedule.stages[s];
    CallUse use{std::max(iterations(stage.definition), 1.0), stage.definition.is<ir::Map>()};
    if (ir::depends_on_constants_alone(stage.results[0]) && !stage.is_output && !stage.attachment) {
      use = uses[s];
      if (use.elements == 0) continue;
      if (!stage.is_inlined && is_worth_storing(stage, formulas[s], use)) {
        stored.push_back(s);
        continue;
      }
    }
    for (const Tensor& input : stage.definition.inputs()) {
      const auto found = schedule.stage_index.find(input);
      if (found == schedule.stage_index.end()) continue;
      uses[found->second].elements += use.elements;
      uses[found->second].is_by_map |= use.is_by_map;
    }
  }
  return stored;
}

}  // namespace tenter::autoschedule
