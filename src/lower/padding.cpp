// When a reduction's tile may compute elements outside its tensor, and so needs no spatial guard.
#include <algorithm>

#include "analysis/reads.h"
#include "ir/walk.h"
#include "lower/nest.h"

namespace tenter::lowering {
namespace {

// The variables that, with no guards on `tile`, may name an element outside the tensor.
ir::ExprSet unguarded_variables(const Nest& nest, const ir::ExprSet& tile) {
  ir::ExprSet variables = tile;
  for (const Guard& guard : nest.guards) {
    if (guard.kind == Guard::Kind::Reduce || !ir::uses_any(guard.holds, tile)) continue;
    for (const Var& variable : ir::free_variables({guard.holds})) {
      if (!variable->variable().is_size) variables.insert(variable);
    }
  }
  return variables;
}

// The conditions on the way to each Fail in `exprs`.
Tuple failure_conditions(const Tuple& exprs) {
  Tuple conditions;
  ir::visit(exprs, [&](const Expr& e) {
    if (e->op == ir::Op::Select && e->contains(ir::Op::Fail)) conditions.push_back(e->args[0]);
    return e->contains(ir::Op::Fail);
  });
  return conditions;
}

}  // namespace

bool may_pad(const Nest& nest, const ir::ExprSet& tile) {
  // The pass `tensorize` pads a warp's tile in its own way.
  if (nest.is_tensorized() && !nest.stage->on_warpgroup && !nest.on_cpu_unit) return false;
  if (analysis::has_inner_reduction(nest.definition)) return false;

  Tuple deciders = failure_conditions(nest.definition.expressions());
  const bool may_fail = !deciders.empty() || std::ranges::any_of(nest.guards, [](const Guard& g) {
    return g.holds->contains(ir::Op::Fail);
  });
  const ir::Reduction& reduction = *nest.definition.reduction();
  if (may_fail) deciders.push_back(reduction.where);
  // Under a select of the combiner, the terms so far decide whether a term's check is reached.
  if (may_fail && !ir::find_all(reduction.combiner.result, ir::Op::Select).empty())
    deciders.insert(deciders.end(), reduction.sources.begin(), reduction.sources.end());
  for (const Loop& loop : nest.loops) {
    if (loop.extent->reads_memory() || (may_fail && loop.axis->is_reduce()))
      deciders.push_back(loop.extent);
  }
  for (const Guard& guard : nest.guards) {
    const bool is_reduce = guard.kind == Guard::Kind::Reduce;
    if (guard.holds->reads_memory() && !is_reduce) return false;
    if (guard.holds->reads_memory() || (may_fail && is_reduce)) deciders.push_back(guard.holds);
  }
  if (deciders.empty()) return true;

  const ir::ExprSet unguarded = unguarded_variables(nest, tile);
  const auto differs = [&](const Expr& e) { return ir::uses_any(e, unguarded); };
  const auto has_elements = [&](const Expr& extent) { return nest.at_init.proves(extent >= 1); };
  return std::ranges::none_of(deciders, differs) &&
         std::ranges::all_of(nest.stage->definition.shape, has_elements);
}

}  // namespace tenter::lowering
