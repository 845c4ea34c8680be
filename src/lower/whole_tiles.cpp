// Leaves a warpgroup's tile with no guard on its terms. The unit reads its operands straight from
// shared memory, so a spare term must be 0 there: in both, since `0 * inf` is not 0.
// A CPU's tile can test its terms, but is faster where it need not.
#include <algorithm>

#include "analysis/contraction.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/walk.h"
#include "lower/loop_bound.h"
#include "lower/nest.h"
#include "support/errors.h"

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

}  // namespace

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
