// Leaves nothing that needs a GPU, and no parallel loop inside another: the outer has every thread.
#include "ir/print.h"
#include "ir/stmt_walk.h"
#include "lower/passes.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

ir::Stmt for_cpu(const ir::Stmt& stmt, const std::string& stage, bool is_in_parallel) {
  if (const auto* allocate = ir::as<ir::Allocate>(stmt)) {
    for (const ir::Buffer& buffer : allocate->buffers) {
      if (buffer->scope != Scope::Shared) continue;
      refuse<ScheduleError>(
          "stage {} is in Shared memory, which a CPU does not have. Use Scope::Global or "
          "Scope::Local, or compile for a CUDA target.",
          buffer.name());
    }
  }
  const auto* loop = ir::as<ir::For>(stmt);
  if (loop != nullptr && loop->kind == ir::LoopKind::Bound) {
    refuse<ScheduleError>(
        "stage {} binds {} to {}, which a CPU does not have. Use parallel or vectorize, or "
        "compile for a CUDA target.",
        stage, loop->variable.name(), ir::name_of(loop->binding));
  }
  const bool is_parallel = loop != nullptr && loop->kind == ir::LoopKind::Parallel;
  if (is_parallel && is_in_parallel)
    return for_cpu(ir::loop(loop->variable, loop->extent, loop->body), stage, true);
  const auto* produce = ir::as<ir::Produce>(stmt);
  return ir::map_children(stmt, [&](const ir::Stmt& child) {
    return for_cpu(child, produce != nullptr ? produce->stage : stage,
                   is_in_parallel || is_parallel);
  });
}

}  // namespace

Function check_cpu_schedule(const Function& function, const Machine& /*machine*/) {
  return ir::with_body(function, for_cpu(function->body, function->name, false));
}

}  // namespace tenter::lowering
