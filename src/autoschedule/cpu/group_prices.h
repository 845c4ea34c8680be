// What a group of stages costs on a CPU, where a tile passes from stage to stage in the caches.
#pragma once

#include "autoschedule/cpu/rough_prices.h"
#include "autoschedule/partition.h"
#include "autoschedule/regions.h"

namespace tenter::autoschedule::cpu {

/// A CPU's prices for partitioning.
class GroupPrices final : public Prices {
 public:
  /// Keeps references to all but `threads`.
  GroupPrices(const scheduling::State& schedule, RoughPrices& rough, const target::Core& core,
              double threads)
      : schedule_(schedule), rough_(rough), core_(core), threads_(threads) {}

  const Space& space(size_t stage) override { return rough_.space(stage); }
  bool may_gain(size_t stage) override;
  Cycles alone(size_t stage) override;
  std::vector<Tiling> tilings(const std::vector<size_t>& stages) override;
  Cycles round_trip(double bytes) override;

 private:
  Regions regions_of(const std::vector<size_t>& stages);
  Tiling price(const std::vector<size_t>& stages, const Regions& group,
               const std::vector<double>& tile);

  const scheduling::State& schedule_;
  RoughPrices& rough_;
  const target::Core& core_;
  double threads_;
};

}  // namespace tenter::autoschedule::cpu
