// A scatter has nothing to price: its updates are atomic, and one thread takes each.
#include <algorithm>

#include "autoschedule/gpu/steps.h"
#include "autoschedule/numbers.h"

namespace tenter::autoschedule::gpu {

void spread_scatter(Schedule& schedule, size_t place) {
  constexpr int64_t kThreads = 256;
  Definition fixed = schedule->stages[place].definition;
  Stage stage = schedule[schedule->stages[place].results[0]];
  while (!has_plain_bounds(fixed)) fixed.reduction()->domain.pop_back();
  const std::vector<Axis> loops = stage.loops(), plain = domain_axes(fixed);
  if (!fixed.laws().is_trusted && !loops.empty()) {  // one thread keeps the updates in order
    stage.bind(stage.split_parts(loops[0], 1)[0], Gpu::BlockX);
    return;
  }
  if (plain.empty()) {  // the bounds vary, so one block shares the first axis
    if (!loops.empty()) stage.bind(stage.split(loops[0], kThreads)[1], Gpu::ThreadX);
    return;
  }
  // Axes that index the result directly cannot be fused with those that do not.
  const std::vector<Axis> spatial = stage.axes();
  const ir::ExprSet direct(spatial.begin(), spatial.end());
  std::vector<Axis> outer, inner;
  for (const Axis& axis : plain)
    (direct.contains(axis) == direct.contains(plain.back()) ? inner : outer).push_back(axis);
  if (points(inner) < std::min(points(outer), kWarp)) std::swap(outer, inner);
  stage.reorder(concatenated(outer, inner));

  const int64_t threads = std::min(kThreads, next_power_of_two(points(inner)));
  const auto [block, thread] = stage.split(fused(stage, inner), threads);
  stage.bind(thread, Gpu::ThreadX).bind(outer.empty() ? block : fused(stage, outer), Gpu::BlockX);
  constexpr int64_t kMostAlongY = 1024;  // the rest stays a loop, since that grid is short
  if (!outer.empty())
    stage.bind(stage.split_parts(block, std::min(points({block}), kMostAlongY))[0], Gpu::BlockY);
}

}  // namespace tenter::autoschedule::gpu
