// Leaves the IR as it is, having shown that each root stage can be a kernel.
#include "ir/stmt_walk.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

using namespace ir;

// Whether `root` is a scan with nothing to bind: the Produce that replaces its state has rank 0.
bool is_scalar_scan(const Produce& root) {
  bool found = false;
  visit(root.body, [&](const Stmt& stmt) {
    const auto* inner = as<Produce>(stmt);
    found = found ||
            (inner != nullptr && inner->stage == root.stage && inner->results[0]->shape.empty());
    return !found;
  });
  return found;
}

void check_root(const Produce& root) {
  const Buffer& result = root.results.front();
  const bool is_single = product(result->shape).as_int().value_or(2) <= 1;
  if (!is_single && contains<For>(root.body) && !has_loop(root.body, LoopKind::Bound) &&
      !is_scalar_scan(root)) {
    refuse<ScheduleError>(
        "stage {} binds none of its loops, so one GPU thread would compute all of it. Bind its "
        "loops to blocks and threads, attach it with compute_at or compute_inline, or use "
        "auto_schedule.",
        root.stage);
  }
}

void check(const Stmt& stmt, const Produce* stage) {
  if (const auto* produce = as<Produce>(stmt)) {
    if (stage == nullptr) check_root(*produce);
    stage = produce;
  }
  const auto* loop = as<For>(stmt);
  if (loop != nullptr && stage != nullptr && loop->kind == LoopKind::Parallel) {
    refuse<ScheduleError>(
        "loop {} of stage {} is parallel, which means CPU threads. On a GPU, bind it to blocks "
        "or threads instead.",
        loop->variable.name(), stage->stage);
  }
  for (const Stmt& child : children(stmt)) check(child, stage);
}

}  // namespace

Function check_gpu_schedule(const Function& function, const Machine& /*machine*/) {
  check(function->body, nullptr);
  return function;
}

}  // namespace tenter::lowering
