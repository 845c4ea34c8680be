// Grows each group from its root towards the inputs, for as long as the traffic that it saves
// outweighs what it computes twice.
#include "autoschedule/partition.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>
#include <set>

#include "autoschedule/numbers.h"
#include "ir/walk.h"

namespace tenter::autoschedule {
namespace {

// These bound the search, so that its time is linear in the graph.
constexpr size_t kMostStages = 32, kMostOnTrial = 6, kTilingsToKeep = 6;
// Tiling limits the loops of each stage, so a member must save this share of the group's time.
constexpr double kLeastSaving = 0.03;

void drop_unless_all(std::vector<Tiling>& tilings,
                     const std::function<bool(const Tiling&)>& is_bad) {
  if (!std::ranges::all_of(tilings, is_bad)) std::erase_if(tilings, is_bad);
}

// Where the bounds of a sum follow `i / 64`, the rows of a tile that divides 64 share all their
// terms.
void keep_within_blocks(const ir::Definition& root, std::vector<Tiling>& tilings) {
  const ir::Reduction* sum = root.reduction();
  if (sum == nullptr || sum->domain.empty()) return;
  for (const Expr& e : ir::find_all({sum->where, sum->domain.back().extent}, ir::Op::Div)) {
    const auto axis =
        std::ranges::find_if(root.axes, [&](const Axis& a) { return a.same_as(e->args[0]); });
    const auto block = static_cast<double>(e->args[1].as_int().value_or(0));
    if (axis == root.axes.end() || block == 0) continue;
    const auto straddles = [&](const Tiling& tiling) {
      return std::fmod(block, tiling.regions[0][static_cast<size_t>(axis - root.axes.begin())]) !=
             0;
    };
    drop_unless_all(tilings, straddles);
  }
}

// Each thread has a tile of its own. Once its rows outgrow the caches, more of them gain little.
void keep_narrow(std::vector<Tiling>& tilings) {
  constexpr double kMostRows = 32, kMostElements = 1 << 19;
  const auto is_wide = [&](const std::vector<double>& region) {
    const double elements = product_of(region);
    return elements > kMostElements && elements > kMostRows * std::ranges::max(region);
  };
  drop_unless_all(tilings,
                  [&](const Tiling& t) { return std::ranges::any_of(t.regions, is_wide); });
}

class Partitioner {
 public:
  Partitioner(const scheduling::State& schedule, const Dataflow& flow, const Freedoms& freedoms,
              Prices& prices)
      : schedule_(schedule),
        flow_(flow),
        prices_(prices),
        freedoms_(freedoms),
        is_taken_(schedule.stages.size()),
        turn_(schedule.stages.size()) {
    for (size_t turn = 0; turn < schedule.order.size(); ++turn) turn_[schedule.order[turn]] = turn;
  }

  std::vector<Group> run() {
    std::vector<Group> groups;
    for (const size_t root : schedule_.order | std::views::reverse) {
      if (is_taken_[root] || !flow_.definitions[root] || !freedoms_.may_schedule(root) ||
          !has_space(root))
        continue;
      groups.push_back(grow(root));
      for (const size_t stage : groups.back().stages) is_taken_[stage] = true;
    }
    return groups;
  }

 private:
  // The bytes of the tensors that a stage writes, and of the other stages that it reads.
  double bytes_between_stages(size_t stage) const {
    double bytes = 0;
    prices_.space(stage).for_each_access([&](const Access& access) {
      if (schedule_.stage_index.contains(access.tensor)) bytes += access.tensor_bytes;
    });
    return bytes;
  }

  bool has_space(size_t stage) const {
    return schedule_.stages[stage].loops.size() < analysis::kMostAxes;
  }

  bool may_tile(size_t stage) const {
    const ir::Definition& definition = *flow_.definitions[stage];
    // Nothing reads an empty stage, so a tile of it would get no constant size.
    const auto is_zero = [](const Expr& extent) { return extent.as_int() == 0; };
    return !definition.is<ir::Scatter>() && std::ranges::none_of(definition.shape, is_zero) &&
           has_space(stage);
  }

  bool may_join(size_t stage, const std::vector<size_t>& group) const {
    const auto is_inside = [&](size_t reader) { return std::ranges::count(group, reader) > 0; };
    return !is_taken_[stage] && freedoms_.may_move(stage) && !schedule_.stages[stage].is_output &&
           may_tile(stage) && std::ranges::all_of(flow_.readers[stage], is_inside) &&
           prices_.may_gain(stage);
  }

  // A member that saves nothing itself may open the way for one that does, as a softmax's sum does
  // for its exponentials. So it is taken on trial, and dropped again unless a later one pays.
  Group grow(size_t root) const {
    Group best{{root}, {}};
    if (!may_tile(root)) return best;
    std::vector<size_t> stages{root};
    std::set<size_t, std::greater<>> pending;  // by turn
    const auto add_producers = [&](size_t stage) {
      for (const Tensor& input : flow_.definitions[stage]->inputs()) {
        const auto found = schedule_.stage_index.find(input);
        if (found != schedule_.stage_index.end()) pending.insert(turn_[found->second]);
      }
    };
    add_producers(root);
    Cycles apart = 0, saved = 0, best_saved = 0;
    while (!pending.empty() &&
           stages.size() < std::min(kMostStages, best.stages.size() + kMostOnTrial)) {
      const size_t next = schedule_.order[pending.extract(pending.begin()).value()];
      if (!may_join(next, stages)) continue;
      if (apart == 0) apart = prices_.alone(root);
      const Cycles own = prices_.alone(next);
      stages.push_back(next);
      std::vector<Tiling> tilings = prices_.tilings(stages);
      const bool is_forced = freedoms_.must_join(next) && !tilings.empty();
      if (is_forced) {
        keep_within_blocks(*flow_.definitions[root], tilings);
        keep_narrow(tilings);
      }
      tilings.resize(std::min(tilings.size(), kTilingsToKeep));
      const Cycles saves = tilings.empty() ? -INFINITY : apart + own - tilings[0].cost;
      const Cycles at_stake = prices_.round_trip(bytes_between_stages(next));
      if (!is_forced && saves < saved - at_stake) {
        stages.pop_back();
        continue;
      }
      apart += own;
      saved = saves;
      add_producers(next);
      if (is_forced || (!tilings.empty() && saved > best_saved + kLeastSaving * tilings[0].cost)) {
        best = {stages, std::move(tilings)};
        best_saved = saved;
      }
    }
    return best;
  }

  const scheduling::State& schedule_;
  const Dataflow& flow_;
  Prices& prices_;
  const Freedoms& freedoms_;
  std::vector<bool> is_taken_;
  std::vector<size_t> turn_;  // each stage's place in the order
};

}  // namespace

std::vector<Group> partition(const scheduling::State& schedule, const Dataflow& flow,
                             const Freedoms& freedoms, Prices& prices) {
  return Partitioner(schedule, flow, freedoms, prices).run();
}

}  // namespace tenter::autoschedule
