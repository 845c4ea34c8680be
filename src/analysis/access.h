// How a read moves through its tensor as the axes around it run, and how much memory it covers.
//
// Everything here is an estimate in plain numbers, made once from the expressions, so that a
// scheduler can ask about thousands of loop nests.
#pragma once

#include <cmath>
#include <span>
#include <unordered_map>

#include "ir/node.h"

namespace tenter::analysis {

/// A set of axes: a bit for each place in a list of them.
using AxisSet = uint64_t;
/// The most axes that an AxisSet can hold.
constexpr size_t kMostAxes = 64;
/// The set of one axis.
constexpr AxisSet only(size_t axis) { return AxisSet{1} << axis; }
/// Whether `set` holds `axis`.
constexpr bool has(AxisSet set, size_t axis) { return (set >> axis & 1) != 0; }

/// An index as a function of the axes: about `offset + slopes . axes`.
struct Index {
  std::vector<double> slopes;
  double low = 0, high = 0;  ///< the offsets, which differ among the reads of a stencil
  AxisSet uses = 0;
  AxisSet uneven = 0;     ///< axes along which its steps differ, as in `i / 2`
  AxisSet gathered = 0;   ///< uneven axes with no short pattern, as in `i / 3`
  AxisSet unbounded = 0;  ///< uneven axes whose range does not bound it, as in `i % 4`
  bool is_from_data = false;

  /// How many values it spans while each axis takes `extents` values.
  double span(std::span<const double> extents) const;
};

/// The memory that an access covers: equal runs of neighbouring elements.
struct Footprint {
  double runs = 1;
  double run_bytes = 0;
  double pitch_bytes = 0;  ///< from one run to the nearest other

  double bytes() const { return runs * run_bytes; }
};

/// The order of the dimensions in memory, outermost first, for tensors that do not lie as written.
using Layouts = std::unordered_map<Tensor, std::vector<size_t>>;

/// The reads of one tensor that differ only by constant offsets, or a write.
struct Access {
  Tensor tensor;
  std::vector<Index> indices;
  std::vector<size_t> order;    ///< of the tensor's dimensions in memory, outermost first
  double count = 1;             ///< how many reads
  std::vector<double> strides;  ///< in elements, for each axis
  AxisSet uses = 0, uneven = 0, gathered = 0;

  /// One direction in which the access extends: an axis, or else a stencil's offsets.
  struct Spread {
    double stride;
    std::optional<size_t> axis;
    double most = INFINITY;  ///< how many steps can fall inside the tensor
  };
  std::vector<Spread> spreads;  ///< smallest stride first
  double element_bytes = 0, tensor_bytes = 0;

  /// Works out the members after `count` from those before it.
  void measure();
  /// What it covers while each axis takes `extents` values.
  Footprint footprint(std::span<const double> extents) const;
};

/// Finds the accesses of expressions in some axes.
class AccessFinder {
 public:
  /// `extents` has an estimate for each of `axes`. `layouts`, if any, must outlive this.
  AccessFinder(Tuple axes, std::vector<double> extents, const Layouts* layouts = nullptr);

  /// The axes that an expression uses.
  AxisSet uses(const Expr& e);
  /// The access of one Read.
  Access access(const Expr& read);
  /// Those of all the reads in `exprs`.
  std::vector<Access> accesses(const Tuple& exprs);

 private:
  Index index(const Expr& e);
  Index index_of_operation(const Expr& e);

  Tuple axes_;
  std::vector<double> extents_;
  const Layouts* layouts_;
  ir::ExprMap<AxisSet> uses_;
  ir::ExprMap<Index> indices_;
};

}  // namespace tenter::analysis
