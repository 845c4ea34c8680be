#include "autoschedule/cpu/rough_prices.h"

#include <algorithm>

namespace tenter::autoschedule::cpu {
namespace {

constexpr size_t kTilesToPrice = 6;

// A candidate in plain loops over a part of its space, with its tile no larger than that.
Candidate over_part(Candidate candidate, std::shared_ptr<const Space> part) {
  Tile& tile = candidate.tile;
  for (auto& [axis, steps] : tile.unrolled)
    steps = std::min(steps, static_cast<int64_t>(part->axes[axis].count));
  if (tile.lane_axis) {
    const double vectors =
        std::ceil(part->axes[*tile.lane_axis].count / static_cast<double>(tile.lanes));
    tile.vectors = std::min(tile.vectors, static_cast<int64_t>(vectors));
  }
  candidate.space = std::move(part);
  candidate.loops = plain_loops(candidate, candidate.space->term_axes());
  return candidate;
}

}  // namespace

void RoughPrices::lay_out(Layouts more) {
  if (more.empty()) return;
  layouts_.merge(more);
  spaces_.clear();
  tiles_.clear();
  times_.clear();
}

const Space& RoughPrices::space(size_t stage) {
  const auto [known, is_new] = spaces_.try_emplace(stage);
  if (is_new) known->second = plain_space(schedule_, stage, {}, layouts_);
  return known->second;
}

const std::vector<Candidate>& RoughPrices::tiles(size_t stage) {
  const auto [known, is_new] = tiles_.try_emplace(stage);
  if (is_new)
    known->second = best_tiles(normalised_spaces(schedule_, stage, {}, layouts_), {core_});
  return known->second;
}

Cycles RoughPrices::work(size_t stage, const std::vector<double>& region, double runs,
                         const std::vector<size_t>& in_tile) {
  const auto [known, is_new] = times_.try_emplace({stage, region});
  if (is_new) known->second = times(stage, region);
  Cycles least = INFINITY;
  for (const auto& [each_run, once, packed] : known->second) {
    const bool may_pack = std::ranges::find_first_of(packed, in_tile) == packed.end();
    // If it cannot pack, a tile with no copy must run. The dropped ones are at least this slow.
    least = std::min(least, may_pack ? each_run + once / runs : kSlowestTileKept * each_run);
  }
  return least;
}

std::vector<RoughPrices::Times> RoughPrices::times(size_t stage,
                                                   const std::vector<double>& region) {
  const std::vector<double> whole = space(stage).counts();
  std::vector<double> counts = whole;
  std::ranges::copy(region, counts.begin());
  // A skewed stage has bands of its own, and its copies compute its inputs.
  if (tiles(stage)[0].space->has_reshape(Reshape::Kind::Skew) && counts != whole) return {};

  std::map<const Space*, std::shared_ptr<const Space>> parts;
  std::vector<Times> all;
  for (const Candidate& tile : tiles(stage)) {
    const auto [part, is_new] = parts.try_emplace(tile.space.get());
    if (is_new) part->second = part_of(*tile.space, counts, whole);
    if (!part->second || (!is_new && all.size() >= kTilesToPrice)) continue;
    const Candidate candidate = over_part(tile, part->second);
    Times& times = all.emplace_back(Times{core_time(candidate, core_).cycles, 0});
    for (const Packing& packing : candidate.packings) {
      const Access& access = candidate.space->operands[packing.operand].access;
      if (candidate.is_held(packing)) continue;
      times.once += packing_time(candidate, packing.operand,
                                 access.tensor_bytes / access.element_bytes, core_);
      if (const auto found = schedule_.stage_index.find(access.tensor);
          found != schedule_.stage_index.end())
        times.packed_stages.push_back(found->second);
    }
  }
  return all;
}

}  // namespace tenter::autoschedule::cpu
