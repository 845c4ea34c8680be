#include "autoschedule/cpu/steps.h"

#include <algorithm>

#include "autoschedule/cpu/matrix_tiles.h"
#include "tenter/error.h"

namespace tenter::autoschedule::cpu {
namespace {

// Outermost first. A matrix unit takes rows, columns and terms, even if there is just one row.
std::vector<Axis> loops_of_tile(Stage stage, const Candidate& candidate,
                                const std::vector<Axis>& innermost) {
  const Tile& tile = candidate.tile;
  std::vector<Axis> loops;
  for (const Unrolled& loop : tile.unrolled) loops.push_back(innermost[loop.axis]);
  if (tile.lane_axis) loops.push_back(innermost[*tile.lane_axis]);
  if (!tile.unit) return loops;
  if (!MatrixRoles(candidate).rows) {
    const auto [row, columns] = stage.split(loops.back(), tile.size(*tile.lane_axis));
    loops.back() = row;
    loops.push_back(columns);
  }
  std::rotate(loops.end() - 3, loops.end() - 2, loops.end());
  return loops;
}

// The space may have simplified an index that `tensorize` cannot, and then plain vectors must do.
void take_unit(Stage stage, const Axis& row, const Axis& column, const Axis& term) {
  try {
    stage.tensorize(row, column, term);
  } catch (const ScheduleError&) {
    stage.vectorize(column);
  }
}

// Unrolls the tile's loops, apart from the innermost, which go to the lanes or to the matrix unit.
void mark_tile(Stage stage, const Candidate& candidate, const std::vector<Axis>& loops) {
  const Tile& tile = candidate.tile;
  const auto wide = loops.end() - (tile.unit ? 3 : tile.lane_axis ? 1 : 0);
  std::for_each(loops.begin(), wide, [&](const Axis& loop) { stage.unroll(loop); });
  if (tile.unit) {
    take_unit(stage, wide[0], wide[1], wide[2]);
  } else if (tile.lane_axis && candidate.space->axes[*tile.lane_axis].is_reduce) {
    stage.vectorize_reduce(loops.back());
  } else if (tile.lane_axis) {
    stage.vectorize(loops.back());
  }
}

}  // namespace

void run_in_parallel(Stage stage, const std::vector<Axis>& loops, double threads) {
  constexpr double kTasksOfAThread = 16;
  std::vector<Axis> outer;
  for (double tasks = 1;
       outer.size() < loops.size() && tasks < kTasksOfAThread * std::max(threads, 4.0);) {
    outer.push_back(loops[outer.size()]);
    // A size may well turn out to be small.
    tasks *= static_cast<double>(outer.back().extent().as_int().value_or(8));
  }
  if (!outer.empty()) stage.parallel(fused(stage, outer));
}

Nest take_steps(Schedule& schedule, const Tensor& tensor, const std::vector<Axis>& axes,
                const Candidate& candidate, const Setting& setting) {
  const Space& space = *candidate.space;
  const Tile& tile = candidate.tile;
  const Reshaped reshaped = reshape(schedule, tensor, axes, space.reshapes);
  Stage stage = schedule[reshaped.tensor];

  // Each axis is split into its serial loops and its part of the tile. What is left over is a spare
  // loop of one iteration, or of more if a region turns out larger than its estimate.
  std::vector<std::optional<Axis>> serial(candidate.loops.size());
  std::vector<Axis> innermost, spare_spatial, spare_reduce;
  AxisSet spare_reduce_axes = 0;
  for (size_t axis = 0; axis < space.axes.size(); ++axis) {
    const Extent& extent = space.axes[axis];
    std::vector<size_t> levels;
    std::vector<int64_t> factors;
    for (size_t l = 0; l < candidate.loops.size(); ++l) {
      if (candidate.loops[l].axis != axis) continue;
      levels.push_back(l);
      if (candidate.loops[l].factor != 0) factors.push_back(candidate.loops[l].factor);
    }
    const int64_t size = tile.size(axis);
    const bool is_exact = extent.is_constant && (extent.is_reduce || !setting.is_in_tile) &&
                          reshaped.axes[axis].extent().as_int() == size;
    if (size > 1 && !is_exact) factors.push_back(size);
    const std::vector<Axis> parts = factors.empty() ? std::vector{reshaped.axes[axis]}
                                                    : stage.split(reshaped.axes[axis], factors);
    for (size_t part = 0; part < levels.size(); ++part) serial[levels[part]] = parts[part];
    if (levels.empty() && (size == 1 || !is_exact)) {
      (extent.is_reduce ? spare_reduce : spare_spatial).push_back(parts[0]);
      if (extent.is_reduce) spare_reduce_axes |= only(axis);
    }
    innermost.push_back(parts.back());
  }

  Nest nest{candidate, reshaped.tensor, {}};
  for (const std::optional<Axis>& loop : serial) nest.loops.push_back(*loop);
  std::vector<Axis> order = nest.loops;
  order.insert(order.begin(), spare_spatial.begin(), spare_spatial.end());
  // In a scatter, a spatial loop's extent may follow a reduce axis.
  const bool comes_first = std::ranges::any_of(space.axes, [&](const Extent& extent) {
    return !extent.is_reduce && (extent.after & spare_reduce_axes) != 0;
  });
  const size_t place = comes_first ? 0 : spare_spatial.size() + candidate.first_reduce();
  order.insert(order.begin() + static_cast<ptrdiff_t>(place), spare_reduce.begin(),
               spare_reduce.end());
  const std::vector<Axis> in_tile = loops_of_tile(stage, candidate, innermost);
  order.insert(order.end(), in_tile.begin(), in_tile.end());
  if (!std::ranges::equal(order, stage.loops(), ir::ByIdentity())) stage.reorder(order);

  const auto first = nest.loops.begin() + static_cast<ptrdiff_t>(candidate.price.parallel_begin);
  const auto end = nest.loops.begin() + static_cast<ptrdiff_t>(candidate.price.parallel_end);
  if (end - first > 1) std::fill(first, end, stage.fuse({first, end}));
  if (end != first) stage.parallel(*first);
  mark_tile(stage, candidate, in_tile);
  for (const Operand& operand : space.operands) nest.operands.push_back(operand.access.tensor);
  return nest;
}

}  // namespace tenter::autoschedule::cpu
