// The parts of resolve_tails that prepare a CPU's loops for it.
#pragma once

#include <optional>

#include "ir/arith/facts.h"

namespace tenter::lowering {

/// Goes on with a statement, given what holds around it.
using Resolver = std::function<ir::Stmt(const ir::Stmt&, const arith::Facts&)>;

/// If `stmt` is a loop with bounds from data that do not change while it runs: what `resolve` makes
/// of it with a variable in place of each, so that its guards and checks are index arithmetic.
/// `computed` has the buffers that the function writes.
std::optional<ir::Stmt> with_named_bounds(const ir::Stmt& stmt, const arith::Facts& facts,
                                          const std::vector<ir::Buffer>& computed,
                                          const Resolver& resolve);
/// A serial loop whose whole body is guarded, less the last iterations, in which the guard fails.
/// Any other statement as it is.
ir::Stmt ended_at_guard(const ir::Stmt& stmt);

/// If `stmt` is a tile, or a serial loop around one, whose selects choose by position: a piece for
/// each choice, as `resolve` leaves it, and between them the tiles in which a choice changes.
std::optional<ir::Stmt> cut_at_selects(const ir::Stmt& stmt, const arith::Facts& facts,
                                       const Resolver& resolve);
/// The value that the condition of a Select is likely to have.
bool usual_choice(const Expr& choice, const arith::Facts& facts);

}  // namespace tenter::lowering
