// The arithmetic of splits, fuses and skews. `extents` and `values` have an entry for each of a
// stage's axes, and values count from 0.
#pragma once

#include "schedule/state.h"

namespace tenter::scheduling {

/// The axes that a relation replaces, and those that it makes.
std::vector<size_t> inputs_of(const Relation& relation);
std::vector<size_t> outputs_of(const Relation& relation);

/// Fills in the extents of the axes that `relation` makes.
void derive_extents(const Relation& relation, Tuple& extents);

/// Given `values` for the roots, fills in the rest.
void values_from_roots(const StageState& stage, const Tuple& extents, Tuple& values);

/// Whether `axes` are exactly the spatial roots, each either itself or as all of its parts.
bool covers_spatial_roots(const StageState& stage, const std::vector<size_t>& axes);

/// An upper bound on each extent of the domain: never negative, and in sizes alone if possible.
Tuple boxed_extents(const Definition& definition);

/// A condition on loop variables that keeps `axis` within its extent.
struct AxisGuard {
  size_t axis;
  Expr holds;
};

/// A stage's axes in terms of variables for its loops. Where the guards hold, the loops reach each
/// point of the roots once. Nothing is simplified, so some guards always hold.
struct Iteration {
  Tuple extents;
  std::vector<AxisGuard> guards;  ///< each may rely on those before it
  ir::ExprMap<Expr> roots;        ///< the value of each axis that the definition names
};
/// The iteration over a box of the stage's shape, and over its domain, with `loop_values` for its
/// loops. A domain's extent that depends on other axes becomes a bound from sizes and a guard, if
/// such a bound exists; else the extents of its loops use other loops' values.
Iteration iterate(const StageState& stage, const Definition& definition, const Tuple& box_base,
                  const Shape& box_extent, const Tuple& loop_values);

}  // namespace tenter::scheduling
