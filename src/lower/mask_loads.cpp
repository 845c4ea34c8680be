// Leaves no Select and no Fail, so that a back end may evaluate every node of an expression.
//
// A load that a Select guarded is masked by its own buffer's bounds, not by the conditions on the
// way to it. So the mask is the same on every path, and an expression stays the DAG that it was.
#include <algorithm>
#include <set>

#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/passes.h"

namespace tenter::lowering {
namespace {

using ir::Op;
using ir::Stmt;

// The condition under which evaluating `exprs` reaches a Fail with this message.
Expr reaches_failure(const Tuple& exprs, const std::string& message) {
  const Expr never = ir::constant(boolean, 0);
  ir::ExprMap<Expr> fails;
  const auto of = [&](const Expr& e) { return e->contains(Op::Fail) ? fails.at(e) : never; };
  const auto any_of = [&](const Tuple& all) {
    Expr any = never;
    for (const Expr& e : all) any = any || of(e);
    return any;
  };
  for (const Expr& e : ir::post_order(exprs)) {
    if (e->op == Op::Fail) {
      fails.emplace(e, ir::constant(boolean, e->message() == message ? 1 : 0));
    } else if (e->op == Op::Select) {
      fails.emplace(e, of(e->args[0]) || select(e->args[0], of(e->args[1]), of(e->args[2])));
    } else if (e->contains(Op::Fail)) {
      fails.emplace(e, any_of(e->args));
    }
  }
  return any_of(exprs);
}

Tuple made_eager(const Tuple& exprs, const arith::Facts& facts) {
  ir::ExprSet certain;  // evaluated whichever arms are chosen
  Tuple pending = exprs;
  while (!pending.empty()) {
    const Expr e = pending.back();
    pending.pop_back();
    if (!certain.insert(e).second) continue;
    pending.insert(pending.end(), e->args.begin(),
                   e->op == Op::Select ? e->args.begin() + 1 : e->args.end());
  }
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

Stmt with_masks(const Stmt& stmt, const arith::Facts& facts) {
  const Stmt inner = arith::map_children(stmt, facts, with_masks);
  const Tuple exprs = ir::expressions(inner);
  const auto is_lazy = [](const Expr& e) {
    return e->contains(Op::Select) || e->contains(Op::Fail);
  };
  if (std::ranges::none_of(exprs, is_lazy)) return inner;

  std::set<std::string> messages;
  for (const Expr& failure : ir::find_all(exprs, Op::Fail)) messages.insert(failure->message());
  std::vector<Stmt> statements;
  for (const std::string& message : messages) {
    statements.push_back(
        ir::make(ir::Check{made_eager({!reaches_failure(exprs, message)}, facts)[0], message}));
  }
  statements.push_back(
      ir::map_expressions(inner, [&](const Tuple& all) { return made_eager(all, facts); }));
  return ir::sequence(std::move(statements));
}

}  // namespace

Function mask_loads(const Function& function, const ir::Machine& /*machine*/) {
  return ir::with_body(function,
                       with_masks(function->body, arith::facts_of(*function.operator->())));
}

}  // namespace tenter::lowering
