// Copies an operand into the order in which a nest reads it.
//
// Each dimension of the operand is cut into digits where the nest's loops cut its index, and the
// digits are laid out as those loops are nested. A tile then reads one unbroken run of memory.
#include <algorithm>

#include "analysis/estimate.h"
#include "analysis/reads.h"
#include "autoschedule/cpu/steps.h"
#include "autoschedule/sort_by.h"
#include "ir/limits.h"

namespace tenter::autoschedule::cpu {
namespace {

// How one loop of the nest, or of its tile, moves an index.
struct Motion {
  int64_t step, steps;
  int level;  // its place in the nest
  bool is_lanes;
};

// A dimension of the operand, or a digit of one.
struct Digit {
  size_t dimension;
  int64_t weight;      // of a step of it, in steps of the dimension
  int level;           // of the innermost loop that moves it
  int64_t extent = 0;  // or 0 for the highest digit
  std::optional<Axis> loop = {};
  double source_stride = 0;
};

// The loops inside `depth` that move an index, with the longest step first.
std::vector<Motion> motions_of(const analysis::Index& index, const Candidate& candidate,
                               size_t depth) {
  std::vector<Motion> motions;
  std::vector<int64_t> inside(index.slopes.size(), 1);
  const Tile& tile = candidate.tile;
  auto level = static_cast<int>(candidate.loops.size() + tile.unrolled.size());
  const auto add = [&](size_t axis, int64_t steps, bool is_lanes) {
    const bool is_even = !has(index.uneven, axis) && index.slopes[axis] > 0;
    const int64_t step = is_even ? static_cast<int64_t>(index.slopes[axis]) * inside[axis] : 0;
    if (has(index.uses, axis)) motions.push_back({step, steps, level, is_lanes});
    inside[axis] *= steps;
    --level;
  };
  if (tile.lane_axis) {
    add(*tile.lane_axis, tile.size(*tile.lane_axis), true);
  } else {
    --level;
  }
  for (auto loop = tile.unrolled.rbegin(); loop != tile.unrolled.rend(); ++loop)
    add(loop->axis, loop->steps, false);
  for (size_t l = candidate.loops.size(); l-- > depth;)
    add(candidate.loops[l].axis, static_cast<int64_t>(std::ceil(candidate.loops[l].trips)), false);
  std::ranges::sort(motions, std::greater(),
                    [](const Motion& m) { return std::pair(m.step, -m.level); });
  return motions;
}

// The digits of one dimension, highest first. `offset` is that of its index in the copy.
std::vector<Digit> digits_of(size_t dimension, const std::vector<Motion>& motions, int64_t offset) {
  std::vector<Digit> digits{{dimension, 1, -1}};
  for (size_t m = 0; m < motions.size(); ++m) {
    digits.back().level = std::max(digits.back().level, motions[m].level);
    const int64_t cut = motions[m].step;
    if (cut <= 1 || (m + 1 < motions.size() && motions[m + 1].step == cut)) continue;
    bool is_clean = offset >= 0, divides = true;
    int64_t below = offset % cut;
    for (size_t other = 0; other < motions.size(); ++other) {
      const Motion& motion = motions[other];
      if (other > m) below += motion.step * (motion.steps - 1);
      divides = divides && (other > m || motion.step % cut == 0);
      is_clean = is_clean && motion.step != 0;
    }
    // Strided lanes become dense even if the loops below carry into them.
    if (!divides || (!motions[m].is_lanes && (!is_clean || below >= cut))) continue;
    digits.back().weight = cut;
    digits.push_back({dimension, 1, -1});
  }
  for (size_t d = 1; d < digits.size(); ++d)
    digits[d].extent = digits[d - 1].weight / digits[d].weight;
  return digits;
}

// The dimensions that the nest runs over with one fused axis join the last of them.
std::vector<std::vector<size_t>> fused_dimensions(const Access& access, const Space& space) {
  // An axis of one step, such as a 1 x 1 filter's, moves nothing.
  AxisSet moving = 0;
  for (size_t axis = 0; axis < space.axes.size(); ++axis) {
    if (space.axes[axis].count > 1 || !space.axes[axis].is_constant) moving |= only(axis);
  }
  std::vector<std::vector<size_t>> runs;
  bool runs_on = false;
  for (size_t d = 0; d < access.indices.size(); ++d) {
    const analysis::Index& index = access.indices[d];
    if (!runs_on || ((index.uses ^ access.indices[d - 1].uses) & moving) != 0) runs.emplace_back();
    runs.back().push_back(d);
    runs_on = (index.uses & moving) != 0 && index.uneven == 0;
    for (size_t axis = 0; axis < index.slopes.size(); ++axis)
      runs_on = runs_on && (index.slopes[axis] == 0 || !has(moving, axis));
  }
  return runs;
}

// The copy's layout, outermost first. Digits that stay neighbours are not cut apart.
std::vector<Digit> layout_for(const Access& access, const Candidate& candidate,
                              const Packing& packing) {
  std::vector<Digit> layout;
  for (const std::vector<size_t>& run : fused_dimensions(access, *candidate.space)) {
    const analysis::Index& index = access.indices[run.back()];
    const std::vector<Motion> motions = motions_of(index, candidate, packing.depth.value_or(0));
    std::vector<Digit> digits =
        digits_of(run.back(), motions, packing.depth ? 0 : static_cast<int64_t>(index.low));
    if (layout.size() + digits.size() + access.indices.size() - run.back() > ir::kMaxRank)
      digits = {{run.back(), 1, digits.back().level}};
    layout.insert(layout.end(), digits.begin(), digits.end());
  }
  sort_by(layout, &Digit::level);
  for (size_t d = layout.size() - 1; d-- > 0;) {
    Digit &high = layout[d], &low = layout[d + 1];
    // The last digit keeps its constant extent, for the copy's lanes.
    if (high.dimension != low.dimension || high.weight != low.weight * low.extent ||
        d + 2 == layout.size())
      continue;
    low.extent *= high.extent;
    layout.erase(layout.begin() + static_cast<ptrdiff_t>(d));
  }
  return layout;
}

// Splits the copy's axes into the digits of `layout`.
void make_digits(Stage copy, const std::vector<std::vector<size_t>>& runs, const Space& source,
                 std::vector<Digit>& layout) {
  const std::vector<Axis> axes = copy.axes();
  for (const std::vector<size_t>& run : runs) {
    std::vector<Digit*> digits;
    for (Digit& digit : layout) {
      if (digit.dimension == run.back()) digits.push_back(&digit);
    }
    std::ranges::sort(digits, std::greater(), [](const Digit* digit) {
      return std::pair(digit->weight, digit->extent == 0);
    });
    std::vector<int64_t> factors;
    for (size_t d = 1; d < digits.size(); ++d) factors.push_back(digits[d]->extent);
    const auto first = axes.begin() + static_cast<ptrdiff_t>(run[0]);
    const Axis whole = fused(copy, {first, first + std::ssize(run)});
    const std::vector<Axis> parts =
        factors.empty() ? std::vector{whole} : copy.split(whole, factors);
    const double stride =
        source.element.reads.empty() ? 1 : std::abs(source.element.reads[0].strides[run.back()]);
    for (size_t d = 0; d < digits.size(); ++d) {
      digits[d]->loop = parts[d];
      digits[d]->source_stride = stride * static_cast<double>(digits[d]->weight);
    }
  }
}

// Orders the copy's loops as its source lies, around a tile that is dense on both sides. Returns
// the loops outside that tile.
std::vector<Axis> order_copy(Stage copy, std::vector<Digit> digits, int64_t lanes,
                             const std::vector<double>& spans) {
  const Digit written = digits.back();
  const auto is_long = [&](const Digit& digit) {
    return digit.extent > 1 || spans[digit.dimension] > static_cast<double>(digit.weight);
  };
  sort_by(digits, [&](const Digit& d) { return is_long(d) ? -d.source_stride : -INFINITY; });
  const bool transposes = written.source_stride > 4 && digits.back().source_stride == 1;

  std::vector<Axis> outer, tile;
  for (const Digit& digit : digits) outer.push_back(*digit.loop);
  const auto take = [&](const Axis& loop, int64_t extent) {
    const auto place =
        std::ranges::find_if(outer, [&](const Axis& other) { return other.same_as(loop); });
    if (extent != 0 && extent <= 8 * lanes) {
      tile.push_back(loop);
      outer.erase(place);
      return;
    }
    const auto [steps, within] = copy.split(loop, lanes);
    *place = steps;
    tile.push_back(within);
  };
  if (transposes) {
    // Short dimensions that run on from each other, such as a filter's, are read as one.
    size_t first = digits.size() - 1;
    double run = spans[digits[first].dimension];
    while (run < static_cast<double>(lanes) && first > 0 && digits[first].extent == 0 &&
           digits[first - 1].source_stride == run && digits[first - 1].extent == 0 &&
           !digits[first - 1].loop->same_as(*written.loop)) {
      run *= spans[digits[--first].dimension];
    }
    if (first + 1 < digits.size()) {
      copy.reorder(outer);
      const Axis fused = copy.fuse({outer.begin() + static_cast<ptrdiff_t>(first), outer.end()});
      outer.erase(outer.begin() + static_cast<ptrdiff_t>(first), outer.end());
      outer.push_back(fused);
    }
    take(Axis(outer.back()), digits.back().extent <= lanes ? digits.back().extent : 0);
  }
  take(*written.loop, written.extent);
  // The longer side takes the lanes.
  if (transposes && written.extent != 0 && written.extent < lanes) std::swap(tile[0], tile[1]);
  std::vector<Axis> order = outer;
  order.insert(order.end(), tile.begin(), tile.end());
  copy.reorder(order).vectorize(tile.back());
  if (transposes) copy.unroll(tile[0]);
  return outer;
}

}  // namespace

Tensor pack(Schedule& schedule, const Nest& nest, const Packing& packing, const Setting& setting,
            const std::optional<Place>& tile, const Layouts& layouts) {
  const Candidate& candidate = nest.candidate;
  const Access& access = candidate.space->operands[packing.operand].access;
  Tensor packed = schedule.cache_read(access.tensor, Scope::Global, {nest.tensor});
  Stage copy = schedule[packed];
  const size_t depth = packing.depth.value_or(0);

  std::vector<Digit> layout = layout_for(access, candidate, packing);
  make_digits(copy, fused_dimensions(access, *candidate.space),
              plain_space(*schedule.operator->(), schedule->stage_index.at(packed), {}, layouts),
              layout);
  std::vector<Axis> dimensions;
  for (const Digit& digit : layout) dimensions.push_back(*digit.loop);
  copy.store_as(dimensions);

  std::vector<double> spans;
  for (size_t d = 0; d < access.indices.size(); ++d) {
    const auto whole = static_cast<double>(analysis::estimate(access.tensor.shape()[d]));
    spans.push_back(
        packing.depth ? std::min(access.indices[d].span(candidate.covered(depth)), whole) : whole);
  }
  const auto lanes = static_cast<int64_t>(setting.core.vector_bytes / candidate.space->lane_bytes);
  // Rows a power of two apart would share a few sets of the cache.
  const double row_bytes = spans[layout.back().dimension] * access.element_bytes;
  if (layout.back().extent == 0 && std::fmod(row_bytes, 4 * setting.core.line_bytes) == 0)
    copy.pad_rows(lanes);
  const std::vector<Axis> outer = order_copy(copy, layout, lanes, spans);

  if (depth > 0) {
    copy.compute_at(schedule[nest.tensor], nest.loops[depth - 1]);
  } else if (packing.depth) {
    copy.compute_at(tile->stage, tile->loop);
  }
  const bool is_in_task =
      packing.depth && (setting.is_in_tile || (depth >= candidate.price.parallel_end &&
                                               candidate.price.parallel_end > 0));
  const double bytes =
      packing.depth ? packed_elements(access, candidate.covered(depth)) * access.element_bytes
                    : access.tensor_bytes;
  const Cycles copying = 3 * bytes / setting.core.caches[1].fill_bytes_per_cycle;
  if (!is_in_task && copying > 2 * setting.core.wake_cycles)
    run_in_parallel(copy, outer, setting.threads);
  return packed;
}

}  // namespace tenter::autoschedule::cpu
