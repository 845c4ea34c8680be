#include "autoschedule/cpu/options.h"

#include <fmt/ranges.h>

#include <set>

#include "autoschedule/sort_by.h"

namespace tenter::autoschedule::cpu {
namespace {

constexpr size_t kBreadthOfTuning = 4, kNestsOfATile = 8;
// The prices are seldom wrong by more than this.
constexpr double kSlowestOption = 2;

}  // namespace

KnobOption option_of_nest(const Candidate& nest) {
  std::string space;
  for (const auto& [kind, axis, other, factor] : nest.space->reshapes)
    space += fmt::format("{}{}.{}.{} ", "sfkp"[static_cast<size_t>(kind)], axis, other, factor);
  std::vector<std::string> parts;
  const Tile& tile = nest.tile;
  if (tile.unit != nullptr) parts.emplace_back(tile.unit->name);
  if (tile.lane_axis) {
    parts.push_back(fmt::format("{} lanes along {}", tile.lanes, *tile.lane_axis));
    parts.push_back(fmt::format("{} vectors", tile.vectors));
  }
  for (const auto& [axis, steps] : tile.unrolled)
    parts.push_back(fmt::format("unroll {} by {}", axis, steps));
  const std::string whole_tile = fmt::to_string(fmt::join(parts, ", "));

  std::vector<size_t> order;
  for (const Loop& loop : nest.loops) {
    order.push_back(loop.axis);
    if (loop.factor != 0) parts.push_back(fmt::format("block {} by {}", loop.axis, loop.factor));
  }
  parts.push_back(fmt::format("loops {}", fmt::join(order, " ")));
  std::vector<std::string> traits{whole_tile};
  for (const auto& [operand, depth, widened] : nest.packings) {
    traits.push_back(fmt::format("pack {}", operand));
    parts.push_back(traits.back() + (depth ? fmt::format(" in {}", *depth) : " whole") +
                    (widened ? " widened" : ""));
  }
  // The axes of one space are not those of another.
  traits.insert(traits.end(), parts.begin(), parts.end());
  for (std::string& trait : traits) trait.insert(0, space);
  traits.push_back(space);
  return {space + fmt::to_string(fmt::join(parts, ", ")), nest.price.cost(), traits};
}

KnobOption option_of_tiling(const Tiling& tiling) {
  return {fmt::to_string(fmt::join(tiling.regions[0], " x ")), tiling.cost};
}

void add_runners_up(std::vector<Candidate>& ranked, const std::vector<Space>& spaces,
                    Setting setting) {
  std::set<std::string> names;
  for (const Candidate& nest : ranked) names.insert(option_of_nest(nest).name);
  const double slowest = kSlowestOption * ranked[0].price.cost();
  std::vector<Candidate> priced;
  setting.breadth = kBreadthOfTuning;
  setting.priced = &priced;
  for (const Candidate& tile : best_tiles(spaces, setting)) {
    if (tile.price.least_cost(setting.threads) > slowest) continue;
    priced.clear();
    best_nests({tile}, setting);
    sort_by(priced, [](const Candidate& nest) { return nest.price.cost(); });
    const size_t most = ranked.size() + kNestsOfATile;
    for (Candidate& nest : priced) {
      if (ranked.size() == most || nest.price.cost() > slowest) break;
      if (names.insert(option_of_nest(nest).name).second) ranked.push_back(std::move(nest));
    }
  }
}

}  // namespace tenter::autoschedule::cpu
