// When a reduction's tile can be computed whole, without its guards.
//
// Its spatial guards can go if the spare elements do no harm. A guard on its terms can go if a
// spare term is 0 in both operands, since `0 * inf` is not 0. A warpgroup cannot test its terms, so
// it needs that. A CPU's matrix unit can, but is faster where it need not.
#include <algorithm>

#include "analysis/contraction.h"
#include "analysis/reads.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/walk.h"
#include "lower/loop_bound.h"
#include "lower/nest.h"
#include "support/errors.h"
#include "tenter/format.h"

namespace tenter::lowering {
namespace {

// Whether `read` is outside its tensor wherever `guard` fails.
bool is_outside_unless(const Expr& guard, const Expr& read, arith::Facts facts) {
  for (size_t d = 0; d < read->args.size(); ++d)
    facts = facts.assuming(read->args[d] >= 0 && read->args[d] < read->tensor().shape()[d]);
  return facts.proves(guard);
}

// The same, so that it finds a zero in shared memory.
bool is_zero_unless(const Expr& guard, const Expr& read, const Nest& nest, const Plan& plan) {
  const scheduling::StageState* operand = plan.schedule->stage_of(read->tensor());
  if (operand == nullptr || !operand->attachment || operand->scope == Scope::Local) {
    refuse<ScheduleError>(
        "{}: both operands must lie in shared memory. Use cache_read with Scope::Shared.",
        nest.loops.back().axis->origin);
  }
  return operand->definition.is<ir::Map>() && is_outside_unless(guard, read, nest.inside);
}

// Whether each element of a nest's buffer is written, and is 0 unless it is one of the tensor's.
bool pads_with_zeros(const Nest& nest) {
  const scheduling::StageState& stage = *nest.stage;
  // Only splits give the elements past a tensor's end addresses of their own.
  const auto is_plain = [&](const scheduling::Relation& relation) {
    const auto* fuse = std::get_if<scheduling::Fuse>(&relation);
    return std::holds_alternative<scheduling::Split>(relation) ||
           (fuse != nullptr && (!stage.layout || fuse->fused > std::ranges::max(*stage.layout)));
  };
  return nest.fills_box && nest.demand.empty() && stage.row_padding == 0 &&
         std::ranges::all_of(stage.relations, is_plain);
}

// Whether the terms of a step for which `guard` fails lie in the buffer of `read`, and are 0.
bool reads_zeros_unless(const Expr& guard, const Expr& read, const Var& term,
                        const arith::Facts& facts, const Plan& plan) {
  const Nest* producer = plan.producer_of(read->tensor());
  if (producer == nullptr || !pads_with_zeros(*producer)) return false;
  const Tuple address = arith::simplify(producer->address(read->args), facts);
  const Shape& shape = producer->buffer_of(read->tensor()).shape();
  for (size_t d = 0; d < address.size(); ++d) {
    const bool moves = ir::uses(producer->address(read->args)[d], term);
    if (moves && !ir::is_true(ir::in_range({address[d]}, {shape[d]}, facts))) return false;
  }
  return is_outside_unless(guard, read, facts);
}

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

std::vector<Guard> with_whole_steps(std::vector<Guard> guards, const Nest& nest, const Plan& plan) {
  const Var& term = nest.loops.back().variable;
  const auto product = analysis::find_contraction(nest.definition.reduction()->sources[0], {}, {});
  for (Guard& guard : guards) {
    const auto slack = guard.holds->is_pure() ? arith::slack(guard.holds) : std::nullopt;
    const auto bound = loop_bound(slack, term);
    if (!product || !bound || !bound->is_upper()) continue;
    const Expr has_terms = bound->rest >= 0;
    const auto reads_zeros = [&](const Expr& read) {
      return reads_zeros_unless(guard.holds, read, term, nest.inside.assuming(has_terms), plan);
    };
    if (std::ranges::all_of(product->operands, reads_zeros)) guard.holds = has_terms;
  }
  return guards;
}

void sum_whole_tiles(Nest& nest, const Plan& plan) {
  const Loop& term = nest.loops.back();
  if (*term.extent.as_int() % target::kMatrixTile != 0) {
    refuse<ScheduleError>(
        "{}: the tile has {} terms, but a warpgroup sums them {} at a time. Split the axis by a "
        "multiple of that, and use the inner part.",
        term.axis->origin, term.extent, target::kMatrixTile);
  }
  std::erase_if(nest.guards, [&](const Guard& guard) {
    if (!ir::uses(guard.holds, term.variable)) return false;
    for (const Expr& read : ir::find_all(nest.definition.reduction()->sources, ir::Op::Read)) {
      if (is_zero_unless(guard.holds, read, nest, plan)) continue;
      refuse<ScheduleError>(
          "{}: a warpgroup sums whole tiles, but {} is not known to be 0 in the spare terms of {}. "
          "Cache a tensor that ends where the sum does, such as an inlined slice, and split the "
          "axis once; or use tensorize.",
          term.axis->origin, read->tensor().name(), term.variable.name());
    }
    return true;
  });
}

}  // namespace tenter::lowering
