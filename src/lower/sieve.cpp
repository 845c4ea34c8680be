// Leaves each long search along memory in Sieve loops, so that lanes pass over most of it.
//
// A search is a loop that only updates a running best, under a branch that reads that best.
#include "lower/sieve.h"

#include <algorithm>

#include "ir/arith/linear.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/passes.h"

namespace tenter::lowering {
namespace {

using ir::Op;
using ir::Stmt;

// The condition under which every write of `store` puts back what was there, or else false.
Expr keeps_all(const ir::Store& store) {
  const Expr& first = store.writes[0].value;
  const bool is_choice = std::ranges::all_of(store.writes, [&](const ir::Write& write) {
    return write.value->op == Op::Blend && write.value->args[0].same_as(first->args[0]) &&
           write.value->args[1].same_as(ir::load(write.buffer, write.indices));
  });
  return is_choice ? first->args[0] : ir::constant(boolean, 0);
}

// The size of the narrowest element that `test` reads along the loop; 0 if the loop is no search.
int searched_bytes(const ir::For& loop, const Expr& test, const ir::Store& store) {
  int bytes = 0;
  bool reads_best = false;
  for (const Expr& e : ir::post_order({test})) {
    if (e->op != Op::Load && e->op != Op::MaskedLoad) continue;
    const bool is_best = std::ranges::count(store.writes, e->buffer(), &ir::Write::buffer) > 0;
    reads_best = reads_best || is_best;
    if (!ir::uses(e, loop.variable)) continue;
    const auto affine = arith::affine_in(cast(i64, e->args[0]), loop.variable);
    if (is_best || !affine || affine->stride.as_int() != 1) return 0;
    bytes = bytes == 0 ? e.dtype().bytes() : std::min(bytes, e.dtype().bytes());
  }
  return reads_best ? bytes : 0;
}

Stmt sieved(const Stmt& stmt, const ir::Machine& machine) {
  const auto* loop = ir::as<ir::For>(stmt);
  const auto* branch = loop != nullptr ? ir::as<ir::If>(loop->body) : nullptr;
  const auto* store = branch != nullptr ? ir::as<ir::Store>(branch->then) : nullptr;
  if (store == nullptr || loop->kind != ir::LoopKind::Serial || loop->extent->reads_memory() ||
      !ir::is_nothing(branch->otherwise)) {
    return stmt;
  }
  const int bytes = searched_bytes(*loop, branch->condition, *store);
  if (bytes == 0) return stmt;
  const int64_t width = kVectorsOfASieve * machine.vector_bytes / std::max(bytes, 2);
  if (loop->extent.as_int().value_or(INT64_MAX) < 2 * width) return stmt;

  // Ties pass the quick test, and there may be many. The exact one stops them.
  const Stmt tested = ir::when(branch->condition, ir::when(!keeps_all(*store), branch->then));
  const auto from = [&](const Expr& first, const Stmt& body) {
    return ir::substitute(body, {{loop->variable, first + loop->variable}});
  };
  const Var chunk = ir::make_variable(loop->variable.name() + ".chunk");
  const Expr extent = maximum(loop->extent, 0);
  const Stmt sieve = ir::make(ir::For{loop->variable, ir::constant(i64, width),
                                      from(chunk * width, tested), ir::LoopKind::Sieve});
  return ir::sequence(
      {ir::loop(chunk, extent / width, sieve),
       ir::loop(loop->variable, extent % width, from(extent / width * width, loop->body))});
}

}  // namespace

Expr may_change(const Tuple& before, const Tuple& after) {
  bool is_choice = after.size() > 1;
  for (size_t c = 0; c < after.size() && is_choice; ++c) {
    is_choice = after[c]->op == Op::Select && after[c]->args[1].same_as(before[c]) &&
                after[c]->args[0].same_as(after[0]->args[0]) && !after[c]->contains(Op::Fail) &&
                !after[c]->contains(Op::Reduce);
  }
  if (!is_choice || after[0]->args[0]->op != Op::Or) return ir::constant(boolean, 1);
  Expr keeps = after[0]->args[0];
  while (keeps->op == Op::Or) keeps = keeps->args[0];
  return !keeps;
}

Function sieve(const Function& function, const ir::Machine& machine) {
  return ir::with_body(function, ir::rewrite(function->body, [&](const Stmt& stmt) {
                         return sieved(stmt, machine);
                       }));
}

}  // namespace tenter::lowering
