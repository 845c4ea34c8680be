// Small tools that many passes use.
#pragma once

#include "ir/arith/facts.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"

namespace tenter::lowering {

/// What holds throughout `function`.
inline arith::Facts facts_of(const Function& function) {
  return arith::facts_of(*function.operator->());
}

/// `stmt` with its own expressions rewritten by `rule`. Its children are left alone.
inline ir::Stmt rewrite_expressions(const ir::Stmt& stmt,
                                    const std::function<Expr(const Expr&)>& rule) {
  return ir::map_expressions(stmt, [&](const Tuple& exprs) { return ir::rewrite(exprs, rule); });
}

/// Whether `root` has a loop of this kind.
inline bool has_loop(const ir::Stmt& root, ir::LoopKind kind) {
  bool found = false;
  ir::visit(root, [&](const ir::Stmt& stmt) {
    const auto* loop = ir::as<ir::For>(stmt);
    found = found || (loop != nullptr && loop->kind == kind);
    return !found;
  });
  return found;
}

}  // namespace tenter::lowering
