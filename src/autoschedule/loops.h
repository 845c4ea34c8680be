// Lists of a stage's loops.
#pragma once

#include <vector>

#include "tenter/schedule.h"

namespace tenter::autoschedule {

/// The items of `first`, and then those of `second`.
inline std::vector<Axis> concatenated(std::vector<Axis> first, const std::vector<Axis>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// `loops` without those in `left_out`.
inline std::vector<Axis> all_but(std::vector<Axis> loops, const std::vector<Axis>& left_out) {
  for (const Axis& other : left_out)
    std::erase_if(loops, [&](const Axis& loop) { return loop.same_as(other); });
  return loops;
}

/// One loop in place of `adjacent`, of which there is at least one.
inline Axis fused(Stage stage, const std::vector<Axis>& adjacent) {
  return adjacent.size() == 1 ? adjacent[0] : stage.fuse(adjacent);
}

}  // namespace tenter::autoschedule
