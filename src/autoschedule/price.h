// What prices of every kind share: how resources add up, and how caches fill.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>

#include "analysis/access.h"
#include "target/core.h"

namespace tenter::autoschedule {

/// A time, in cycles of one core or multiprocessor.
using Cycles = double;

/// How long work takes that keeps several resources busy at once. The busiest sets the pace, and
/// those that are nearly as busy get in its way: this is their 3-norm.
inline Cycles overlapped(std::initializer_list<Cycles> resources) {
  double cubes = 0;
  for (const Cycles busy : resources) cubes += busy * busy * busy;
  return std::cbrt(cubes);
}

/// How long `work` takes while each cache is being filled. Fills from the L2 cache overlap with it.
/// Those from the L3 cache or memory stall a part of it, even if they are few.
inline Cycles with_fills(Cycles work, const std::array<Cycles, 3>& fills) {
  constexpr double kExposed = 1.0 / 3;
  const Cycles near = overlapped({work, fills[0]}), far = fills[1] + fills[2];
  return std::max(near, far) + kExposed * std::min(near, far);
}

/// The share of a working set that has left `cache` before it is used again. Sets fill unevenly, so
/// misses begin when the cache is half full.
inline double miss_share(double working_set_bytes, const target::Cache& cache) {
  return std::clamp(working_set_bytes / cache.bytes - 0.5, 0.0, 1.0);
}

/// The bytes of the whole cache lines that a footprint touches.
inline double bytes_in_lines(const analysis::Footprint& footprint, double line) {
  if (footprint.runs > 1 && footprint.pitch_bytes < footprint.run_bytes + line)
    return footprint.runs * footprint.pitch_bytes;
  const bool is_aligned =
      static_cast<int64_t>(footprint.pitch_bytes) % static_cast<int64_t>(line) == 0;
  const double lines =
      is_aligned ? std::ceil(footprint.run_bytes / line) : footprint.run_bytes / line + 1;
  return footprint.runs * lines * line;
}
inline double bytes_in_lines(const analysis::Footprint& footprint, const target::Core& core) {
  return bytes_in_lines(footprint, core.line_bytes);
}

/// The wait for `bytes` that miss `cache`, and are read in `runs`. Each run's first lines arrive
/// late, until the hardware prefetcher has learnt it. That predicts some runs that lie close.
inline Cycles stall(double bytes, const analysis::Footprint& runs, const target::Cache& cache,
                    const target::Core& core) {
  const double untrained =
      std::min(core.training_lines * core.line_bytes / std::max(runs.run_bytes, 1.0), 1.0);
  const double foreseen = 0.75 * std::max(1 - runs.pitch_bytes / core.longest_stride_bytes, 0.0);
  return untrained * (1 - foreseen) * bytes / core.line_bytes * cache.miss_cycles /
         core.misses_in_flight;
}

/// How long `threads` take over `work` in `tasks` equal tasks, of which the last may be a part.
inline Cycles time_on_threads(Cycles work, double tasks, double threads, const target::Core& core) {
  // Threads start at different times, so the last to finish is late by a part of a task.
  constexpr double kStraggling = 0.25;
  const double rounds = std::min(std::ceil(std::ceil(tasks) / threads) + kStraggling, tasks);
  return work * rounds / tasks + core.wake_cycles;
}

}  // namespace tenter::autoschedule
