// What a group of stages costs on a GPU, where each block takes one tile of the root, and computes
// what that needs of the members in its shared memory.
#pragma once

#include <map>

#include "autoschedule/gpu/boxes.h"
#include "autoschedule/gpu/nest.h"
#include "autoschedule/partition.h"

namespace tenter::autoschedule::gpu {

/// One way to run a group.
struct GroupPlan {
  std::vector<int64_t> tile;                      ///< along each axis of the root; 0 for all of it
  std::vector<std::vector<double>> regions = {};  ///< that a block computes of each stage
  std::vector<Nest> nests = {};
  double blocks = 1, shared_bytes = 0;
  Price price = {};
};

/// A GPU's prices for partitioning.
class GroupPrices final : public Prices {
 public:
  /// Keeps references to all.
  GroupPrices(const scheduling::State& schedule, const Boxes& boxes, const Multiprocessor& chip)
      : schedule_(schedule), boxes_(boxes), chip_(chip) {}

  /// The cheapest nests of a stage that is a kernel of its own.
  const std::vector<Nest>& nests(size_t stage);
  /// The ways to run `stages` as one kernel, the cheapest first. There may be none.
  const std::vector<GroupPlan>& plans(const std::vector<size_t>& stages);

  const Space& space(size_t stage) override { return spaces(stage)[0]; }
  bool may_gain(size_t /*stage*/) override { return true; }  // a launch, if nothing else
  Cycles alone(size_t stage) override { return nests(stage)[0].price.cycles; }
  std::vector<Tiling> tilings(const std::vector<size_t>& stages) override;
  Cycles round_trip(double bytes) override { return price_of_handover(bytes, chip_); }

 private:
  // The plain space, and then the others.
  const std::vector<Space>& spaces(size_t stage);

  const scheduling::State& schedule_;
  const Boxes& boxes_;
  const Multiprocessor& chip_;
  std::map<size_t, std::vector<Space>> spaces_;
  std::map<size_t, std::vector<Nest>> nests_;
  std::map<std::vector<size_t>, std::vector<GroupPlan>> plans_;
};

}  // namespace tenter::autoschedule::gpu
