// Leaves an Fma where the definition has one, and where a sum's accumulator takes a product.
//
// Nothing else is fused, since a value that is inlined into two readers must be the same in both.
// This runs before tiles get their full and edge versions, so that those round alike too.
#include "ir/rounding.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"

namespace tenter::lowering {
namespace {

using ir::Op;
using ir::Stmt;

// Each select around a product repeats the addition, so only a few are looked through.
constexpr int kMostSelects = 4;

// `total + term` with the products of `term` fused, if it has any.
std::optional<Expr> fused_sum(const Expr& total, const Expr& term, int selects_left) {
  const Tuple& args = term->args;
  if (term->op == Op::Mul) return fma(args[0], args[1], total);
  if (term->op != Op::Select || selects_left == 0) return {};
  const std::optional<Expr> then = fused_sum(total, args[1], selects_left - 1);
  const std::optional<Expr> otherwise = fused_sum(total, args[2], selects_left - 1);
  if (!then && !otherwise) return {};
  const auto plus = [&](const Expr& arm) {
    return arm->op == Op::Constant && arm->constant().real == 0 ? total : total + arm;
  };
  return select(args[0], then.value_or(plus(args[1])), otherwise.value_or(plus(args[2])));
}

// `next`, the new value of the accumulator `total`, fused if it adds a product.
Expr fused_step(const Expr& total, const Expr& next) {
  const Tuple& args = next->args;
  if (next->op == Op::Select && args[2].same_as(total)) {  // a reduction's `where`
    return select(args[0], fused_step(total, args[1]), total);
  }
  if (next->op != Op::Add || !(args[0].same_as(total) || args[1].same_as(total))) return next;
  return fused_sum(total, args[args[0].same_as(total) ? 1 : 0], kMostSelects).value_or(next);
}

Stmt with_fused_sums(const Stmt& stmt) {
  const auto* step = ir::as<ir::Store>(stmt);
  if (step == nullptr || !step->accumulates || step->atomic) return stmt;
  ir::Store store = *step;
  for (auto& [buffer, indices, value] : store.writes) {
    if (value.dtype() != f32 && value.dtype() != f64) continue;
    value = fused_step(ir::load(buffer, indices), value);
  }
  return ir::make(store);
}

// An Fma of 16-bit floats, in f64. The product is exact there, and the sum can round wrongly in one
// way only: the product is a tie, and the addend that should break it is lost.
Expr without_narrow_fma(const Expr& e) {
  if (e->op != Op::Fma || e.dtype().bits() > 16) return e;
  const Expr product = cast(f64, e->args[0]) * cast(f64, e->args[1]);
  const Expr addend = cast(f64, e->args[2]);
  const Expr sum = product + addend;
  const Expr nudge = ir::real_constant(f64, 0x1p-30);
  const Expr leaning = product * select((addend > 0) == (product > 0), 1 + nudge, 1 - nudge);
  return cast(e.dtype(), select(sum == product && addend != 0, leaning, sum));
}

}  // namespace

Function place_fmas(const Function& function, const Machine& machine) {
  const bool has_fma = machine.is_gpu() || machine.has_fma;
  const auto for_machine = [&](const Expr& e) {
    if (!ir::is_optional_fma(e)) return without_narrow_fma(e);
    const Tuple& x = e->args;
    return has_fma ? fma(x[0], x[1], x[2]) : x[2] + x[0] * x[1];
  };
  const auto place = [&](const Stmt& stmt) {
    const Stmt settled = rewrite_expressions(stmt, for_machine);
    return has_fma ? with_fused_sums(settled) : settled;
  };
  return ir::with_body(function, ir::rewrite(function->body, place));
}

}  // namespace tenter::lowering
