// Finds the nest for one stage of a group. The group has fixed the block's shape, so few choices
// are left, and all are priced.
#include <algorithm>

#include "autoschedule/gpu/nest.h"

namespace tenter::autoschedule::gpu {
namespace {

// Threads take the tiles of constant axes in a line. A symbolic axis would leave the others no
// bounds, so it keeps its loop.
void fill_block(Nest& nest, int64_t width, int64_t threads) {
  constexpr double kMostRepeats = 4;
  for (const size_t axis : nest.axes(false)) {
    const bool is_constant = nest.space->axes[axis].is_constant;
    if (!is_constant && axis == nest.lane_axis) {
      nest.cuts[axis].threads = width;
      if (nest.lanes() > 1 && nest.axes(true).empty()) nest.cuts[axis].steps = kMostRepeats;
      threads /= width;
    }
    if (!is_constant || nest.trips(axis) == 1) nest.serial |= only(axis);
  }
  const double tiles = nest.tiles(), row = static_cast<double>(width);
  nest.spread = static_cast<int64_t>(
      std::min(static_cast<double>(threads), tiles > row ? std::ceil(tiles / row) * row : tiles));
  const double rounds = std::ceil(tiles / static_cast<double>(nest.spread));
  if (nest.axes(true).empty() && nest.space->may_vectorize)
    nest.repeats = static_cast<int64_t>(std::ceil(rounds / std::ceil(rounds / kMostRepeats)));
}

// Unrolls the innermost reduce loop: all of it if it is short, and else a few trips.
void unroll_terms(Nest& nest) {
  constexpr double kShort = 8, kAtOnce = 4;
  const std::vector<size_t> axes = nest.axes(true);
  if (axes.empty() || !has(free_axes(*nest.space), axes.back())) return;
  const double trips = nest.trips(axes.back());
  Cut& cut = nest.cuts[axes.back()];
  (nest.has_terms_on_x() ? cut.steps : cut.adjacent) =
      static_cast<int64_t>(trips <= kShort ? trips : kAtOnce);
}

}  // namespace

Nest best_nest_in_block(const std::shared_ptr<const Space>& space, int64_t width, int64_t height,
                        double blocks, const Setting& setting) {
  const Nest start{
      .space = space, .cuts = std::vector<Cut>(space->axes.size()), .block_width = width};
  Nest best = start;
  const auto consider = [&](std::optional<size_t> lane_axis, int64_t lanes, bool shares_terms) {
    Nest nest = start;
    nest.lane_axis = lane_axis;
    if (lane_axis) nest.cuts[*lane_axis].adjacent = lanes;
    if (shares_terms) share_terms(nest, nest.has_terms_on_x() ? width : height);
    if (shares_terms && nest.threads(true) == 1) return;
    unroll_terms(nest);
    fill_block(nest, width,
               !shares_terms           ? width * height
               : nest.has_terms_on_x() ? height
                                       : width);
    nest.price = price_of_launch(block_of(nest, setting), blocks, 0, setting.chip);
    if (nest.price.cycles < best.price.cycles) best = std::move(nest);
  };
  for (const std::optional<size_t>& lane_axis : lane_axes(*space)) {
    const int64_t widest = widest_lanes(*space, lane_axis);
    for (const bool shares_terms : {false, true}) {
      consider(lane_axis, widest, shares_terms);
      if (widest > 1) consider(lane_axis, 1, shares_terms);
    }
  }
  return best;
}

}  // namespace tenter::autoschedule::gpu
