#include "autoschedule/regions.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "autoschedule/numbers.h"

namespace tenter::autoschedule {
namespace {

// The indices that a tile touches along one dimension.
struct Interval {
  double low, high;
  double count() const { return std::floor(high) - std::floor(low) + 1; }
};
using Box = std::vector<Interval>;

// The range of an index as the axes run. With `needs_box`, nothing if lowering could not bound it.
std::optional<Interval> reach(const analysis::Index& index, const Box& axes, bool needs_box) {
  if (needs_box && (index.is_from_data || (index.unbounded != 0 && index.high > index.low)))
    return std::nullopt;
  Interval interval{index.low, index.high};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (needs_box && has(index.unbounded, axis) && axes[axis].count() > 1) return std::nullopt;
    const auto [low, high] =
        std::minmax({index.slopes[axis] * axes[axis].low, index.slopes[axis] * axes[axis].high});
    interval = {interval.low + low, interval.high + high};
  }
  return interval;
}

}  // namespace

analysis::Footprint Regions::Buffer::footprint(const std::vector<double>& region) const {
  analysis::Footprint covered{1, element_bytes};
  bool is_dense = true;
  for (const size_t d : order | std::views::reverse) {
    (is_dense ? covered.run_bytes : covered.runs) *= region[d];
    if (is_dense) covered.pitch_bytes = covered.run_bytes / region[d] * extents[d];
    is_dense = is_dense && region[d] == extents[d];
  }
  return covered;
}

Regions::Regions(const scheduling::State& schedule, const std::vector<size_t>& stages,
                 const std::function<const Space&(size_t stage)>& space_of)
    : reads_(stages.size()) {
  std::unordered_map<Tensor, size_t> places;
  for (const size_t stage : stages) {
    Buffer& buffer =
        buffers_.emplace_back(estimated_counts(schedule.stages[stage].definition.shape));
    buffer.order = space_of(stage).results[0].order;
    buffer.passes = 2;
    for (const Tensor& result : schedule.stages[stage].results) {
      places.emplace(result, buffers_.size() - 1);
      buffer.element_bytes += result.dtype().bytes();
    }
  }
  for (size_t s = 0; s < stages.size(); ++s) {
    const auto add = [&](const Access& read) {
      const auto [place, is_new] = places.try_emplace(read.tensor, buffers_.size());
      if (is_new)
        buffers_.push_back({estimated_counts(read.tensor.shape()), read.element_bytes, read.order});
      reads_[s].emplace_back(&read, place->second);
      ++buffers_[place->second].passes;
    };
    const Space& space = *spaces_.emplace_back(&space_of(stages[s]));
    space.for_each_read(add);
  }
}

// The sample tile lies off the diagonal, or `a(i, j)` and `a(j, i)` would seem to overlap.
std::vector<std::vector<double>> Regions::of_tile(const std::vector<double>& tile) const {
  std::vector<Box> boxes(buffers_.size());
  for (size_t d = 0; d < tile.size(); ++d) {
    const double share = static_cast<double>(d + 1) / static_cast<double>(tile.size() + 2);
    const double first = std::floor(shape()[d] / tile[d] * share) * tile[d];
    boxes[0].push_back({first, first + tile[d] - 1});
  }
  for (size_t s = 0; s < spaces_.size(); ++s) {
    // A space may have simplified away the only read of a member.
    for (size_t d = boxes[s].size(); d < buffers_[s].extents.size(); ++d)
      boxes[s].push_back({0, buffers_[s].extents[d] - 1});
    Box axes = boxes[s];
    const Space& space = *spaces_[s];
    if (space.is_scatter) axes.clear();
    for (size_t axis = axes.size(); axis < space.axes.size(); ++axis)
      axes.push_back({0, space.axes[axis].count - 1});
    for (const auto& [read, place] : reads_[s]) {
      Box& box = boxes[place];
      for (size_t d = 0; d < read->indices.size(); ++d) {
        const Interval whole{0, buffers_[place].extents[d] - 1};
        const Interval next = reach(read->indices[d], axes, is_member(place)).value_or(whole);
        if (box.size() == d) box.push_back(next);
        box[d] = {std::min(box[d].low, next.low), std::max(box[d].high, next.high)};
        if (box[d].count() >= whole.count()) box[d] = whole;
      }
    }
  }
  std::vector<std::vector<double>> regions(boxes.size());
  for (size_t b = 0; b < boxes.size(); ++b) {
    for (const Interval& interval : boxes[b]) regions[b].push_back(interval.count());
  }
  return regions;
}

}  // namespace tenter::autoschedule
