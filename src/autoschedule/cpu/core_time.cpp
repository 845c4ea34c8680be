// Counts the instructions that lowering and LLVM make of a candidate.
#include <algorithm>
#include <bit>

#include "autoschedule/cpu/candidate.h"
#include "autoschedule/cpu/matrix_tiles.h"

namespace tenter::autoschedule::cpu {
namespace {

// Up to this stride, the back end loads a vector's whole span and picks its lanes by a shuffle.
constexpr double kWidestWindow = 4;

// Moving one vector: accesses to memory, and the shuffles that put its lanes in place.
struct Move {
  double accesses, shuffles;
};

Move by_lane(double lanes, const target::Core& core) {
  return {lanes * core.narrow_cost, lanes * core.narrow_cost};
}

// The cost of each of `vectors` that are loaded as rows of neighbours and then transposed.
Move transposed(double lanes, double vectors, double stride) {
  const double together = std::min(vectors, lanes);
  if (stride == vectors) return {1, std::log2(together) + 1};
  const auto padded = static_cast<double>(std::bit_ceil(static_cast<uint64_t>(together)));
  return {lanes / together, (std::log2(padded) * padded + lanes - padded) / together};
}

// Whether the back end knows the stride. If not, it must assume that the lanes are far apart.
bool has_constant_stride(const Access& access, size_t axis) {
  bool is_inside = false;
  for (const size_t d : access.order) {
    if (is_inside && !access.tensor.shape()[d].as_int()) return false;
    is_inside = is_inside || has(access.indices[d].uses, axis);
  }
  return true;
}

class InstructionCounter {
 public:
  InstructionCounter(const Candidate& candidate, const target::Core& core)
      : candidate_(candidate),
        space_(*candidate.space),
        tile_(candidate.tile),
        core_(core),
        lanes_(static_cast<double>(tile_.lanes)),
        width_(lanes_ * space_.lane_bytes < core.vector_bytes ? core.narrow_cost : 1) {
    for (size_t axis = 0; axis < space_.axes.size(); ++axis) {
      if (!space_.axes[axis].is_reduce || space_.is_scatter) spatial_ |= only(axis);
    }
  }

  CoreTime time() const {
    Pressure all = elements().on(core_);
    if (space_.is_map()) {
      // The next tile's work hides only a part of the latency of a long chain.
      const Cycles chain = space_.element.chain * core_.latency_cycles;
      const double per_tile = elements().all() / runs(kEvery, kEvery);
      all.latency = runs(kEvery, kEvery) * chain / (1 + core_.window_instructions / per_tile);
      return {(all.cycles() + loop_exits()) * (1 + edges()), all};
    }
    const Pressure folding = tile_.unit ? matrix_pressure(candidate_, core_) : folding_in_lanes();
    const Cycles cycles = folding.cycles() + all.cycles() + loop_exits();
    return {cycles * (1 + edges()), all += folding};
  }

 private:
  static constexpr AxisSet kEvery = ~AxisSet{0};

  Pressure folding_in_lanes() const {
    const Instructions steps = terms();
    Pressure folding = steps.on(core_);
    folding.latency = wait_for_accumulators(steps.all());
    return folding;
  }

  double tiles(size_t axis) const {
    return std::ceil(space_.axes[axis].count / static_cast<double>(tile_.size(axis)));
  }

  // The share of the tiles along an axis that it does not fill.
  double short_tiles(size_t axis) const {
    const double covered = tiles(axis) * static_cast<double>(tile_.size(axis));
    return covered != space_.axes[axis].count ? 1 / tiles(axis) : 0;
  }

  // The share of the tiles that lie at an edge. These keep their tests and masks, which about
  // doubles their work; where only the last tile is short, just its results are masked.
  double edges() const {
    constexpr double kCostOfATail = 0.125;
    double share = 0;
    for (size_t axis = 0; axis < space_.axes.size(); ++axis) {
      if (has(space_.tested, axis) && !is_whole_row(axis)) share += 2 / tiles(axis);
      share += short_tiles(axis) * (space_.axes[axis].is_reduce && !tile_.unit ? 1 : kCostOfATail);
    }
    return std::min(share, 1.0);
  }

  bool is_in_lanes(AxisSet uses) const { return tile_.lane_axis && has(uses, *tile_.lane_axis); }

  // How many of something that uses these axes stand in the tile.
  double copies(AxisSet uses) const {
    double count = is_in_lanes(uses) ? static_cast<double>(tile_.vectors) : 1;
    for (const auto& [axis, steps] : tile_.unrolled)
      count *= has(uses, axis) ? static_cast<double>(steps) : 1;
    return count;
  }

  // How many different elements, or vectors of them, the tile reads. The steps of a window meet
  // elements that its neighbours' rows have met.
  double distinct(const Access& access, AxisSet axes) const {
    double count = copies(access.uses & axes);
    for (const analysis::Index& index : access.indices) {
      double steps = 1, span = 1;
      for (const auto& [axis, size] : tile_.unrolled) {
        if (!has(index.uses & axes, axis)) continue;
        steps *= static_cast<double>(size);
        span += std::max(std::abs(index.slopes[axis]), 1.0) * static_cast<double>(size - 1);
      }
      count *= std::min(span / steps, 1.0);
    }
    return count;
  }

  // How often code runs in the loops over `axes`, once hoisted out of those that it does not use.
  double runs(AxisSet uses, AxisSet axes) const {
    double count = 1, all = 1;
    for (const Loop& loop : candidate_.loops) {
      if (!has(axes, loop.axis)) continue;
      all *= loop.trips;
      if (has(uses, loop.axis)) count = all;
    }
    return count;
  }

  double accumulators() const {
    return copies(spatial_ | (tile_.lane_axis ? only(*tile_.lane_axis) : 0)) *
           space_.accumulator_size;
  }

  bool is_aligned(const Access& access) const {
    const auto lanes = static_cast<int64_t>(lanes_);
    for (size_t axis = 0; axis < access.strides.size(); ++axis) {
      if (axis != tile_.lane_axis && space_.axes[axis].count > 1 &&
          static_cast<int64_t>(access.strides[axis]) % lanes != 0) {
        return false;
      }
    }
    return access.count == 1;
  }

  // Lanes a large power of two apart crowd into a few sets of the first cache, and then each
  // drives out a line before the next row of the tile can use it.
  Move each_lane(const Access& access, bool is_store) const {
    const target::Cache& cache = core_.caches[0];
    const auto pitch =
        static_cast<int64_t>(access.strides[*tile_.lane_axis] * access.element_bytes);
    const double period = std::min(static_cast<double>(pitch & -pitch), cache.bytes / cache.ways);
    Move each = by_lane(lanes_, core_);
    if (lanes_ * static_cast<double>(tile_.vectors) * period <= cache.bytes) return each;
    const Cycles miss = cache.miss_cycles / core_.misses_in_flight +
                        (is_store ? 2 : 1) * core_.line_bytes / cache.fill_bytes_per_cycle;
    each.accesses += lanes_ * miss * (is_store ? core_.stores_per_cycle : core_.loads_per_cycle);
    return each;
  }

  // Whether a map's tile has all of an axis in its lanes, so that their indices are constants.
  bool is_whole_row(size_t axis) const {
    const Extent& extent = space_.axes[axis];
    return space_.is_map() && axis == tile_.lane_axis && extent.is_constant && extent.is_whole &&
           tiles(axis) == 1;
  }

  // Whether the divisions along the lanes fold away, as they also do over whole periods.
  bool has_fixed_pattern() const {
    const size_t along = *tile_.lane_axis;
    const int64_t period = space_.axes[along].period;
    return period != 0 &&
           (is_whole_row(along) || (tile_.size(along) % period == 0 && !has(space_.tested, along)));
  }

  Move move(const Access& access, bool is_store, AxisSet axes) const {
    if (!is_in_lanes(access.uses)) return {is_store || !tile_.lane_axis ? core_.narrow_cost : 1, 0};
    const size_t along = *tile_.lane_axis;
    const double stride = std::abs(access.strides[along]);
    const double registers = std::max(access.element_bytes / space_.lane_bytes, 1.0) * width_;
    if (has(access.gathered, along) && stride <= 1 && has_fixed_pattern()) return {width_, width_};
    // Lanes that lie close together are picked from a load of each half by their indices.
    if (has(access.gathered, along) && stride <= 1 && access.element_bytes == 4)
      return {2 * width_, 3 * width_};
    // Each lane's index is taken out of a vector too, and they crowd the scalar registers.
    if (has(access.gathered, along)) {
      const Move lanes = by_lane(lanes_, core_);
      const bool is_crowded =
          lanes_ * static_cast<double>(tile_.vectors) > 4 * core_.address_registers;
      return {lanes.accesses * (is_crowded ? 2 : 1), 2 * lanes.shuffles};
    }
    // A vector that starts anywhere crosses into a second line as often as it is long.
    const double crossing =
        is_aligned(access) ? 0 : lanes_ * access.element_bytes / core_.line_bytes;
    const double repeats = has(access.uneven, along) ? registers : 0;  // as for `i % 2`
    if (access.strides[along] == 1) return {registers * (1 + std::min(crossing, 1.0)), repeats};
    const bool is_known = has_constant_stride(access, along);
    for (const auto& [axis, steps] : tile_.unrolled) {
      if (has(axes, axis) && access.strides[axis] == 1 && !has(access.uneven, axis) &&
          !space_.axes[axis].is_ragged && stride >= static_cast<double>(steps)) {
        // A short tile has guards, and then moves lane by lane.
        const Move whole = transposed(lanes_, static_cast<double>(steps), is_known ? stride : 0);
        const Move guarded = by_lane(lanes_, core_);
        const double share = std::min(short_tiles(along) + short_tiles(axis), 1.0);
        return {std::lerp(whole.accesses * registers, 2 * guarded.accesses, share),
                std::lerp(whole.shuffles * registers, guarded.shuffles, share)};
      }
    }
    if (!is_known || stride > (is_store ? 1 : kWidestWindow)) return each_lane(access, is_store);
    return {std::ceil(stride) * registers * (1 + crossing), std::ceil(stride) * registers};
  }

  void count(const std::vector<Work>& work, AxisSet axes, Instructions& into) const {
    for (const auto& [uses, is_index, operations] : work) {
      const bool is_vector = is_in_lanes(uses & axes);
      const double times = runs(uses, axes) * copies(uses & axes) * operations;
      if (is_index && (!is_vector || has_fixed_pattern())) {
        into.scalar += times * core_.divide_cycles;
      } else {
        into.arithmetic += times * (is_vector ? width_ : core_.narrow_cost);
      }
    }
  }

  // A load that is hoisted out of a loop would be spilled, so it still costs one load in each tile.
  void count(const Code& code, AxisSet axes, Instructions& into) const {
    count(code.work, axes, into);
    for (const Access& read : code.reads) {
      const Move each = move(read, false, axes);
      const double in_tile = read.count * distinct(read, axes);
      // More vectors than there are registers stay in their loop.
      const double moved = runs(in_tile > core_.vector_registers ? kEvery : read.uses, axes);
      into.arithmetic += in_tile * moved * each.shuffles;
      into.loads += in_tile * std::max(moved * each.accesses,
                                       runs(kEvery, axes) *
                                           (is_in_lanes(read.uses) ? width_ : core_.narrow_cost));
    }
  }

  // A map's values; or a reduction's write-backs, with its init and its epilogue.
  Instructions elements() const {
    Instructions all;
    count(space_.element, spatial_, all);
    const double tiles = runs(kEvery, spatial_);
    const double rounds =
        space_.is_scatter ? tiles : candidate_.trips(0, candidate_.spatial_depth());
    for (const Access& result : space_.results) {
      const Move each = move(result, true, spatial_);
      const double in_tile = copies(spatial_);
      // Under an epilogue, the rounds before the last meet in a buffer of whole tiles.
      const Move between = space_.has_epilogue ? Move{1, 0} : each;
      all.add({each.shuffles, 0, each.accesses}, in_tile * tiles);
      all.add({2 * between.shuffles + 1, between.accesses, between.accesses},
              in_tile * (rounds - tiles));
    }
    all.scalar += 2 * rounds;
    if (tile_.lane_axis && !has(spatial_, *tile_.lane_axis)) {
      // The vectors are combined, and then the lanes by halves. Half the units can shuffle.
      const double step = combiner_operations();
      const double folds =
          (static_cast<double>(tile_.vectors) - 1) * step +
          std::log2(lanes_) * (step + 2 * space_.accumulator_size) * core_.narrow_cost;
      all.arithmetic += rounds * copies(spatial_) * folds;
    }
    return all;
  }

  double combiner_operations() const {
    double operations = 0;
    for (const Work& work : space_.term) operations += work.uses == kEvery ? work.operations : 0;
    return operations;
  }

  // The terms of a reduction.
  Instructions terms() const {
    Instructions all;
    const double steps = candidate_.trips(0, candidate_.loops.size());
    count(space_.term, kEvery, all);
    for (size_t o = 0; o < space_.operands.size(); ++o) {
      const Operand& operand = space_.operands[o];
      if (candidate_.packing_of(o) == nullptr) {
        count(operand.code, kEvery, all);
      } else {
        all.loads += steps * distinct(operand.access, kEvery) * packed_load(operand.access);
        if (candidate_.packing_of(o)->widened)
          count({{operand.access.uses, false, -1}}, kEvery, all);
      }
    }
    const double spilled = std::max(registers() - core_.vector_registers, 0.0) * copies(~spatial_);
    all.add({0, spilled + spilled_addresses(), spilled, 2}, steps);
    return all;
  }

  // Packed vectors are aligned, unless another axis shifts them.
  double packed_load(const Access& access) const {
    if (!is_in_lanes(access.uses)) return 1;
    const double crossing = lanes_ * access.element_bytes / core_.line_bytes;
    return width_ * (1 + (shifted_index(access, candidate_) != nullptr ? crossing : 0));
  }

  // The registers that keep what one unrolled step has loaded until a later one meets it again.
  double kept_for_later(const Access& access) const {
    AxisSet inner = spatial_ | (tile_.lane_axis ? only(*tile_.lane_axis) : 0);
    double kept = 0;
    for (auto loop = tile_.unrolled.rbegin(); loop != tile_.unrolled.rend(); ++loop) {
      const AxisSet with_it = inner | only(loop->axis);
      const double apart = distinct(access, inner) * static_cast<double>(loop->steps);
      if (with_it != inner && distinct(access, with_it) < apart) kept = distinct(access, inner);
      inner = with_it;
    }
    return kept;
  }

  double registers() const {
    const auto is_row = [&](const Unrolled& loop) { return has(spatial_, loop.axis); };
    const auto row = std::ranges::find_if(tile_.unrolled, is_row);
    const AxisSet at_once = spatial_ | (tile_.lane_axis ? only(*tile_.lane_axis) : 0);
    double live = accumulators() + (combiner_operations() > 1 ? 3 : 1);
    for (const Operand& operand : space_.operands) {
      const Access& access = operand.access;
      // What every row uses is loaded once, before them.
      const bool is_shared = row != tile_.unrolled.end() && !has(access.uses, row->axis);
      live += std::max(is_shared ? copies(access.uses & at_once) : 0, kept_for_later(access));
    }
    return live;
  }

  // Each row of a ragged axis needs a pointer of its own, since their offsets are not constant.
  double spilled_addresses() const {
    double pointers = 0;
    for (const auto& [axis, steps] : tile_.unrolled) {
      if (space_.axes[axis].is_ragged) pointers += static_cast<double>(steps);
    }
    return std::max(pointers + 4 - core_.address_registers, 0.0);
  }

  // An accumulator takes one term at a time. A short tile overlaps with those after it.
  Cycles wait_for_accumulators(double instructions) const {
    const double rounds = candidate_.trips(0, candidate_.spatial_depth());
    double steps = candidate_.trips(0, candidate_.loops.size());
    for (const auto& [axis, count] : tile_.unrolled)
      steps *= has(spatial_, axis) ? 1 : static_cast<double>(count);
    const double overlapping = 1 + core_.window_instructions * rounds / instructions;
    return steps * space_.combiner_chain * core_.latency_cycles / overlapping;
  }

  Cycles loop_exits() const {
    double exits = 0, entries = 1;
    for (const Loop& loop : candidate_.loops) {
      // A map's loop is cut into shorter ones where its tests change.
      const bool is_cut = space_.is_map() && has(space_.tested, loop.axis);
      const bool is_predicted =
          (loop.trips <= core_.predicted_trips || is_cut) && space_.axes[loop.axis].is_constant;
      if (loop.trips > 1) exits += entries * (is_predicted ? 1 : core_.mispredict_cycles);
      entries *= loop.trips;
    }
    return exits;
  }

  const Candidate& candidate_;
  const Space& space_;
  const Tile& tile_;
  const target::Core& core_;
  double lanes_, width_;  // of one vector, and the cost of an operation on it
  AxisSet spatial_ = 0;
};

}  // namespace

double code_size_penalty(const Tile& tile, const target::Core& core) {
  return 1 + static_cast<double>(size_of(tile)) / core.decoded_instructions;
}

CoreTime core_time(const Candidate& candidate, const target::Core& core) {
  return InstructionCounter(candidate, core).time();
}

Cycles packing_time(const Candidate& candidate, size_t operand, double elements,
                    const target::Core& core) {
  if (candidate.tile.unit)
    return matrix_packing_pressure(candidate, operand, core).cycles() * elements;
  const Access& access = candidate.space->operands[operand].access;
  const Code& code = candidate.space->operands[operand].code;
  const double lanes = core.vector_bytes / candidate.space->lane_bytes;
  // The copy writes along the innermost axis of the tile that the operand uses.
  std::optional<size_t> along;
  for (const Unrolled& loop : candidate.tile.unrolled)
    along = has(access.uses, loop.axis) ? loop.axis : along;
  if (const auto axis = candidate.tile.lane_axis; axis && has(access.uses, *axis)) along = axis;
  if (keeps_its_order(candidate, operand)) along.reset();
  const double filled =
      along ? std::min(static_cast<double>(candidate.tile.size(*along)) / lanes, 1.0) : 1;

  Instructions vector{.stores = 1, .scalar = 2};
  for (const Work& work : code.work) vector.arithmetic += work.operations;
  for (const Access& read : code.reads) {
    const auto is_dense = [](double stride) { return stride == 1; };
    const double stride = along ? std::abs(read.strides[*along]) : 1;
    const Move each = read.gathered != 0 ? by_lane(lanes, core)
                      : stride <= kWidestWindow
                          ? Move{std::max(stride, 1.0), stride > 1 ? stride : 0}
                      : std::ranges::any_of(read.strides, is_dense) ? transposed(lanes, lanes, 0)
                                                                    : by_lane(lanes, core);
    vector.add({each.shuffles, each.accesses}, read.count);
  }
  return vector.on(core).cycles() * elements / lanes / filled;
}

}  // namespace tenter::autoschedule::cpu
