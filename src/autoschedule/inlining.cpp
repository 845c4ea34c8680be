// Chooses the maps to inline.
#include <algorithm>

#include "autoschedule/iteration.h"
#include "autoschedule/sketch.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/operation.h"
#include "ir/state.h"
#include "ir/walk.h"
#include "schedule/primitives.h"
#include "schedule/scans.h"
#include "support/deep_stack.h"
#include "tenter/auto_schedule.h"

namespace tenter {
namespace {

using namespace analysis;
using scheduling::StageState;
using scheduling::State;

// Past this many nodes, a body gains nothing more and compiles slowly.
constexpr double kLargestInlined = 400;
// Likewise past this many stages that each divide the indices of the next, as reshapes do.
constexpr int kMostDivided = 3;

bool can_inline(const State& state, const StageState& stage) {
  return !stage.is_output && !stage.results[0]->overwrites && stage.definition.is<ir::Map>() &&
         !stage.attachment && !stage.layout && stage.row_padding == 0 &&
         stage.scope == Scope::Global && stage.pipeline_depth == 1 &&
         !work_on_loops(state, stage) && !scheduling::holds_state(stage) &&
         !scheduling::scan_of(state, state.stage_index.at(stage.results[0]));
}

// How often a stage is computed: once, or in each step of the scans around it.
double runs_of(const StageState& stage) {
  return static_cast<double>(points(scheduling::steps_around(stage)));
}

// How a stage is read.
struct Demand {
  double elements = 0;      // in all
  bool is_in_lanes = true;  // whether each reader's last axis is its last index
  bool is_by_rows = true;   // whether each reader's rows follow its own, so that they can be fused
  bool is_by_update = false;
  bool is_by_reductions = true;
  bool keeps_cases = true;  // whether each case axis stays an axis of each reader, or is fixed
};

// An update that read its base through an inlined part could not overwrite it.
bool is_update(const ir::Definition& definition) {
  const auto* scatter = std::get_if<ir::Scatter>(&definition.kind);
  return scatter != nullptr && ir::start_of_box(scatter->reduction, scatter->destination);
}

std::vector<Demand> demands(const State& state) {
  std::vector<Demand> all(state.stages.size());
  std::vector<ir::ExprSet> cases;
  for (const StageState& stage : state.stages) cases.push_back(case_axes(stage.definition));
  for (size_t r = 0; r < state.stages.size(); ++r) {
    const StageState& reader = state.stages[r];
    const std::vector<Axis>& axes = reader.definition.axes;
    for (const Expr& read : ir::find_all(reader.definition.expressions(), ir::Op::Read)) {
      const auto found = state.stage_index.find(read->tensor());
      if (found == state.stage_index.end()) continue;
      Demand& demand = all[found->second];
      double elements = iterations(reader.definition) * runs_of(reader);
      for (size_t d = 0; d < axes.size(); ++d) {
        if (cases[r].contains(axes[d]) && !ir::uses(read, axes[d]))
          elements /= static_cast<double>(estimate(reader.definition.shape[d]));
      }
      demand.elements += elements;
      const std::vector<Axis>& own = state.stages[found->second].definition.axes;
      for (size_t d = 0; d < own.size() && !cases[found->second].empty(); ++d) {
        if (cases[found->second].contains(own[d]) && !read->args[d]->args.empty())
          demand.keeps_cases = false;
      }
      demand.is_by_reductions = demand.is_by_reductions && reader.definition.is<ir::Reduce>();
      demand.is_by_update = demand.is_by_update || is_update(reader.definition);
      if (axes.empty() || read->args.empty()) continue;
      const Shape& shape = read->tensor().shape();
      const auto rows = std::ranges::find_if(shape, [](const Expr& e) { return e.as_int() != 1; });
      demand.is_in_lanes = demand.is_in_lanes && read->args.back().same_as(axes.back());
      demand.is_by_rows = demand.is_by_rows && (rows == shape.end() ||
                                                !read->args[rows - shape.begin()]->reads_memory());
    }
  }
  return all;
}

bool varies_by_lane(const Expr& e, const ir::Definition& definition) {
  return definition.axes.empty() || ir::uses(e, definition.axes.back());
}

// A map's cost, in which what is the same along a whole row counts for little.
double cost_in_lanes(const ir::Definition& definition) {
  Tuple hoisted;
  ir::visit(definition.values(), [&](const Expr& e) {
    const bool varies = varies_by_lane(e, definition);
    if (!varies) hoisted.push_back(e);
    return varies;
  });
  // Likewise a pad around whole rows: tiles in the interior drop its test.
  const Expr& value = definition.values()[0];
  const bool pads_rows = value->op == ir::Op::Select && !value->args[0]->reads_memory() &&
                         !varies_by_lane(value->args[0], definition);
  return cost_of(definition.values()) - 0.875 * cost_of(hoisted) - (pads_rows ? 0.75 : 0);
}

// Whether a table of one dimension repeats every few entries, as for a resize by 2 or 4. In vector
// lanes its weights are then constants, and reads through it are shuffles.
bool is_periodic_table(const ir::Definition& table) {
  constexpr int64_t kPeriod = 8;
  if (table.axes.size() != 1 || !reads_in(table).empty()) return false;
  const Var step("step"), lane("lane");
  const auto facts = arith::Facts().with_loop(step, table.shape[0]).with_loop(lane, kPeriod);
  const Tuple values = arith::simplify(
      ir::substitute(table.values(), {{table.axes[0], step * kPeriod + lane}}), facts);
  return std::ranges::all_of(values, [&](const Expr& value) {
    const Expr& index = value->op == ir::Op::Cast ? value->args[0] : value;
    return !ir::uses(value, step) || (index.dtype() == i64 && arith::affine_in(index, step));
  });
}

bool divides_indices(const Expr& read) {
  return read->contains(ir::Op::Div) || read->contains(ir::Op::Mod);
}

// Quantised weights would be several times as large if they were stored. A reduction that reads
// them often packs them instead, a block at a time.
bool is_quantised(const StageState& stage) {
  const Expr& value = stage.definition.values()[0];
  return autoschedule::unpacks_bytes(value) &&
         (ir::depends_on_constants_alone(stage.results[0]) ||
          std::ranges::any_of(reads_in(stage.definition), divides_indices));
}

// Whether each index of `read` is one of the reader's axes or a constant, as in a broadcast.
bool is_elementwise(const Expr& read) {
  return std::ranges::all_of(read->args, [](const Expr& index) { return index->args.empty(); });
}

}  // namespace

void autoschedule::inline_by_cost(Schedule& schedule, double cost_of_storing) {
  const State& state = *schedule.operator->();
  const std::vector<Demand> demand = demands(state);
  const Freedoms freedoms(state);
  std::vector<double> cost(state.stages.size()), size(state.stages.size());
  std::vector<int> divided(state.stages.size());
  for (const size_t s : state.order) {
    const StageState& stage = state.stages[s];
    if (!can_inline(state, stage) || demand[s].is_by_update) continue;
    cost[s] = demand[s].is_in_lanes && is_periodic_table(stage.definition)
                  ? 0
                  : cost_in_lanes(stage.definition);
    size[s] = static_cast<double>(ir::post_order(stage.definition.values()).size());
    Tuple reads = reads_in(stage.definition);
    for (const Expr& read : reads) {
      const auto found = state.stage_index.find(read->tensor());
      if (found == state.stage_index.end() || !state.stages[found->second].is_inlined) continue;
      cost[s] += cost[found->second];
      size[s] += size[found->second];
      divided[s] = std::max(divided[s], divided[found->second]);
    }
    if (std::ranges::any_of(reads, divides_indices)) ++divided[s];
    std::erase_if(reads, [&](const Expr& read) { return !varies_by_lane(read, stage.definition); });
    cost[s] += static_cast<double>(std::max<size_t>(reads.size(), 1) - 1);
    const double reuse =
        demand[s].elements / std::max(estimate(stage.definition.shape) * runs_of(stage), 1.0);
    const double allowed =
        demand[s].is_by_rows ? cost_of_storing : std::max(cost_of_storing, kCostOfMemory);
    if (freedoms.may_move(s) && size[s] <= kLargestInlined && divided[s] <= kMostDivided &&
        ((reuse - (demand[s].keeps_cases ? 1 : 0)) * cost[s] <= allowed ||
         (demand[s].is_by_reductions && is_quantised(stage)))) {
      schedule[stage.results[0]].compute_inline();
    }
  }
}

void inline_cheap_maps(Schedule& schedule) {
  support::run_on_deep_stack(
      [&] { autoschedule::inline_by_cost(schedule, autoschedule::kCostOfStoring); });
}

void inline_elementwise_producers(Schedule& schedule, const Tensor& consumer) {
  const State& state = *schedule.operator->();
  schedule[consumer];  // refuses a tensor that has no stage
  std::vector<const StageState*> pending{state.stage_of(consumer)};
  std::unordered_set<const StageState*> seen;
  while (!pending.empty()) {
    const Tuple reads = ir::find_all(pending.back()->definition.expressions(), ir::Op::Read);
    pending.pop_back();
    for (const Expr& read : reads) {
      const StageState* producer = state.stage_of(read->tensor());
      if (producer == nullptr || !is_elementwise(read) || !can_inline(state, *producer)) continue;
      if (!seen.insert(producer).second) continue;
      schedule[read->tensor()].compute_inline();
      pending.push_back(producer);
    }
  }
}

}  // namespace tenter
