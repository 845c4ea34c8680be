// What one stage computes, in the form that schedules rewrite and lowering reads.
#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "ir/laws.h"

namespace tenter::ir {

/// What the iterations of an axis do to each other, and so how its loops may run.
enum class AxisKind : uint8_t {
  Spatial,  ///< each has elements of its own
  Reduce,   ///< two of them may update one element
  Ordered,  ///< each is a step of a scan, and needs the one before
};

/// Each element is a formula of its indices.
struct Map {
  Tuple values;  ///< one for each result
};
/// A formula that is applied to a reduction's totals before anything is stored.
struct Epilogue {
  std::vector<Var> totals;  ///< one for each component of the reduction
  Tuple values;             ///< one for each result
};
/// Says that each element's totals start from those of its neighbour along a dimension.
struct Carry {
  size_t dimension;
  int64_t block = 0;         ///< unless 0, they start afresh at each multiple of this
  bool is_reversed = false;  ///< the neighbour has the higher index
};
/// Each element combines the terms of a domain.
struct Reduce {
  Reduction reduction;  ///< with no epilogue, a component for each result
  Laws laws = {};       ///< of the reduction as it was written
  std::optional<Epilogue> epilogue = {};
  std::optional<Carry> carry = {};  ///< with this, it has an epilogue, and no domain or init
};
/// Each point of a domain combines its term into the element at `destination`.
struct Scatter {
  Reduction reduction;
  Tuple destination;
  Laws laws = {};
};
/// One state of a scan. Each step replaces the state, and records it at that step's index.
struct Scan {
  Tuple values;     ///< the next state, as one value
  Tensor previous;  ///< where the state is kept from step to step
  size_t position;  ///< which of the axes is the step's index
  bool reverse;
};

/// Every read in it is in range or guarded, and reductions inside expressions have been lifted into
/// stages of their own. Code that must handle every kind uses `match`, so that a new kind does not
/// compile until it is handled. The accessors are for code that wants just one.
struct Definition {
  std::vector<Axis> axes;  ///< one for each dimension
  Shape shape;
  std::variant<Map, Reduce, Scatter, Scan> kind = {};

  /// Whether it is a Map, a Reduce, a Scatter or a Scan.
  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(kind);
  }
  /// The values of a Map or a Scan; none for another kind.
  const Tuple& values() const;
  /// The reduction of a Reduce or a Scatter; else null.
  const Reduction* reduction() const;
  Reduction* reduction();
  /// The epilogue of a Reduce that has one; else null.
  const Epilogue* epilogue() const;
  Epilogue* epilogue();
  /// Its carry, likewise.
  const Carry* carry() const;
  /// The laws of that reduction. A map has every freedom.
  Laws laws() const;

  /// Every expression in it but its shape and its combiner.
  Tuple expressions() const;
  /// A copy with `change` applied to its `expressions`.
  Definition map(const std::function<Tuple(const Tuple&)>& change) const;
  /// The tensors that it reads, in order of first use.
  std::vector<Tensor> inputs() const;
};

/// Calls the one of `cases` that takes the kind of `definition`.
template <class... Cases>
decltype(auto) match(const Definition& definition, Cases... cases) {
  return std::visit(Overloaded<Cases...>{std::move(cases)...}, definition.kind);
}

/// New tensors that stand for the results of `definition`.
std::vector<Tensor> make_results(const std::string& name, const Definition& definition);

}  // namespace tenter::ir
