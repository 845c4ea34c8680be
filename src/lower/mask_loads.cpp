// Leaves no Select and no Fail, so that a back end may evaluate every node of an expression.
//
// A load that a Select guarded is masked by its own buffer's bounds, not by the conditions on the
// way to it. So the mask is the same on every path, and an expression stays the DAG that it was.
#include <algorithm>

#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"

namespace tenter::lowering {
namespace {

using ir::Op;
using ir::Stmt;

// Whether an expression reaches a Fail, and if so, the values of the first that it reaches.
struct Failing {
  Expr reached = ir::constant(boolean, 0);
  Tuple values = {};
};

Tuple values_of_either(const Expr& condition, const Failing& then, const Failing& otherwise) {
  if (then.values.empty()) return otherwise.values;
  if (otherwise.values.empty()) return then.values;
  Tuple values;
  for (size_t at = 0; at < then.values.size(); ++at) {
    values.push_back(select(condition, then.values[at], otherwise.values[at]));
  }
  return values;
}

Failing first_failing(const Failing& a, const Failing& b) {
  return {a.reached || b.reached, values_of_either(a.reached, a, b)};
}

// How evaluating `exprs` reaches a Fail with this message.
Failing failing_with(const Tuple& exprs, const std::string& message) {
  ir::ExprMap<Failing> fails;
  const auto of = [&](const Expr& e) { return e->contains(Op::Fail) ? fails.at(e) : Failing(); };
  const auto any_of = [&](const Tuple& all) {
    Failing any;
    for (const Expr& e : all) any = first_failing(any, of(e));
    return any;
  };
  for (const Expr& e : ir::post_order(exprs)) {
    if (e->op == Op::Fail) {
      fails.emplace(e, e->message() == message ? Failing{true, e->args} : Failing());
    } else if (e->op == Op::Select) {
      const Expr& condition = e->args[0];
      const Failing then = of(e->args[1]), otherwise = of(e->args[2]);
      const Failing chosen{select(condition, then.reached, otherwise.reached),
                           values_of_either(condition, then, otherwise)};
      fails.emplace(e, first_failing(of(condition), chosen));
    } else if (e->contains(Op::Fail)) {
      fails.emplace(e, any_of(e->args));
    }
  }
  return any_of(exprs);
}

// The nodes that are evaluated whichever arms are chosen.
ir::ExprSet certain_nodes(Tuple pending) {
  ir::ExprSet certain;
  while (!pending.empty()) {
    const Expr e = pending.back();
    pending.pop_back();
    if (!certain.insert(e).second || e->op == Op::Fail) continue;
    pending.insert(pending.end(), e->args.begin(),
                   e->op == Op::Select ? e->args.begin() + 1 : e->args.end());
  }
  return certain;
}

Tuple made_eager(const Tuple& exprs, const ir::ExprSet& certain, const arith::Facts& facts) {
  const auto masked = [](const ir::Buffer& buffer, Tuple indices, const Expr& mask) {
    if (ir::is_true(mask)) return ir::load(buffer, indices);
    indices.push_back(mask);
    return ir::make(Op::MaskedLoad, buffer.dtype(), indices, buffer);
  };
  ir::ExprMap<Expr> eager;
  for (const Expr& e : ir::post_order(exprs)) {
    Tuple args;
    for (const Expr& arg : e->args) args.push_back(eager.at(arg));
    const Expr zero = ir::constant(e.dtype(), 0);
    if (e->op == Op::Fail) {
      eager.emplace(e, zero);
    } else if (e->op == Op::Load && !certain.contains(e)) {
      eager.emplace(e,
                    masked(e->buffer(), args,
                           arith::simplify(ir::in_range(args, e->buffer().shape(), facts), facts)));
    } else if (e->op == Op::Select && args[1]->op == Op::MaskedLoad && args[2].same_as(zero)) {
      const Tuple& inner = args[1]->args;  // a masked load gives its own zero
      eager.emplace(e, masked(args[1]->buffer(), {inner.begin(), inner.end() - 1},
                              arith::simplify(args[0] && inner.back(), facts)));
    } else {
      eager.emplace(
          e, e->op == Op::Select ? ir::make(Op::Blend, e.dtype(), args) : ir::with_args(e, args));
    }
  }
  Tuple result;
  for (const Expr& e : exprs) result.push_back(eager.at(e));
  return result;
}

// The values are masked throughout, since lanes that pass the check compute them too.
Stmt check_for(const Tuple& exprs, const std::string& message, const arith::Facts& facts) {
  const auto [reached, values] = failing_with(exprs, message);
  const Expr holds = made_eager({!reached}, certain_nodes({reached}), facts)[0];
  return ir::make(ir::Check{holds, message, made_eager(values, {}, facts)});
}

// A check is a branch. After a store, it does not part the loads from the masks that they share.
bool may_check_after(const Stmt& stmt, const Stmt& checks) {
  const auto* store = ir::as<ir::Store>(stmt);
  if (store == nullptr || ir::is_nothing(checks)) return false;
  const std::vector<ir::Buffer> read = ir::accesses(checks).read;
  return std::ranges::none_of(store->writes, [&](const ir::Write& write) {
    return std::ranges::count(read, write.buffer) != 0;
  });
}

Stmt with_masks(const Stmt& stmt, const arith::Facts& facts) {
  const Stmt inner = arith::map_children(stmt, facts, with_masks);
  const Tuple exprs = ir::expressions(inner);
  const auto is_lazy = [](const Expr& e) {
    return e->contains(Op::Select) || e->contains(Op::Fail);
  };
  if (std::ranges::none_of(exprs, is_lazy)) return inner;

  // Inner checks come first: the 0 that a failed read gives may fail the next one.
  std::unordered_set<std::string> checked;
  std::vector<Stmt> statements;
  for (const Expr& e : ir::post_order(exprs)) {
    if (e->op != Op::Fail || !checked.insert(e->message()).second) continue;
    statements.push_back(check_for(exprs, e->message(), facts));
  }
  const Stmt eager = ir::map_expressions(
      inner, [&](const Tuple& all) { return made_eager(all, certain_nodes(all), facts); });
  const bool checks_last = may_check_after(eager, ir::sequence(statements));
  statements.insert(checks_last ? statements.begin() : statements.end(), eager);
  return ir::sequence(std::move(statements));
}

}  // namespace

Function mask_loads(const Function& function, const Machine& /*machine*/) {
  return ir::with_body(function, with_masks(function->body, facts_of(function)));
}

}  // namespace tenter::lowering
