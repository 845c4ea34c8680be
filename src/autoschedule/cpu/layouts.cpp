// Neighbouring stages must agree on a layout, or each would transpose what the last one wrote. So
// the tensors of one rank that feed each other form a family, which changes as a whole, and is
// converted only at its ends, as a part of the reads and writes there.
#include "autoschedule/cpu/layouts.h"

#include <algorithm>
#include <bit>
#include <boost/pending/disjoint_sets.hpp>
#include <numeric>
#include <ranges>
#include <set>

#include "autoschedule/numbers.h"
#include "ir/operation.h"

namespace tenter::autoschedule::cpu {
namespace {

// A matrix has no need of it: a product can take its lanes along either side.
constexpr size_t kLeastRank = 3;
// The prices leave out misses, so a layout must gain this share to be believed.
constexpr double kLeastGainOfALayout = 0.01;

struct Family {
  std::vector<size_t> members;
  std::set<size_t> touching;  // the members and their readers
  Layouts layouts;
};

bool may_lay_out(const scheduling::State& schedule, const Dataflow& flow, const Freedoms& freedoms,
                 size_t s) {
  const scheduling::StageState& stage = schedule.stages[s];
  const auto is_open = [&](size_t other) {
    return freedoms.may_schedule(other) && !is_in_scan(schedule, other) &&
           schedule.stages[other].loops.size() < analysis::kMostAxes;
  };
  return flow.definitions[s] && freedoms.may_move(s) && !freedoms.must_join(s) &&
         !stage.is_output && !stage.definition.is<ir::Scatter>() &&
         stage.definition.shape.size() >= kLeastRank &&
         !ir::depends_on_constants_alone(stage.results[0]) && is_open(s) &&
         std::ranges::all_of(flow.readers[s], is_open);
}

std::map<size_t, Family> families_of(const scheduling::State& schedule, const Dataflow& flow,
                                     const Freedoms& freedoms) {
  std::set<size_t> open;
  for (const size_t s : schedule.order) {
    if (may_lay_out(schedule, flow, freedoms, s)) open.insert(s);
  }
  const auto rank = [&](size_t s) { return schedule.stages[s].definition.shape.size(); };
  boost::disjoint_sets_with_storage<> sets(schedule.stages.size());
  for (const size_t s : open) {
    for (const size_t reader : flow.readers[s]) {
      if (open.contains(reader) && rank(reader) == rank(s)) sets.union_set(s, reader);
    }
  }
  std::map<size_t, Family> families;
  for (const size_t s : open) {
    Family& family = families[sets.find_set(s)];
    family.members.push_back(s);
    family.touching.insert(s);
    family.touching.insert(flow.readers[s].begin(), flow.readers[s].end());
  }
  return families;
}

// The dimension of a reduction's result along which only its weights vary, if there is one.
std::optional<size_t> channel_of(const Space& space) {
  AxisSet spatial = 0;
  for (size_t axis = 0; axis < space.axes.size(); ++axis) {
    if (!space.axes[axis].is_reduce && space.axes[axis].count > 1) spatial |= only(axis);
  }
  for (const Operand& operand : space.operands | std::views::reverse) {
    const Tensor& tensor = operand.access.tensor;
    const bool is_given =
        tensor->kind == ir::Operation::Kind::Placeholder || ir::depends_on_constants_alone(tensor);
    if (is_given && std::has_single_bit(operand.access.uses & spatial))
      return std::countr_zero(operand.access.uses & spatial);
  }
  return std::nullopt;
}

// The dimension of a map along which its largest read is dense, if there is one.
std::optional<size_t> dense_dimension_of(const Space& space) {
  const auto largest = std::ranges::max_element(space.element.reads, {}, &Access::tensor_bytes);
  if (largest == space.element.reads.end()) return std::nullopt;
  for (size_t axis = 0; axis < space.axes.size(); ++axis) {
    if (largest->strides[axis] == 1 && space.axes[axis].count > 1) return axis;
  }
  return std::nullopt;
}

// Puts last the dimension that most of the family's work has as its channels.
void propose(Family& family, const scheduling::State& schedule, RoughPrices& prices,
             const target::Core& core) {
  const size_t rank = schedule.stages[family.members[0]].definition.shape.size();
  std::vector<double> votes(rank);
  for (const size_t s : family.members) {
    const Space& space = prices.space(s);
    if (const auto channel = space.operands.empty() ? dense_dimension_of(space) : channel_of(space))
      votes[*channel] += product_of(space.counts());
  }
  const auto last = static_cast<size_t>(std::ranges::max_element(votes) - votes.begin());
  if (votes[last] == 0 || last + 1 == rank) return;
  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + static_cast<ptrdiff_t>(last));
  order.push_back(last);
  for (const size_t s : family.members) {
    const Space& space = prices.space(s);
    // A few channels, such as an image's colours, would not fill the lanes.
    if (space.axes[last].count * space.lane_bytes < core.vector_bytes) continue;
    for (const Tensor& result : schedule.stages[s].results) family.layouts.emplace(result, order);
  }
}

Cycles time_of(const Family& family, RoughPrices& prices) {
  Cycles cycles = 0;
  for (const size_t s : family.touching) cycles += prices.tiles(s)[0].price.one_thread;
  return cycles;
}

}  // namespace

Layouts choose_layouts(const scheduling::State& schedule, const Dataflow& flow,
                       const Freedoms& freedoms, RoughPrices& as_written,
                       const target::Core& core) {
  Layouts chosen;
  for (auto& [first, family] : families_of(schedule, flow, freedoms)) {
    propose(family, schedule, as_written, core);
    if (family.layouts.empty()) continue;
    RoughPrices laid_out(schedule, core, family.layouts);
    if (time_of(family, laid_out) < (1 - kLeastGainOfALayout) * time_of(family, as_written))
      chosen.merge(family.layouts);
  }
  return chosen;
}

}  // namespace tenter::autoschedule::cpu
