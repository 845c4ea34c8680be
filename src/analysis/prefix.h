// Prefixes: reductions in which each element has the terms of its neighbour, and some more.
#pragma once

#include "ir/definition.h"

namespace tenter::analysis {

/// A reduction as the terms that each element adds to those of the one before it.
struct Prefix {
  size_t dimension;
  bool is_reversed;  ///< the one before it has the next higher index, as in a sum from `i` on
  /// Whether combining the steps from the lowest index to the highest keeps the order of the terms.
  bool keeps_order;
  /// One element's new terms, with no init. It has no domain if there is at most one.
  ir::Reduction step;
  /// The terms that every element has before those of the first step, if there may be any.
  std::optional<ir::Reduction> head;

  /// Whether each element only adds one term to its neighbour's total.
  bool is_simple() const { return step.domain.empty() && !head; }
};

/// The prefix that `definition` is along a dimension, if it is one. That takes terms that do not
/// depend on the index there, and one reduce axis with one end that is affine in it. The end may be
/// a bound, a part of `where`, or a `select` between a term and the identity.
std::optional<Prefix> find_prefix(const ir::Definition& definition, size_t dimension);
/// The same along any dimension, the longest first.
std::optional<Prefix> find_prefix(const ir::Definition& definition);

}  // namespace tenter::analysis
