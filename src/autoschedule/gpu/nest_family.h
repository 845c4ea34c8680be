// The nests of a kernel that share a space, an axis for the lanes and a way to place the threads.
// Each of them is described by a few numbers, which search.cpp varies.
#pragma once

#include <map>

#include "autoschedule/gpu/nest.h"

namespace tenter::autoschedule::gpu {

/// The most threads in the block of such a nest.
constexpr int64_t kBlockThreads = 256;

/// How threads are placed.
enum class Form : uint8_t {
  Spread,  ///< in a line through the results
  Box,     ///< in a box of them
  Staged,  ///< in a box, and they fetch their operands together into shared memory
};

/// Turns numbers into priced nests.
class NestFamily {
 public:
  using Numbers = std::vector<int64_t>;
  /// Where each number stands.
  enum : uint8_t {
    kLanes,        ///< of a vector
    kTermThreads,  ///< that share a reduction
    kBlocksEach,   ///< for each multiprocessor, to be made by splitting a reduction; 0 for no split
    kThreads,      ///< of a block
    kOwn,          ///< and from here on, a thread's share of each axis
  };

  /// `start` has the space and the lanes' axis. Keeps a reference to `setting`.
  NestFamily(Nest start, Form form, const Setting& setting, double memory_bytes);

  /// Whether it is staged, but has no operand to copy.
  bool is_empty() const { return start_.is_staged && copied_.empty(); }
  /// The values that each number may take. A search starts at the first of each.
  const std::vector<Numbers>& options() const { return options_; }
  /// A second place to start, with the reduce axes unrolled. From the smallest tile, no single
  /// change may show what that gains.
  Numbers with_deep_fetches(Numbers numbers) const;
  /// The nest that some numbers stand for. Its price is infinite if it cannot run.
  Nest nest_of(const Numbers& numbers);

 private:
  bool may_copy(const Access& access) const;
  bool has_window(size_t axis) const;
  Numbers shares_of(size_t axis) const;
  void list_options();
  int64_t adjacent_of(size_t axis, int64_t share) const;
  bool is_exact(const Nest& nest, size_t axis) const;
  double traffic(const Nest& nest, bool is_warp) const;
  void grow_box(Nest& nest, int64_t most) const;
  void place_threads(Nest& nest, int64_t threads);
  double cut_into_pieces(Nest& nest, double wanted, double blocks) const;
  void add_copies(Nest& nest) const;

  Nest start_;
  const Space& space_;
  Form form_;
  const Setting& setting_;
  double memory_bytes_;
  AxisSet free_;
  AxisSet fixed_ = 0;           // the axes of which a block takes just one index
  AxisSet exact_ = 0;           // the axes that a block's tile must divide
  std::vector<size_t> copied_;  // the operands that may be copied
  std::vector<Numbers> options_;
  std::map<Numbers, std::vector<Cut>> boxes_;  // what grow_box gave for each tile
};

}  // namespace tenter::autoschedule::gpu
