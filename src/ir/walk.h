// Walks over expressions. An expression is a DAG, so each walk meets a node once.
#pragma once

#include <functional>

#include "ir/node.h"

namespace tenter::ir {

/// Calls `enter` on each distinct node, parents first and left to right; false skips its arguments.
void visit(const Tuple& roots, const std::function<bool(const Expr&)>& enter);
/// Each distinct node, arguments first.
std::vector<Expr> post_order(const Tuple& roots);
/// Each distinct node with this Op, in order of first use.
std::vector<Expr> find_all(const Tuple& roots, Op op);

/// Rebuilds from the leaves up: `rule` gets each node with its arguments already rewritten.
Expr rewrite(const Expr& root, const std::function<Expr(const Expr&)>& rule);
Tuple rewrite(const Tuple& roots, const std::function<Expr(const Expr&)>& rule);

/// Replaces free variables, all at once. A reduction's own axes are neither replaced nor captured.
Expr substitute(const Expr& root, const ExprMap<Expr>& values);
Tuple substitute(const Tuple& roots, const ExprMap<Expr>& values);

/// The variables that no reduction inside binds, in order of first use.
std::vector<Var> free_variables(const Tuple& roots);
/// Whether `variable` is free in `root`.
bool uses(const Expr& root, const Expr& variable);
/// Whether any of `variables` is free in `root`.
bool uses_any(const Expr& root, const ExprSet& variables);

}  // namespace tenter::ir
