// A stage as a scheduler sees it: a box of axes, and what each point of it reads and computes.
#pragma once

#include <algorithm>
#include <functional>

#include "analysis/access.h"
#include "schedule/state.h"
#include "tenter/schedule.h"

namespace tenter::autoschedule {

using analysis::Access;
using analysis::AxisSet;
using analysis::has;
using analysis::Layouts;
using analysis::only;

/// One axis of the box.
struct Extent {
  Expr length;
  double count;      ///< that length, by estimate
  bool is_constant;  ///< whether that is exact
  bool is_reduce;
  bool is_whole = true;       ///< whether it runs over all of the stage's axis, not a tile of it
  bool is_ragged = false;     ///< whether it fuses two axes that are not contiguous
  bool is_from_data = false;  ///< whether its bounds are known only as the kernel runs
  bool is_phase = false;      ///< whether it is the inner part of a split
  int64_t period = 0;         ///< of its quotients and remainders in indices; 0 for none
  AxisSet after = 0;          ///< the axes whose loops must all lie outside its own
};

/// Operations that use the same axes, and so can leave the same loops.
struct Work {
  AxisSet uses;
  bool is_index;  ///< on indices, which takes the scalar units unless it differs by lane
  double operations;
};

/// What it takes to evaluate some expressions.
struct Code {
  std::vector<Access> reads;
  std::vector<Work> work;
  double chain = 0;  ///< the most operations that wait for each other
};

/// A tensor that a reduction reads for each term. It may be an inlined stage.
struct Operand {
  Access access;
  Code code;               ///< that gives its element
  bool is_read_elsewhere;  ///< whether the stage has another read of the tensor
  /// Whether a kernel may hold a copy of it in place of the constants that it is made from.
  bool is_constant = false;
  std::optional<DType> cast_to = {};  ///< the wider type that the term takes it in, if any

  /// The bytes of a copy of it, over those of the tensors that it is made from.
  double growth() const {
    double sources = 0;
    for (const Access& read : code.reads) sources += read.tensor_bytes;
    return access.tensor_bytes / sources;
  }
};

/// A kernel keeps no copy that is much larger than its constants, such as unpacked 4-bit weights.
constexpr double kMostGrowthOfAHeldCopy = 1.25;

/// What a matrix unit must know of a sum of two operands' products.
struct Product {
  DType accumulator;
  bool is_rectangular;  ///< otherwise its bounds follow blocks of a spatial axis
  /// For each operand: the type of its factor, and the operations that make that of it.
  std::array<DType, 2> types = {};
  std::array<double, 2> unpacking = {};
};

/// A step that gives a stage axes along which its reads are more regular.
struct Reshape {
  enum class Kind : uint8_t {
    Split,    ///< `axis` by `factor`; the inner part follows it in the list of axes
    Fuse,     ///< `other`, as the outer part, into `axis`; it leaves the list
    Skew,     ///< `axis` by `other`
    Partial,  ///< rfactor: `axis` becomes spatial
  };
  Kind kind;
  size_t axis, other = 0;
  int64_t factor = 0;
};

/// The iteration space of one stage, or of the tile of it that is computed at once.
struct Space {
  std::vector<Reshape> reshapes;  ///< that lead from the stage's own axes to these
  std::vector<Extent> axes;

  std::vector<Operand> operands;  ///< of a reduction
  std::vector<Work> term;         ///< the rest of one term, with its combiner
  double combiner_chain = 0;      ///< operations that wait for the term before
  Code element;                   ///< once an element: a map's value, an init or an epilogue
  std::vector<Access> results;
  std::optional<Product> product = {};  ///< if `tensorize` would take it

  double lane_bytes = 0;        ///< of the narrowest type that is computed
  double accumulator_size = 0;  ///< the registers that one vector of results takes; 0 for a map
  AxisSet computed_with = 0;    ///< the axes that are used for more than addresses
  AxisSet tested = 0;           ///< of those, the ones that the innermost code tests or clamps
  AxisSet cases = 0;            ///< of a map: see analysis::case_axes
  bool has_epilogue = false, is_scatter = false, may_vectorize = true;
  bool unpacks = false;     ///< whether each term unpacks quantised weights
  bool may_reorder = true;  ///< whether the terms of an element may come in any order

  /// Whether it has no accumulators. A scatter counts as a map.
  bool is_map() const { return accumulator_size == 0; }
  /// Whether one of its reshapes is of this kind.
  bool has_reshape(Reshape::Kind kind) const;
  /// The count of each axis.
  std::vector<double> counts() const;
  /// The axes along which accumulators take their terms; a scatter has none.
  std::vector<size_t> term_axes() const;
  /// Calls `each` on every read of memory. An inlined operand is not one, but its own reads are.
  template <class Each>
  void for_each_read(const Each& each) const {
    for (const Operand& operand : operands) std::ranges::for_each(operand.code.reads, each);
    std::ranges::for_each(element.reads, each);
  }
  /// Calls `each` on those reads, on the operands themselves, and on the results.
  void for_each_access(const std::function<void(Access&)>& each);
  void for_each_access(const std::function<void(const Access&)>& each) const;
};

/// The largest extent that is computed at once along each dimension of a stage; none for all of it.
using Region = std::optional<std::vector<double>>;

/// The space of a stage over its own axes.
Space plain_space(const scheduling::State& schedule, size_t stage, const Region& region = {},
                  const Layouts& layouts = {});
/// That one, and the others in which its reads are more regular.
std::vector<Space> normalised_spaces(const scheduling::State& schedule, size_t stage,
                                     const Region& region, const Layouts& layouts = {});
/// A reduction's space, with one long reduce axis cut into about `pieces` that each have
/// results of their own. Nothing if it cannot be cut.
std::optional<Space> with_partial_results(const scheduling::State& schedule, size_t stage,
                                          double pieces, const Layouts& layouts = {});

/// The part of `space` over `counts` of its stage's own axes, whose `whole` counts are larger. Null
/// if its steps need all of an axis that is cut.
std::shared_ptr<Space> part_of(const Space& space, std::vector<double> counts,
                               const std::vector<double>& whole);

/// A stage's loops, one for each axis of a space.
struct Reshaped {
  Tensor tensor;  ///< the stage's, or that of its partial results
  std::vector<Axis> axes;
};
/// Takes a space's steps on the stage of `tensor`, whose `axes` are those of its plain space.
Reshaped reshape(Schedule& schedule, const Tensor& tensor, std::vector<Axis> axes,
                 const std::vector<Reshape>& steps);

}  // namespace tenter::autoschedule
