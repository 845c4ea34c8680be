// Chooses the parts of maps that get stages of their own: the reverse of inlining.
#include <algorithm>
#include <ranges>
#include <set>

#include "analysis/repeats.h"
#include "autoschedule/sketch.h"
#include "autoschedule/space.h"
#include "ir/walk.h"

namespace tenter::autoschedule {
namespace {

// Past this many nodes in a formula, the search would take longer than compiling it.
constexpr size_t kLargestSearched = 2000;
// A table is stored whole, so it should fit in a core's second cache.
constexpr double kLargestTable = 1 << 16;
// The floats in a vector of 512 bits.
constexpr double kTypicalLanes = 16;

// The work that each element of `map` is spared on average, if each node takes `work_of`.
double saving(const Definition& map, const Repeats& repeats, double cost_of_storing,
              const std::function<double(const Expr&)>& work_of) {
  const auto work = [&](const Tuple& exprs) {
    double operations = 0;
    for (const Expr& e : ir::post_order(exprs)) operations += work_of(e);
    return operations;
  };
  Tuple parts;
  for (const Repeats::Use& use : repeats.uses) parts.push_back(use.part);
  const Tuple& values = repeats.shared.values();
  const double share = estimate(repeats.shared.shape) / std::max(estimate(map.shape), 1.0);
  return work(parts) - static_cast<double>(parts.size()) -
         share * (work(values) + cost_of_storing * static_cast<double>(values.size()));
}

// The last axes, as many as it takes to fill a vector.
ir::ExprSet axes_in_lanes(const Definition& map) {
  ir::ExprSet axes;
  double elements = 1;
  for (size_t d = map.axes.size(); d-- > 0 && elements < kTypicalLanes;) {
    axes.insert(map.axes[d]);
    elements *= static_cast<double>(estimate(map.shape[d]));
  }
  return axes;
}

bool pays_to_separate(const Definition& map, const Repeats& repeats, double cost_of_storing) {
  constexpr double kCostOfAGather = 4;
  if (repeats.uses.empty()) return false;
  ir::ExprSet in_lanes = axes_in_lanes(map);
  in_lanes.merge(axes_in_lanes(repeats.shared));
  const auto is_uneven = [&](const Expr& index) {
    return ir::uses_any(index, in_lanes) &&
           (index->contains(ir::Op::Div) || index->contains(ir::Op::Cast));
  };
  const auto work_of = [&](const Expr& e) {
    if (e->op == ir::Op::Read) return std::ranges::any_of(e->args, is_uneven) ? kCostOfAGather : 1;
    return e->reads_memory() ? operations_of(e) : 0;  // the rest can go into tables
  };
  // A pass may have to go by way of a farther cache, so it must save as much again.
  return saving(map, repeats, cost_of_storing, work_of) >= cost_of_storing;
}

// The dimensions used by each subexpression that is invariant in an outer loop, and so needs a
// table. The compiler itself hoists those that are invariant in the inner loops.
std::set<std::vector<size_t>, std::greater<>> dimensions_of_invariants(const Definition& map) {
  AccessFinder finder(Tuple(map.axes.begin(), map.axes.end()), {});
  std::set<std::vector<size_t>, std::greater<>> sets;
  for (const Expr& e : ir::post_order(map.values())) {
    std::vector<size_t> used;
    bool has_gap = false, needs_table = false;
    for (size_t d = 0; d < map.axes.size(); ++d) {
      if (has(finder.uses(e), d)) {
        used.push_back(d);
        needs_table = has_gap;
      } else {
        has_gap = has_gap || estimate(map.shape[d]) > 1;
      }
    }
    if (needs_table && e->op != ir::Op::Read && e.dtype().is_float()) sets.insert(used);
  }
  return sets;
}

// A table over two sizes would grow with their product.
bool is_small(const Shape& table) {
  const auto is_symbolic = [](const Expr& extent) { return !extent.as_int(); };
  return estimate(table) <= kLargestTable && std::ranges::count_if(table, is_symbolic) <= 1;
}

void hoist_tables(Schedule& schedule, const Tensor& tensor, double cost_of_storing) {
  const auto map = [&]() -> const Definition& { return schedule->stage_of(tensor)->definition; };
  for (const std::vector<size_t>& kept : dimensions_of_invariants(map())) {
    const Repeats repeats = invariant_parts(map(), kept);
    if (repeats.uses.empty() || !is_small(repeats.shared.shape)) continue;
    // A part outside the inner loops runs as scalars, once for all their vectors.
    const auto inner = map().shape.begin() + static_cast<ptrdiff_t>(kept.back()) + 1;
    const double vectors = std::max(estimate(Shape(inner, map().shape.end())) / kTypicalLanes, 1.0);
    const auto work_of = [](const Expr& e) { return e->op == ir::Op::Read ? 1 : operations_of(e); };
    if (saving(map(), repeats, cost_of_storing, work_of) < vectors) continue;
    std::vector<Axis> axes;
    for (const size_t d : kept) axes.push_back(map().axes[d]);
    schedule.hoist(tensor, axes);
  }
}

// For each stage, the share of its elements that the outputs need. A gather may read few of a huge
// map's, and then that map must stay free to be inlined.
std::vector<double> shares_needed(const scheduling::State& schedule) {
  std::vector<double> shares(schedule.stages.size());
  for (const size_t s : schedule.order | std::views::reverse) {
    const scheduling::StageState& stage = schedule.stages[s];
    shares[s] = stage.is_output ? 1 : std::min(shares[s], 1.0);
    for (const Expr& read : ir::find_all(stage.definition.expressions(), ir::Op::Read)) {
      const auto found = schedule.stage_index.find(read->tensor());
      if (found == schedule.stage_index.end()) continue;
      shares[found->second] += shares[s] * iterations(stage.definition) /
                               std::max(estimate(read->tensor().shape()), 1.0);
    }
  }
  return shares;
}

}  // namespace

void hoist_by_cost(Schedule& schedule, const Freedoms& freedoms, double cost_of_storing) {
  // A new pass joins the list, as it may have parts of its own.
  std::vector<size_t> stages = schedule->order;
  const std::vector<double> needed = shares_needed(*schedule.operator->());
  std::erase_if(stages,
                [&](size_t s) { return schedule->stages[s].is_inlined || needed[s] < 0.5; });
  for (size_t turn = 0; turn < stages.size(); ++turn) {
    const size_t s = stages[turn];
    const Definition map = schedule->stages[s].definition;
    const Tensor tensor = schedule->stages[s].results[0];
    if (!freedoms.may_schedule(s) || !map.is<ir::Map>() || map.axes.size() < 2 ||
        !case_axes(map).empty() || ir::post_order(map.values()).size() > kLargestSearched) {
      continue;
    }
    for (size_t d = 0; d < map.axes.size(); ++d) {
      if (!pays_to_separate(map, shifted_parts(map, d), cost_of_storing)) continue;
      schedule.separate(tensor, map.axes[d]);
      stages.push_back(schedule->stages.size() - 1);
      break;
    }
    hoist_tables(schedule, tensor, cost_of_storing);
  }
}

}  // namespace tenter::autoschedule
