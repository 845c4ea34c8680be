// Leaves each serial loop under an auto_unroll unrolled, if that keeps it within the step limit.
#include <algorithm>

#include "ir/limits.h"
#include "lower/nest.h"

namespace tenter::lowering {
namespace {

using ir::LoopKind;
using UnrollLimit = std::optional<std::pair<int64_t, Unroll>>;

// What a loop that stays a loop counts as: nothing around it is unrolled.
constexpr int64_t kTooManySteps = ir::kMaxUnrolled + 1;

// Returns how many statements the nest has from `level` inwards.
int64_t unroll_from(Plan& plan, Nest& nest, size_t level, UnrollLimit limit) {
  if (level == nest.loops.size()) return 1;
  Loop& loop = nest.loops[level];
  if (loop.axis->auto_unroll) limit = loop.axis->auto_unroll;
  int64_t body = unroll_from(plan, nest, level + 1, limit);
  for (const size_t stage : loop.axis->attached) {
    if (plan.nests[stage]) body += unroll_from(plan, *plan.nests[stage], 0, limit);
  }
  body = std::min(body, kTooManySteps);
  const int64_t extent = std::min(loop.extent.as_int().value_or(kTooManySteps), kTooManySteps);
  const int64_t steps = std::min(extent * body, kTooManySteps);
  if (loop.kind == LoopKind::Serial && extent > 1 && limit && steps <= limit->first) {
    loop.kind = limit->second == Unroll::Hint ? LoopKind::UnrollHint : LoopKind::Unrolled;
  }
  switch (loop.kind) {
    case LoopKind::Serial:
    case LoopKind::Parallel: return extent <= 1 ? body : kTooManySteps;
    case LoopKind::Matrix:
    case LoopKind::Vector: return body;
    case LoopKind::Bound: return loop.is_virtual() ? steps : body;
    case LoopKind::Unrolled:
    case LoopKind::UnrollHint: break;
  }
  return steps;
}

}  // namespace

void apply_auto_unroll(Plan& plan) {
  for (auto& nest : plan.nests) {
    if (nest && !nest->parent) unroll_from(plan, *nest, 0, {});
  }
}

}  // namespace tenter::lowering
