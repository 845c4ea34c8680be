// One way to run a stage on a CPU, and its price.
//
// Every stage, map or reduction, runs as serial loops around a tile. The tile is straight-line
// code: vector lanes along one axis, unrolled along a few others. Blocking for the caches is a
// matter of which serial loops there are, and in what order. An operand may be packed: copied, at
// some depth of those loops, into the order in which the tile reads it.
#pragma once

#include <string_view>

#include "autoschedule/price.h"
#include "autoschedule/space.h"
#include "target/matrix_unit.h"

namespace tenter::autoschedule::cpu {

/// A loop up to this long may be unrolled whole.
constexpr int64_t kShortLoop = 8;

/// A tile that takes more than this many times as long as the best is dropped.
constexpr double kSlowestTileKept = 3;

/// An axis that a tile takes several steps of at once.
struct Unrolled {
  size_t axis;
  int64_t steps;

  bool operator==(const Unrolled&) const = default;
};

/// The straight-line code inside a stage's loops.
struct Tile {
  std::optional<size_t> lane_axis = {};
  int64_t lanes = 1, vectors = 1;       ///< of each vector, and how many lie side by side
  std::vector<Unrolled> unrolled = {};  ///< outermost first; reduce axes come before spatial ones
  const target::MatrixUnit* unit = nullptr;  ///< that it runs on, if any: see matrix_tiles.h

  /// How far it reaches along an axis.
  int64_t size(size_t axis) const;
  bool operator==(const Tile&) const = default;
};

/// A serial loop over an axis, or over a part of it.
struct Loop {
  size_t axis;
  double trips;        ///< on average, as the last block may be short
  int64_t factor = 0;  ///< its extent; 0 for the outermost part, which takes what is left

  bool operator==(const Loop&) const = default;
};

/// An operand that is packed.
struct Packing {
  size_t operand;
  /// How many loops lie around the copy. With none given, all of it is copied before the kernel.
  std::optional<size_t> depth = {};
  std::optional<DType> widened = {};  ///< the copy's type, if not the operand's own

  bool operator==(const Packing&) const = default;
};

/// What a candidate is expected to take.
struct Price {
  Cycles one_thread = 0, all_threads = 0;
  std::string_view bound = {};                  ///< the busiest resource
  size_t parallel_begin = 0, parallel_end = 0;  ///< the loops that are fused and run on threads

  /// What candidates are ranked by. It mixes both times, as a call may get fewer threads.
  double cost() const { return std::cbrt(one_thread * all_threads * all_threads); }
  /// The least cost that the same work could have on so many threads.
  double least_cost(double threads) const { return one_thread / std::cbrt(threads * threads); }
};

/// A loop nest for one space.
struct Candidate {
  std::shared_ptr<const Space> space;
  Tile tile = {};
  std::vector<Loop> loops = {};  ///< outermost first
  std::vector<Packing> packings = {};
  Price price = {};

  /// The packing of an operand; null if it is read where it lies.
  const Packing* packing_of(size_t operand) const;
  /// Whether a copy is made only once, and then held by the kernel.
  bool is_held(const Packing& packing) const {
    return !packing.depth && space->operands[packing.operand].is_constant;
  }
  /// The bytes of an element of a copy.
  double packed_bytes(const Packing& packing) const {
    return packing.widened.value_or(space->operands[packing.operand].access.tensor.dtype()).bytes();
  }
  /// The number of loops up to the innermost spatial one. Inside them, results stay in registers.
  size_t spatial_depth() const;
  /// The number of loops outside the outermost reduce loop.
  size_t first_reduce() const;
  /// The iterations of the loops from `begin` up to `end`.
  double trips(size_t begin, size_t end) const;
  /// How many values each axis takes inside `depth` loops.
  std::vector<double> covered(size_t depth) const;
};

/// Where a stage runs.
struct Setting {
  const target::Core& core;
  double threads = 1;
  bool is_in_tile = false;            ///< of a group, whose loop has the threads
  double tiles = 1;                   ///< how many times it then runs
  double tile_bytes = 0;              ///< the working set of that group's tile
  std::vector<Tensor> in_tile = {};   ///< the tensors that exist only a tile at a time
  std::vector<Tensor> absorbed = {};  ///< operands that a packed copy would compute, sparing a pass
  double constant_bytes = 0;          ///< of all the kernels, which compete for the caches

  size_t breadth = 1;                        ///< how many times the usual number of tiles to keep
  std::vector<Candidate>* priced = nullptr;  ///< if set, it gets each nest that is priced
};

/// The vectors of straight-line code in a tile.
int64_t size_of(const Tile& tile);
/// The elements of an operand that are read while each axis takes `extents` values.
double packed_elements(const Access& access, std::span<const double> extents);
/// The share of a copy that falls to one run of the stage: tiles share one made before the kernel,
/// and a held one is free.
double packing_share(const Candidate& candidate, const Packing& packing, const Setting& setting);
/// Whether a packing copies each element just once, so that it can also compute it.
bool copies_once(const Candidate& candidate, const Packing& packing);
/// The index of an access along which the lanes run and another axis shifts them; null if none.
const analysis::Index* shifted_index(const Access& access, const Candidate& candidate);
/// Whether each loop lies inside those that its bounds use.
bool is_in_order(const Candidate& candidate);
/// The candidate with its loops cut to the sizes that are assumed now.
Candidate at_assumed_sizes(Candidate candidate);

// Prices: core_time.cpp, memory_time.cpp and price.cpp.

/// How busy a core's own resources are.
struct Pressure {
  Cycles arithmetic = 0, loads = 0, stores = 0, instructions = 0, latency = 0;

  /// The time that they take together.
  Cycles cycles() const { return overlapped({arithmetic, loads, stores, instructions, latency}); }
  Pressure& operator+=(const Pressure& other);
};

/// Counts of instructions, by the unit that runs them. One of a full vector's width counts 1.
struct Instructions {
  double arithmetic = 0, loads = 0, stores = 0, scalar = 0;

  /// Adds `other`, so many times.
  void add(const Instructions& other, double times) {
    arithmetic += other.arithmetic * times;
    loads += other.loads * times;
    stores += other.stores * times;
    scalar += other.scalar * times;
  }
  /// Their sum.
  double all() const { return arithmetic + loads + stores + scalar; }
  /// How busy they keep a core, if it issues them as `issued` instructions.
  Pressure on(const target::Core& core, double issued) const {
    return {arithmetic / core.arithmetic_per_cycle, loads / core.loads_per_cycle,
            stores / core.stores_per_cycle, issued / core.instructions_per_cycle};
  }
  Pressure on(const target::Core& core) const { return on(core, all()); }
};

/// A candidate's time if every access hit the nearest cache.
struct CoreTime {
  Cycles cycles;
  Pressure pressure;
};
CoreTime core_time(const Candidate& candidate, const target::Core& core);
/// A factor just above 1, for the room that a tile takes in the cache of decoded instructions. It
/// breaks ties for the smaller tile, which also compiles faster.
double code_size_penalty(const Tile& tile, const target::Core& core);
/// The time for copying `elements` of a packed operand.
Cycles packing_time(const Candidate& candidate, size_t operand, double elements,
                    const target::Core& core);

/// What a candidate's misses cost.
struct MemoryTime {
  std::array<Cycles, 3> fills = {};  ///< of each cache, which overlap with other work
  Cycles stalls = 0;                 ///< which do not
};
/// Those of the loops, which keep the core `busy` so long, and those of each packing's copy.
std::vector<MemoryTime> memory_times(const Candidate& candidate, Cycles busy,
                                     const Setting& setting);

/// The whole price, with the best loops for threads.
Price price(const Candidate& candidate, const Setting& setting);

// The search: tiles.cpp, and then nests.cpp.

/// Whether an operand is read often enough, and regularly enough, to try packing it.
bool may_pack(const Space& space, size_t operand, const Setting& setting);
/// The most promising tiles of these spaces, each in plain loops, the cheapest first.
std::vector<Candidate> best_tiles(const std::vector<Space>& spaces, const Setting& setting);
/// The loops that cover a candidate's space with its tile, with no blocks.
std::vector<Loop> plain_loops(const Candidate& candidate, const std::vector<size_t>& reduce_order);
/// Priced nests around these tiles, with blocks and packing, the cheapest first.
std::vector<Candidate> best_nests(const std::vector<Candidate>& tiles, const Setting& setting);

}  // namespace tenter::autoschedule::cpu
