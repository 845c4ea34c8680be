// Copies an operand into the order in which a nest reads it.
//
// Each dimension of the operand is cut into digits where the nest's loops cut its index, and the
// digits are laid out as those loops are nested. A tile then reads one unbroken run of memory.
#include <algorithm>
#include <ranges>

#include "analysis/estimate.h"
#include "analysis/reads.h"
#include "autoschedule/cpu/matrix_tiles.h"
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

// The loops inside a packing that move an index, with the longest step first.
std::vector<Motion> motions_of(const analysis::Index& index, const Candidate& candidate,
                               const Packing& packing) {
  const size_t depth = packing.depth.value_or(0);
  std::vector<Motion> motions;
  std::vector<int64_t> inside(index.slopes.size(), 1);
  const Tile& tile = candidate.tile;
  auto level = static_cast<int>(candidate.loops.size() + tile.unrolled.size() + inside.size() + 1);
  const auto add = [&](size_t axis, int64_t steps, bool is_lanes) {
    const bool is_even = !has(index.uneven, axis) && index.slopes[axis] > 0;
    const int64_t step = is_even ? static_cast<int64_t>(index.slopes[axis]) * inside[axis] : 0;
    const bool stands_still = tile.unit && steps == 1;
    if (has(index.uses, axis))
      motions.push_back({step, steps, stands_still ? -1 : level, is_lanes});
    inside[axis] *= steps;
    --level;
  };
  // A matrix unit reads a group of terms of each column in turn.
  if (tile.unit) add(MatrixRoles(candidate).terms, group_of(candidate, packing.operand), false);
  if (tile.lane_axis) add(*tile.lane_axis, tile.size(*tile.lane_axis), true);
  for (auto loop = tile.unrolled.rbegin(); loop != tile.unrolled.rend(); ++loop)
    add(loop->axis, loop->steps / inside[loop->axis], false);
  for (size_t l = candidate.loops.size(); l-- > depth;)
    add(candidate.loops[l].axis, static_cast<int64_t>(std::ceil(candidate.loops[l].trips)), false);
  // The tiles of a group take further panels of a whole copy.
  for (size_t axis = 0; axis < inside.size() && !packing.depth; ++axis) {
    if (!candidate.space->axes[axis].is_whole && tile.size(axis) > 1) add(axis, 2, false);
  }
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
    const std::vector<Motion> motions = motions_of(index, candidate, packing);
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

// The layout of a copy that only widens or computes its source. For a unit, the terms come last,
// and a short row is rounded up to whole steps, whose spare terms are then zeros.
std::vector<Digit> layout_as_written(const Access& access, const Candidate& candidate) {
  const AxisSet terms = candidate.tile.unit ? only(MatrixRoles(candidate).terms) : 0;
  std::vector<Digit> layout;
  for (const std::vector<size_t>& run : fused_dimensions(access, *candidate.space))
    layout.push_back({run.back(), 1, (access.indices[run.back()].uses & terms) != 0 ? 1 : 0});
  sort_by(layout, [&](const Digit& digit) {
    return std::pair(digit.level, std::ranges::find(access.order, digit.dimension));
  });
  const int64_t step = candidate.tile.unit ? candidate.tile.unit->terms : 1;
  const int64_t length = access.tensor.shape()[layout.back().dimension].as_int().value_or(0);
  if (length % step != 0 && length < target::kLongestCpuTile && layout.size() < ir::kMaxRank &&
      layout.size() == access.indices.size()) {
    layout.back().weight = (length / step + 1) * step;
    layout.push_back({layout.back().dimension, 1, 1, layout.back().weight});
  }
  return layout;
}

// Lengthens the dimensions past whose ends a unit's last tiles read, which then need no masks.
void add_room(std::vector<Digit>& layout, const Access& access, const Candidate& candidate,
              const Packing& packing) {
  std::vector<double> reach = candidate.covered(packing.depth.value_or(0));
  for (size_t axis = 0; axis < reach.size(); ++axis) {
    const auto size = static_cast<double>(candidate.tile.size(axis));
    if (!candidate.space->axes[axis].is_reduce) reach[axis] = std::ceil(reach[axis] / size) * size;
  }
  for (const std::vector<size_t>& run : fused_dimensions(access, *candidate.space)) {
    const size_t d = run.back();
    Digit& top = *std::ranges::find_if(
        layout, [&](const Digit& digit) { return digit.dimension == d && digit.extent == 0; });
    const std::optional<int64_t> length = access.tensor.shape()[d].as_int();
    const double span = access.indices[d].span(reach) + std::max(access.indices[d].low, 0.0);
    const auto steps = static_cast<int64_t>(std::ceil(span / static_cast<double>(top.weight)));
    if (run.size() > 1 || !length || (steps - 1) * top.weight < *length ||
        layout.size() == ir::kMaxRank) {
      continue;
    }
    top.extent = steps;
    layout.insert(layout.begin(), {d, steps * top.weight, -1});
  }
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
  const double nearest = digits.back().source_stride;  // not 1 where two elements share a byte
  const bool transposes = written.source_stride > 4 && nearest > 0 && nearest < 2;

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
  copy.reorder(concatenated(outer, tile)).vectorize(tile.back());
  if (transposes) copy.unroll(tile[0]);
  return outer;
}

// The same where the last digit is a short group of terms, and so the one before it takes the
// lanes. Digits that run on from each other in the source are unrolled, and read as whole rows.
std::vector<Axis> order_interleaving(Stage copy, std::vector<Digit> digits, int64_t lanes,
                                     const std::vector<double>& spans) {
  constexpr int64_t kRow = 16, kLongestRow = 40;  // elements
  const Digit group = digits.back(), side = digits.end()[-2];
  sort_by(digits, [](const Digit& digit) { return -digit.source_stride; });
  std::vector<Axis> outer, tile;
  int64_t run = 1;
  for (const Digit& digit : digits | std::views::reverse) {
    const bool is_group = digit.loop->same_as(*group.loop),
               is_side = digit.loop->same_as(*side.loop);
    const auto extent = digit.extent != 0
                            ? digit.extent
                            : static_cast<int64_t>(std::ceil(spans[digit.dimension] /
                                                             static_cast<double>(digit.weight)));
    const bool runs_on = !is_side && run < kRow && digit.source_stride == static_cast<double>(run);
    const int64_t steps = is_group                      ? extent
                          : is_side                     ? (extent <= 2 * lanes ? extent : lanes)
                          : !runs_on                    ? 1
                          : run * extent <= kLongestRow ? extent
                                                        : kRow / run;
    if (runs_on) run *= steps;
    Axis within = *digit.loop;
    if (steps == 1 && !is_side) {
      outer.insert(outer.begin(), within);
      continue;
    }
    if (steps != digit.extent) {
      const auto parts = copy.split(within, steps);
      outer.insert(outer.begin(), parts[0]);
      within = parts[1];
    }
    tile.insert(is_side ? tile.end() : tile.begin(), within);
  }
  copy.reorder(concatenated(outer, tile)).vectorize(tile.back());
  std::for_each(tile.begin(), tile.end() - 1, [&](const Axis& loop) { copy.unroll(loop); });
  return outer;
}

}  // namespace

Tensor pack(Schedule& schedule, const Nest& nest, const Packing& packing, const Setting& setting,
            const std::optional<Place>& tile, const Layouts& layouts) {
  const Candidate& candidate = nest.candidate;
  const Access& access = candidate.space->operands[packing.operand].access;
  Tensor packed = packing.widened
                      ? schedule.widen(access.tensor, *packing.widened, {nest.tensor})
                      : schedule.cache_read(access.tensor, Scope::Global, {nest.tensor});
  Stage copy = schedule[packed];
  const size_t depth = packing.depth.value_or(0);

  const bool is_for_unit = candidate.tile.unit != nullptr;
  const bool is_as_written = keeps_its_order(candidate, packing.operand);
  std::vector<Digit> layout =
      is_as_written ? layout_as_written(access, candidate) : layout_for(access, candidate, packing);
  if (is_for_unit && !is_as_written) add_room(layout, access, candidate, packing);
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
  const double element_bytes = candidate.packed_bytes(packing);
  const auto lanes = static_cast<int64_t>(
      setting.core.vector_bytes / (is_for_unit ? element_bytes : candidate.space->lane_bytes));
  // Rows a power of two apart would share a few sets of the cache.
  const double row_bytes = spans[layout.back().dimension] * element_bytes;
  if (layout.back().extent == 0 && std::fmod(row_bytes, 4 * setting.core.line_bytes) == 0)
    copy.pad_rows(lanes);
  const bool interleaves = is_for_unit && !is_as_written && layout.size() > 1 &&
                           layout.back().extent != 0 && layout.back().extent <= kShortLoop;
  std::vector<Axis> outer =
      (interleaves ? order_interleaving : order_copy)(copy, layout, lanes, spans);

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
  // A task of one vector would spend its time on finding its place.
  const auto is_loop = [](const Axis& loop) { return loop.extent().as_int() != 1; };
  if (is_for_unit && std::ranges::count_if(outer, is_loop) > 1) {
    while (!is_loop(outer.back())) outer.pop_back();
    outer.pop_back();
  }
  if (!is_in_task && copying > 2 * setting.core.wake_cycles)
    run_in_parallel(copy, outer, setting.threads);
  return packed;
}

}  // namespace tenter::autoschedule::cpu
