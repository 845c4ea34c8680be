// Leaves no Unrolled loop, and on a CPU no UnrollHint loop either.
#include "ir/arith/simplify.h"
#include "ir/limits.h"
#include "ir/stmt_walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

// `copies` is how many times the loops around `stmt` will repeat it.
ir::Stmt expanded(const ir::Stmt& stmt, int64_t copies, const std::string& stage,
                  const Machine& machine) {
  const auto* loop = ir::as<ir::For>(stmt);
  const bool is_unrolled = loop != nullptr && (loop->kind == ir::LoopKind::Unrolled ||
                                               loop->kind == ir::LoopKind::UnrollHint);
  const int64_t extent = is_unrolled ? std::max<int64_t>(*loop->extent.as_int(), 1) : 1;
  if (extent > ir::kMaxUnrolled / copies) {
    refuse<ScheduleError>(
        "stage {}: unrolling {} would make more than {} copies of a statement. "
        "Split it, and unroll the inner part.",
        stage, loop->variable.name(), ir::kMaxUnrolled);
  }
  const auto* produce = ir::as<ir::Produce>(stmt);
  const auto inner = [&](const ir::Stmt& child) {
    return expanded(child, copies * extent, produce != nullptr ? produce->stage : stage, machine);
  };
  if (!is_unrolled || (loop->kind == ir::LoopKind::UnrollHint && machine.is_gpu()))
    return ir::map_children(stmt, inner);
  const ir::Stmt body = inner(loop->body);
  std::vector<ir::Stmt> steps;
  for (int64_t step = 0; step < *loop->extent.as_int(); ++step) {
    steps.push_back(ir::substitute(body, {{loop->variable, ir::constant(i64, step)}}));
  }
  return ir::sequence(std::move(steps));
}

}  // namespace

Function unroll(const Function& function, const Machine& machine) {
  const ir::Stmt body = expanded(function->body, 1, function->name, machine);
  return ir::with_body(function, arith::simplify(body, facts_of(function)));
}

}  // namespace tenter::lowering
