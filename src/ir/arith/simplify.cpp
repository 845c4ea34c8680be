// The simplifier's rules. Each sees a node whose operands are already simplified. Sums are the
// exception: a whole sum is put in normal form once, by the node that uses it.
#include "ir/arith/simplify.h"

#include <algorithm>
#include <utility>

#include "ir/arith/state.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "support/deep_stack.h"
#include "support/errors.h"

namespace tenter::arith {
namespace {

using ir::Op;

bool is_sum(const Expr& e) {
  const Op op = e->op;
  return (op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::Neg) && e.dtype() == i64;
}

Expr simplify_node(const Expr& e, const State& state);

Expr normalize(const Expr& e, const State& state) {
  return is_sum(e) ? simplify_node(e, state) : e;
}

/// Writes `form >= 0` or `form == 0` with no negative term: `io * 6 + ii < m`, `1 <= x`, `i == 3`.
std::optional<Expr> comparison(Op op, Linear form, const State& state) {
  if (form.wrapped || form.terms.empty()) return {};
  const bool is_order = op == Op::Le;
  if (!is_order && form.terms[0].coefficient > 0) form = scaled(form, -1);
  const int64_t factor = common_factor(form);
  if (!is_order && form.constant % factor != 0) return {};
  Linear left, right{{}, static_cast<int64_t>(floor_div(form.constant, factor))};
  for (const auto& [atom, coefficient] : form.terms) {
    (coefficient < 0 ? left : right).terms.push_back({atom, std::abs(coefficient) / factor});
  }
  if (is_order && left.terms.empty()) {
    left.constant = -std::exchange(right.constant, 0);
  } else if (is_order && (right.terms.empty() || right.constant < 0)) {
    op = Op::Lt;
    right = add(right, 1);
    if (!right.terms.empty()) left.constant = -std::exchange(right.constant, 0);
  }
  if (!state.fits(left) || !state.fits(right)) return {};
  return ir::make(op, boolean, {to_expr(left), to_expr(right)});
}

/// `a && b` or `a || b` with each operand of the chain once.
Expr without_repeats(const Expr& e) {
  if (e->depth > 64) return e;
  Tuple operands;
  ir::visit(Tuple{e}, [&](const Expr& node) {
    if (node->op != e->op) operands.push_back(node);
    return node->op == e->op;
  });
  Expr result = operands[0];
  for (size_t i = 1; i < operands.size(); ++i) {
    result = ir::make(e->op, boolean, {result, operands[i]});
  }
  return result;
}

Expr simplify_condition(const Expr& e, const State& state) {
  if (state.decides(e, true)) return ir::constant(boolean, 1);
  if (state.decides(e, false)) return ir::constant(boolean, 0);
  if (e->op == Op::And || e->op == Op::Or) return without_repeats(e);
  const bool negated = e->op == Op::Not;
  const Expr& test = negated ? e->args[0] : e;
  const std::optional<Linear> difference = state.difference(test);
  if (!difference || test->args[0].dtype() != i64) return e;
  if (test->op == Op::Eq || test->op == Op::Ne) {
    const Op op = (test->op == Op::Eq) != negated ? Op::Eq : Op::Ne;
    return comparison(op, *difference, state).value_or(e);
  }
  return comparison(Op::Le, slack_of(test->op, *difference, !negated), state).value_or(e);
}

Expr simplify_integer(const Expr& e, const State& state) {
  const bool is_index = e.dtype() == i64;
  if (is_sum(e)) return to_expr(recombine(state, linear(e, *state.forms)));
  if (is_index) {
    const Limits limits = state.span(e).sure;
    if (limits.low == limits.high) return ir::constant(i64, static_cast<int64_t>(limits.low));
  }
  auto arg = [&](size_t i) { return state.exact(e->args[i]); };
  if ((e->op == Op::Min || e->op == Op::Max) && e.dtype() != u64) {
    const Linear excess = scaled(add(arg(0), arg(1), -1), e->op == Op::Max ? 1 : -1);
    if (state.at_least(excess, 0)) return e->args[0];
    if (state.at_least(scaled(excess, -1), 0)) return e->args[1];
  } else if (is_index && (e->op == Op::Div || e->op == Op::Mod)) {
    if (const std::optional<Division> parts = divide(state, arg(0), arg(1))) {
      return to_expr(e->op == Op::Div ? parts->quotient : parts->remainder);
    }
  } else if (is_index && e->op == Op::Abs) {
    if (state.at_least(arg(0), 0)) return e->args[0];
    if (state.at_least(scaled(arg(0), -1), 0)) return to_expr(scaled(arg(0), -1));
  } else if (is_index && e->op == Op::Cast && e->args[0]->op == Op::Cast) {
    return state.widened(e).value_or(e);
  }
  return e;
}

/// The reduction with only the components that `component` depends on; `component` is renumbered.
ir::Reduction without_unused(const ir::Reduction& whole, size_t& component) {
  const ir::Combiner& combiner = whole.combiner;
  std::vector<size_t> needed = {component};
  for (size_t next = 0; next < needed.size(); ++next) {
    const Expr& result = combiner.result[needed[next]];
    for (size_t i = 0; i < combiner.result.size(); ++i) {
      const bool used = ir::uses(result, combiner.left[i]) || ir::uses(result, combiner.right[i]);
      if (used && std::find(needed.begin(), needed.end(), i) == needed.end()) needed.push_back(i);
    }
  }
  std::sort(needed.begin(), needed.end());
  component = std::find(needed.begin(), needed.end(), component) - needed.begin();
  auto keep = [&]<class T>(const std::vector<T>& all) {
    std::vector<T> kept;
    for (size_t i = 0; !all.empty() && i < needed.size(); ++i) kept.push_back(all[needed[i]]);
    return kept;
  };
  return {
      {keep(combiner.left), keep(combiner.right), keep(combiner.result), keep(combiner.identity)},
      whole.domain,
      keep(whole.sources),
      whole.where,
      keep(whole.init)};
}

Expr simplify_reduction(const Expr& e, const Facts& facts) {
  size_t component = ir::component_of(e);
  const ir::Reduction reduction = without_unused(ir::reduction_of(e), component);
  const auto& [combiner, domain, sources, where, init] = reduction;
  const Expr start = (init.empty() ? combiner.identity : init)[component];
  auto is_empty = [](const ir::Domain& range) { return range.extent.as_int().value_or(1) <= 0; };
  if (ir::is_false(where) || std::any_of(domain.begin(), domain.end(), is_empty)) return start;
  if (!domain.empty()) return ir::make_reduce(reduction)[component];
  const Expr result = ir::value_without_axes(reduction)[component];
  return init.empty() ? result : simplify(result, facts);
}

Expr with_normal_operands(const Expr& e, const State& state) {
  if (is_sum(e) || std::none_of(e->args.begin(), e->args.end(), is_sum)) return e;
  Tuple args = e->args;
  for (Expr& arg : args) arg = normalize(arg, state);
  return ir::with_args(e, std::move(args));
}

Expr simplify_node(const Expr& e, const State& state) {
  if (auto found = state.simplified.find(e); found != state.simplified.end()) return found->second;
  Expr result = with_normal_operands(e, state);
  if (result->contains(Op::Fail)) {
    // Folding it would lose the check.
  } else if (result.dtype() == boolean) {
    result = simplify_condition(result, state);
  } else if (result.dtype().is_integer()) {
    result = simplify_integer(result, state);
  }
  state.simplified.emplace(e, result);
  return result;
}

Expr rule(const Expr& e, const Facts& facts) {
  if (e->op == Op::Constant || is_sum(e)) return e;
  if (e.dtype().is_float() && e->op != Op::Reduce) return with_normal_operands(e, facts.state());
  const Expr result = simplify_node(e, facts.state());
  return result->op == Op::Reduce ? simplify_reduction(result, facts) : result;
}

}  // namespace

Tuple simplify(const Tuple& exprs, const Facts& facts) {
  Tuple results = rewrite_guarded(exprs, facts, rule);
  for (Expr& result : results) result = normalize(result, facts.state());
  return results;
}

Expr simplify(const Expr& expr, const Facts& facts) { return simplify(Tuple{expr}, facts)[0]; }

ir::Stmt simplify(const ir::Stmt& stmt, const Facts& facts) {
  if (const auto* branch = ir::as<ir::If>(stmt)) {
    const Expr condition = simplify(branch->condition, facts);
    if (ir::is_true(condition)) return simplify(branch->then, facts);
    if (ir::is_false(condition)) return simplify(branch->otherwise, facts);
  }
  const ir::Stmt own =
      ir::map_expressions(stmt, [&](const Tuple& exprs) { return simplify(exprs, facts); });
  if (const auto* loop = ir::as<ir::For>(own)) {
    if (facts.state().span(loop->extent).sure.high <= 0 && !loop->extent->contains(Op::Fail)) {
      return ir::nothing();
    }
    if (loop->extent.as_int() == 1 && loop->kind != ir::LoopKind::Bound) {
      return simplify(ir::substitute(loop->body, {{loop->variable, ir::constant(i64, 0)}}), facts);
    }
  }
  return map_children(own, facts, [](const ir::Stmt& child, const Facts& inside) {
    return simplify(child, inside);
  });
}

}  // namespace tenter::arith

namespace tenter {

Expr simplify(const Expr& expr, const std::vector<Range>& given) {
  return support::on_deep_stack([&] {
    // A plain variable may hold anything, so sums of it may wrap until a range says otherwise.
    arith::Facts facts;
    for (const Var& variable : ir::free_variables(Tuple{expr})) {
      if (variable->variable().is_size || ir::is_axis(variable)) continue;
      facts = with_unknown(facts, variable);
    }
    for (const auto& [variable, begin, end] : given) {
      if (begin >= end) {
        refuse<DefinitionError>("simplify: the range [{}, {}) of {} is empty", begin, end,
                                variable.name());
      }
      facts = facts.assuming(begin <= variable && variable < end);
    }
    return arith::simplify(expr, facts);
  });
}

}  // namespace tenter
