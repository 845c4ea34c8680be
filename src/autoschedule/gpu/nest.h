// One way to run a stage on a GPU.
//
// Every stage, map or reduction, is cut into tiles that each belong to one thread. A tile is
// straight-line code: a vector of up to 16 bytes along one axis, unrolled along others. Threads lie
// side by side along any axes, and along a reduce axis they combine their totals at the end. What
// is left of the spatial axes is the grid, and of the reduce axes a thread's own loops. An operand
// may be copied on its way: by the whole block into shared memory, or by a thread into its
// registers.
#pragma once

#include "autoschedule/gpu/boxes.h"
#include "autoschedule/gpu/launch.h"
#include "autoschedule/space.h"

namespace tenter::autoschedule::gpu {

/// The inner parts of one axis, outermost first.
struct Cut {
  int64_t steps = 1;     ///< unrolled
  int64_t warps = 1;     ///< threads that lie further apart in their block than any of the next
  int64_t threads = 1;   ///< neighbouring threads
  int64_t adjacent = 1;  ///< vector lanes, or else unrolled

  /// How many indices a thread takes at once.
  int64_t own() const { return steps * adjacent; }
  /// How many a block takes.
  int64_t size() const { return own() * warps * threads; }
  bool operator==(const Cut&) const = default;
};

/// A thread's part of a copy is unrolled if it takes at most so many instructions.
constexpr int64_t kMostUnrolledFetches = 16;

/// An operand that is copied.
struct Copy {
  size_t operand;
  std::vector<int64_t> box = {};
  size_t fetched_along = 0;  ///< the dimension along which its source is contiguous
  size_t stored_along = 0;   ///< the one along which the copy is
  int64_t lanes = 1;         ///< that are fetched at once
  int64_t padding = 0;       ///< of each row

  /// The size of the box.
  double elements() const;
};

/// A stage's loops.
struct Nest {
  std::shared_ptr<const Space> space;
  std::vector<Cut> cuts;  ///< for each axis
  std::optional<size_t> lane_axis = {};
  /// The threads that take the tiles one after another, as if the spatial axes were one.
  int64_t spread = 1;

  bool is_staged = false;  ///< whether the copies are in shared memory
  std::vector<Copy> copies = {};

  /// A reduce axis that blocks share in pieces of this length. Another kernel combines those.
  std::optional<size_t> piece_axis = {};
  int64_t piece = 0;

  /// In a group, one block takes all the tiles, in rounds. It is this wide; otherwise this is 0.
  int64_t block_width = 0;
  AxisSet serial = 0;   ///< the axes whose loops `spread` leaves out, likewise
  int64_t repeats = 1;  ///< of its rounds, how many are unrolled

  Price price = {};

  /// The width of its vectors.
  int64_t lanes() const { return lane_axis ? cuts[*lane_axis].adjacent : 1; }
  /// Whether the threads that share a result are neighbours.
  bool has_terms_on_x() const { return lane_axis && space->axes[*lane_axis].is_reduce; }
  /// The spatial or the reduce axes, in the order of their loops.
  std::vector<size_t> axes(bool is_reduce) const;
  /// The length of an axis, or of one piece.
  double count(size_t axis) const;
  /// How often its cut goes into that.
  double trips(size_t axis) const;
  /// The tiles that `spread` runs over.
  double tiles() const;
  /// The threads along the spatial or the reduce axes.
  int64_t threads(bool is_reduce) const;
  /// The results of one thread.
  int64_t results() const;
  /// The reduce axis at whose loop the operands are fetched; none for a map.
  std::optional<size_t> fetch_axis() const;
  /// The bytes of one buffer for each copy.
  double copied_bytes() const;
};

/// Where a stage runs.
struct Setting {
  const Multiprocessor& chip;
  std::vector<Copyable> copyable = {};
  std::vector<Tensor> in_block = {};  ///< the members of its group
  bool may_take_pieces = false;
};

/// A map's reads as operands and its work as a term, so that it is a reduction with no axes.
Space with_operands(Space space);
/// The bytes that some stages read and write in device memory.
double memory_bytes(const std::vector<const Space*>& spaces, const Setting& setting);
/// The axis longer than 1 along which an access takes its shortest steps.
std::optional<size_t> nearest_axis(const Access& access, const Space& space);
/// Whether each vector of so many lanes along `axis` is contiguous, and starts at a multiple.
bool is_aligned(const Access& access, const Space& space, size_t axis, int64_t lanes);
/// The axes that may be unrolled or vectorized. Reduce axes whose bounds come from data, or whose
/// order matters, keep their loops as they are.
AxisSet free_axes(const Space& space);
/// The axes worth vectorizing: those along which the result and the largest reads are contiguous.
std::vector<std::optional<size_t>> lane_axes(const Space& space);
/// The lanes that fill the widest access of the narrowest tensor along an axis.
int64_t widest_lanes(const Space& space, std::optional<size_t> axis);
/// Puts up to `threads` along the reduce axes, from the inside out.
void share_terms(Nest& nest, int64_t threads);
/// The copy of an operand that serves a block of `nest`, or if that is not staged, a thread.
Copy plan_copy(const Nest& nest, size_t operand);

/// The terms in each block of a long sum. Blocks need a second set of accumulators, so a large tile
/// takes far longer ones.
int64_t terms_in_block(const Nest& nest);
/// What one block of a nest takes.
Block block_of(const Nest& nest, const Setting& setting);
/// The cheapest nests for a kernel of its own, over any of a stage's spaces. There is at least one.
std::vector<Nest> best_nests(const std::vector<Space>& spaces, const Setting& setting);
/// The cheapest nest for each of `blocks` that have `width` by `height` threads.
Nest best_nest_in_block(const std::shared_ptr<const Space>& space, int64_t width, int64_t height,
                        double blocks, const Setting& setting);

}  // namespace tenter::autoschedule::gpu
