// The simplifier. It never changes a float's value, and never moves a read out of its guard.
#pragma once

#include "ir/arith/facts.h"

namespace tenter::arith {

/// An expression with the same value wherever `facts` hold, with its indices in normal form.
Expr simplify(const Expr& expr, const Facts& facts);
Tuple simplify(const Tuple& exprs, const Facts& facts);

/// Simplifies every expression, and drops decided branches, passed checks and empty loops.
/// A loop of one iteration becomes its body, unless it is Bound.
ir::Stmt simplify(const ir::Stmt& stmt, const Facts& facts);

/// Rebuilds from the leaves up, as `ir::rewrite` does, but tells `rule` what holds at each node:
/// `facts`, the conditions of the enclosing Selects, and the domain and `where` of the enclosing
/// reductions. A shared node is rewritten under a few different guards at most, and after that
/// under none, so the work stays linear.
Tuple rewrite_guarded(const Tuple& roots, const Facts& facts,
                      const std::function<Expr(const Expr&, const Facts&)>& rule);

}  // namespace tenter::arith
