// Leaves no vector loop choosing between two loads by its indices, except in the vectors that
// straddle such a choice. So a concatenation copies whole vectors, and loads from one part alone.

#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"

namespace tenter::lowering {
namespace {

using namespace ir;

// Each is a copy of the loop, and choices that are independent multiply them.
constexpr size_t kMostChoices = 64;

// Whether a condition changes at most once along the lanes.
bool is_monotonic(const Expr& condition, const Var& lane) {
  if (!uses(condition, lane)) return true;
  const std::optional<Expr> slack = arith::slack(condition);
  return slack && arith::affine_in(*slack, lane);
}

// The condition of the outermost select between two loads.
std::optional<Expr> first_choice(const Stmt& body, const Var& lane) {
  std::optional<Expr> found;
  visit(body, [&](const Stmt& stmt) {
    visit(as<Store>(stmt) != nullptr ? expressions(stmt) : Tuple(), [&](const Expr& e) {
      if (!found && e->op == Op::Select && e->args[0]->is_pure() && e->args[1]->reads_memory() &&
          e->args[2]->reads_memory() && is_monotonic(e->args[0], lane))
        found = e->args[0];
      return !found && e->contains(Op::Select);
    });
    return !found;
  });
  return found;
}

Stmt decided(const Stmt& root, const Expr& condition, bool holds) {
  const auto choose = [&](const Expr& e) {
    return e->op == Op::Select && e->args[0].same_as(condition) ? e->args[holds ? 1 : 2] : e;
  };
  return rewrite(root, [&](const Stmt& stmt) { return rewrite_expressions(stmt, choose); });
}

// A tree of branches on the first lane. `steady` gets what makes that right for the others too.
Stmt branched(const Stmt& stmt, const For& loop, Tuple& steady) {
  const std::optional<Expr> choice = first_choice(stmt, loop.variable);
  if (!choice || steady.size() > kMostChoices) return stmt;
  const Expr first = substitute(*choice, {{loop.variable, constant(i64, 0)}});
  const Expr last = substitute(*choice, {{loop.variable, loop.extent - 1}});
  steady.push_back(first.same_as(last) ? constant(boolean, 1)
                                       : (first && last) || (!first && !last));
  const Stmt then = branched(decided(stmt, *choice, true), loop, steady);
  return make(If{first, then, branched(decided(stmt, *choice, false), loop, steady)});
}

Stmt with_branches(const Stmt& stmt, const arith::Facts& facts) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr || loop->kind != LoopKind::Vector)
    return arith::map_children(stmt, facts, with_branches);
  if (contains<For>(loop->body)) return stmt;
  Tuple steady;
  const Stmt tree = branched(stmt, *loop, steady);
  if (steady.empty() || steady.size() > kMostChoices) return stmt;
  return make(If{arith::simplify(all_of(steady), facts), tree, stmt});
}

}  // namespace

Function branch_at_selects(const Function& function, const Machine& /*machine*/) {
  return with_body(function, with_branches(function->body, facts_of(function)));
}

}  // namespace tenter::lowering
