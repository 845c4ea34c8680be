// Walks over statements.
#pragma once

#include <functional>

#include "ir/stmt.h"

namespace tenter::ir {

/// The statements directly inside `stmt`.
std::vector<Stmt> children(const Stmt& stmt);
/// The statements of a Block; any other statement alone.
std::vector<Stmt> statements_of(const Stmt& stmt);
/// The expressions that `stmt` itself evaluates: indices, values, an extent, a condition, shapes.
Tuple expressions(const Stmt& stmt);

/// `stmt` with `change` applied to each of its `children`.
Stmt map_children(const Stmt& stmt, const std::function<Stmt(const Stmt&)>& change);
/// `stmt` with `change` applied to its own `expressions`, all in one call so that they can share
/// work. The shapes of allocated buffers are left alone.
Stmt map_expressions(const Stmt& stmt, const std::function<Tuple(const Tuple&)>& change);

/// Calls `enter` on each statement, parents first; false skips its children.
void visit(const Stmt& root, const std::function<bool(const Stmt&)>& enter);
/// Rebuilds from the leaves up: `rule` gets each statement with its children already rewritten.
Stmt rewrite(const Stmt& root, const std::function<Stmt(const Stmt&)>& rule);
/// Replaces free variables everywhere in `root`.
Stmt substitute(const Stmt& root, const ExprMap<Expr>& values);
/// Replaces buffers everywhere in `root`, which is IR from before the passes.
Stmt replace_buffers(const Stmt& root, const std::unordered_map<Buffer, Buffer>& others);

/// Whether `root` has a statement of type `T`.
template <class T>
bool contains(const Stmt& root) {
  bool found = false;
  visit(root, [&](const Stmt& stmt) { return !(found = found || as<T>(stmt) != nullptr); });
  return found;
}

/// The variables that `root` uses and does not bind, in order of first use.
std::vector<Var> free_variables(const Stmt& root);

/// The buffers that a statement touches, its own allocations included, in order of first use.
struct Accesses {
  std::vector<Buffer> read, written;
};
Accesses accesses(const Stmt& root);

}  // namespace tenter::ir
