// What a stage reads, and how each read moves through memory as the loops run.
//
// This folder answers questions about one definition, and knows no schedule. The rules of
// primitives, lowering and both automatic schedulers ask here.
#pragma once

#include "ir/arith/facts.h"
#include "ir/definition.h"

namespace tenter::analysis {

/// The expressions that are evaluated in every iteration: no init and no bounds.
Tuple body_of(const ir::Definition& definition);
/// The distinct reads in a stage's body.
Tuple reads_in(const ir::Definition& definition);
/// What decides which terms a reduction has: its `where`, and then the bounds of its axes.
Tuple where_and_bounds(const ir::Reduction& reduction);
/// The axes of a reduction's domain; none for a map.
std::vector<Axis> domain_axes(const ir::Definition& definition);

/// What holds of each element: its indices lie within the shape.
arith::Facts facts_of_elements(const ir::Definition& definition);

/// Whether an expression depends on sizes alone, and so has one value in a call.
bool is_from_sizes(const Expr& e);
/// Whether some bound of a reduction is known only as the kernel runs.
bool has_bounds_from_data(const ir::Reduction& reduction);
/// Whether its term is `select(c, x, identity)`, which adds nothing where `c` fails.
bool has_masked_term(const ir::Reduction& reduction);
/// Whether no bound of a reduction reads data and no extent uses an axis, so that its loops may be
/// in any order.
bool has_plain_bounds(const ir::Definition& definition);
/// Whether a reduction stayed in place in the stage's body, which then cannot be vectorized.
bool has_inner_reduction(const ir::Definition& definition);

/// The short axes whose single values have formulas of their own, as in `select(i == 0, a, b)`.
/// Unrolled, such an axis loses its selects, and its cases share their terms.
ir::ExprSet case_axes(const Tuple& exprs, const Tuple& axes, const Shape& extents);
/// Those of a map.
ir::ExprSet case_axes(const ir::Definition& map);

/// How many elements a read moves as `axis` takes one step, by estimate; nothing if that varies.
std::optional<int64_t> stride_of(const Expr& read, const Expr& axis);
/// The one dimension of `read` that uses `axis`, if its index is just that.
std::optional<size_t> plain_dimension(const Expr& read, const Expr& axis);

}  // namespace tenter::analysis
