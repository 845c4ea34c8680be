// Quick estimates for partitioning, which asks about each stage over many regions.
#pragma once

#include <map>

#include "autoschedule/cpu/candidate.h"

namespace tenter::autoschedule::cpu {

/// Prices a stage over a region by the best few tiles for all of it. It keeps its answers.
class RoughPrices {
 public:
  /// Keeps references to the first two.
  RoughPrices(const scheduling::State& schedule, const target::Core& core, Layouts layouts = {})
      : schedule_(schedule), core_(core), layouts_(std::move(layouts)) {}

  /// Those that the prices take the tensors to have.
  const Layouts& layouts() const { return layouts_; }
  /// Adds to them, and forgets the answers that they may change.
  void lay_out(Layouts more);
  /// A stage's plain space.
  const Space& space(size_t stage);
  /// Its most promising tiles.
  const std::vector<Candidate>& tiles(size_t stage);
  /// Its time over `region`, apart from its misses, if it runs `runs` times. The results of the
  /// stages `in_tile` exist only a tile at a time, so they cannot be packed ahead.
  Cycles work(size_t stage, const std::vector<double>& region, double runs,
              const std::vector<size_t>& in_tile = {});

 private:
  // Of one tile: over the region, and for packing its operands before the kernel.
  struct Times {
    Cycles each_run, once;
    std::vector<size_t> packed_stages = {};
  };
  std::vector<Times> times(size_t stage, const std::vector<double>& region);

  const scheduling::State& schedule_;
  const target::Core& core_;
  Layouts layouts_;
  std::map<size_t, Space> spaces_;
  std::map<size_t, std::vector<Candidate>> tiles_;
  std::map<std::pair<size_t, std::vector<double>>, std::vector<Times>> times_;
};

}  // namespace tenter::autoschedule::cpu
