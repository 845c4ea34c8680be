// Leaves a warpgroup's tile with no guard on its terms. The unit reads its operands straight from
// shared memory, so a spare term must be 0 there: in both, since `0 * inf` is not 0.
#include <algorithm>

#include "ir/walk.h"
#include "lower/nest.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

// Whether `read` is outside its tensor, and so finds a zero, wherever `guard` fails.
bool is_zero_unless(const Expr& guard, const Expr& read, const Nest& nest, const Plan& plan) {
  const scheduling::StageState* operand = plan.schedule->stage_of(read->tensor());
  if (operand == nullptr || !operand->attachment || operand->scope == Scope::Local) {
    refuse<ScheduleError>(
        "{}: both operands must lie in shared memory. Use cache_read with Scope::Shared.",
        nest.loops.back().axis->origin);
  }
  arith::Facts inside = nest.inside;
  for (size_t d = 0; d < read->args.size(); ++d)
    inside = inside.assuming(read->args[d] >= 0 && read->args[d] < read->tensor().shape()[d]);
  return operand->definition.is<ir::Map>() && inside.proves(guard);
}

}  // namespace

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
