// What one tile of a group touches of each tensor.
#pragma once

#include <functional>

#include "autoschedule/space.h"

namespace tenter::autoschedule {

/// The stages of a group and the tensors that they touch, ready for one tile after another.
class Regions {
 public:
  /// A stage's results, or a tensor from outside the group.
  struct Buffer {
    std::vector<double> extents;
    double element_bytes = 0;
    std::vector<size_t> order = {};  ///< of its dimensions in memory
    double passes = 0;               ///< over a tile's part of it; a write is two

    /// The memory that a region of it covers.
    analysis::Footprint footprint(const std::vector<double>& region) const;
  };

  /// `stages` has the root first. `space_of` gives plain spaces, which must outlive this.
  Regions(const scheduling::State& schedule, const std::vector<size_t>& stages,
          const std::function<const Space&(size_t stage)>& space_of);

  /// The stages' own, and then their inputs.
  const std::vector<Buffer>& buffers() const { return buffers_; }
  /// The extents of the root.
  const std::vector<double>& shape() const { return buffers_[0].extents; }
  /// Whether a buffer exists only a tile at a time.
  bool is_member(size_t buffer) const { return buffer > 0 && buffer < spaces_.size(); }
  /// The extents of the part of each buffer that one tile of the root touches.
  std::vector<std::vector<double>> of_tile(const std::vector<double>& tile) const;

 private:
  std::vector<const Space*> spaces_;
  std::vector<Buffer> buffers_;
  std::vector<std::vector<std::pair<const Access*, size_t>>> reads_;  // each with its buffer
};

}  // namespace tenter::autoschedule
