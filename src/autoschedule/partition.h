// Partitioning: which stages run together as one kernel, a tile at a time.
#pragma once

#include "autoschedule/dataflow.h"
#include "autoschedule/price.h"
#include "autoschedule/space.h"

namespace tenter::autoschedule {

/// A way to cut a group into tiles.
struct Tiling {
  /// For each of the group's stages, the extents that one tile computes. Members' tiles may
  /// overlap.
  std::vector<std::vector<double>> regions;
  double tiles = 1;
  double bytes = 0;       ///< that one tile touches
  Cycles cost = 0;        ///< what tilings are ranked by
  Cycles one_thread = 0;  ///< on a CPU
  bool is_bound_by_misses = false;
};

/// One kernel: a root stage, and the producers that are computed for each tile of it.
struct Group {
  std::vector<size_t> stages;   ///< the root, then its members, consumers first
  std::vector<Tiling> tilings;  ///< the cheapest first; none for a stage alone
};

/// What partitioning needs to know about a target.
class Prices {
 public:
  virtual ~Prices() = default;

  /// A stage's plain space.
  virtual const Space& space(size_t stage) = 0;
  /// Whether it is worth asking what a stage would save in its readers' kernel.
  virtual bool may_gain(size_t stage) = 0;
  /// The cost of a stage as a kernel of its own.
  virtual Cycles alone(size_t stage) = 0;
  /// The ways to run `stages` as one kernel, the best first. There may be none.
  virtual std::vector<Tiling> tilings(const std::vector<size_t>& stages) = 0;
  /// What it takes for one kernel to hand so many bytes to another.
  virtual Cycles round_trip(double bytes) = 0;
};

/// The groups of the stored stages that have no steps, consumers first.
std::vector<Group> partition(const scheduling::State& schedule, const Dataflow& flow,
                             const Freedoms& freedoms, Prices& prices);

}  // namespace tenter::autoschedule
