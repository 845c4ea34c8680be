// Replaces bounds from data, such as a sequence's length, by variables while a loop's tails are
// resolved. The index algebra assumes that a load may change at any time, and so can prove little.
#include <algorithm>

#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/loop_bound.h"
#include "lower/pass_helpers.h"
#include "lower/tails.h"

namespace tenter::lowering {
namespace {

using ir::Op;
using ir::Stmt;

// Index arithmetic on a bound up to this does not wrap. A larger one leaves the loop as it was.
constexpr int64_t kLargestBound = int64_t{1} << 32;

// The loop's extent, and the comparisons in its guards and selects that use its variable.
Tuple limits_on(const ir::For& loop) {
  Tuple conditions, limits{loop.extent};
  ir::visit(loop.body, [&](const Stmt& stmt) {
    if (const auto* branch = ir::as<ir::If>(stmt)) conditions.push_back(branch->condition);
    for (const Expr& choice : ir::find_all(ir::expressions(stmt), Op::Select))
      conditions.push_back(choice->args[0]);
    return true;
  });
  ir::visit(conditions, [&](const Expr& e) {
    const bool is_order = (e->op == Op::Lt || e->op == Op::Le) && e->args[0].dtype() == i64;
    if (is_order && e->reads_memory() && ir::uses(e, loop.variable)) limits.push_back(e);
    return e->reads_memory() && !is_order;
  });
  return limits;
}

// The expressions that a loop evaluates whatever its guards and selects decide.
ir::ExprSet always_evaluated(const Stmt& loop) {
  ir::ExprSet found;
  Tuple pending;
  ir::visit(loop, [&](const Stmt& stmt) {
    std::ranges::copy(ir::expressions(stmt), std::back_inserter(pending));
    return ir::as<ir::If>(stmt) == nullptr;
  });
  while (!pending.empty()) {
    ir::visit(std::exchange(pending, {}), [&](const Expr& e) {
      if (!found.insert(e).second) return false;
      if (e->op == Op::Select) pending.push_back(e->args[0]);
      return e->op != Op::Select;
    });
  }
  return found;
}

// The integers from memory in those limits that may be read before the loop, and that it keeps.
Tuple bounds_from_data(const Stmt& stmt, const arith::Facts& facts,
                       const std::vector<ir::Buffer>& computed) {
  Tuple bounds;
  ir::visit(limits_on(*ir::as<ir::For>(stmt)), [&](const Expr& e) {
    const bool is_bound = (e->op == Op::Load || e->op == Op::Cast) && e.dtype() == i64;
    if (is_bound && e->reads_memory()) bounds.push_back(e);
    return e->reads_memory() && !is_bound;
  });
  if (bounds.empty()) return bounds;

  ir::ExprSet inside;
  ir::visit(stmt, [&](const Stmt& inner) {
    if (const auto* loop = ir::as<ir::For>(inner)) inside.insert(loop->variable);
    return true;
  });
  const std::vector<ir::Buffer> written = ir::accesses(stmt).written;
  const ir::ExprSet always = always_evaluated(stmt);
  // A stage may leave out the elements that a condition keeps its readers from.
  const auto is_unsettled = [&](const Expr& load) {
    return std::ranges::count(always.contains(load) ? written : computed, load->buffer()) > 0;
  };
  std::erase_if(bounds, [&](const Expr& bound) {
    return bound->contains(Op::Fail) || ir::uses_any(bound, inside) ||
           std::ranges::any_of(ir::find_all({bound}, Op::Load), is_unsettled) ||
           !ir::proves_reads({bound}, facts);
  });
  return bounds;
}

// Whether a negative `bound` leaves the loop empty. Knowing its sign shortens every extent inside.
bool is_length(const Expr& bound, const ir::For& loop, const arith::Facts& facts) {
  const Var negative = ir::make_variable("negative");
  const Expr extent = ir::rewrite(
      loop.extent, [&](const Expr& e) { return e.same_as(bound) ? Expr(negative) : e; });
  const arith::Facts below = facts.with_range(negative, ir::constant(i64, -kLargestBound),
                                              ir::constant(i64, kLargestBound));
  return extent->is_pure() && below.proves(extent <= 0);
}

// A lazy `&&` that no longer guards a read as a plain one, which the passes can take apart.
Expr as_plain_and(const Expr& e) {
  const bool is_lazy_and = e->op == Op::Select && ir::is_false(e->args[2]);
  return is_lazy_and && e->is_pure() ? e->args[0] && e->args[1] : e;
}

}  // namespace

Stmt ended_at_guard(const Stmt& stmt) {
  const auto* loop = ir::as<ir::For>(stmt);
  const auto* guard = loop != nullptr ? ir::as<ir::If>(loop->body) : nullptr;
  if (guard == nullptr || loop->kind != ir::LoopKind::Serial || !guard->condition->is_pure() ||
      !ir::is_nothing(guard->otherwise)) {
    return stmt;
  }
  Expr extent = loop->extent;
  Tuple left;
  for (const Expr& part : ir::conjuncts(guard->condition)) {
    const auto bound = loop_bound(arith::slack(part), loop->variable);
    if (bound && bound->is_upper()) {
      extent = minimum(extent, bound->threshold());
    } else {
      left.push_back(part);
    }
  }
  return ir::make(ir::For{loop->variable, extent, ir::when(ir::all_of(left), guard->then)});
}

std::optional<Stmt> with_named_bounds(const Stmt& stmt, const arith::Facts& facts,
                                      const std::vector<ir::Buffer>& computed,
                                      const Resolver& resolve) {
  if (ir::as<ir::For>(stmt) == nullptr) return {};
  const Tuple bounds = bounds_from_data(stmt, facts, computed);
  if (bounds.empty()) return {};

  arith::Facts known = facts;
  ir::ExprMap<Expr> names, values;
  Tuple needs, runs;
  for (const Expr& bound : bounds) {
    const int64_t lowest = facts.lowest(bound).value_or(INT64_MIN);
    const int64_t highest = facts.highest(bound).value_or(INT64_MAX);
    if (lowest < -kLargestBound) needs.push_back(bound >= -kLargestBound);
    if (highest > kLargestBound) needs.push_back(bound <= kLargestBound);
    int64_t low = std::clamp(lowest, -kLargestBound, kLargestBound);
    if (low < 0 && is_length(bound, *ir::as<ir::For>(stmt), facts)) {
      runs.push_back(bound >= 0);
      low = 0;
    }
    const int64_t high = std::clamp(highest, low, kLargestBound);
    const Var name = ir::make_variable("bound");
    known = known.with_range(name, ir::constant(i64, low), ir::constant(i64, high - low + 1));
    names.emplace(bound, name);
    values.emplace(name, bound);
  }
  const auto name_in = [&](const Expr& e) {
    return names.contains(e) ? names.at(e) : as_plain_and(e);
  };
  const Stmt named = ir::rewrite(
      stmt, [&](const Stmt& inner) { return ended_at_guard(rewrite_expressions(inner, name_in)); });
  const Stmt resolved = resolve(arith::simplify(named, known), known);
  const Stmt unnamed = ir::when(ir::all_of(runs), ir::substitute(resolved, values));
  return ir::make(ir::If{ir::all_of(needs), unnamed, stmt});
}

}  // namespace tenter::lowering
