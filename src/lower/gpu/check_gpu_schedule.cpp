// Leaves the IR as it is, having shown that each root stage can be a kernel.
#include <algorithm>

#include "ir/errors.h"
#include "ir/stmt_walk.h"
#include "lower/gpu/dependence.h"
#include "lower/gpu/passes.h"

namespace tenter::lowering {
namespace {

using namespace ir;

bool has_bound_loop(const Stmt& root) {
  bool found = false;
  visit(root, [&](const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    found = found || (loop != nullptr && loop->kind == LoopKind::Bound);
    return !found;
  });
  return found;
}

void check_root(const Produce& root) {
  const Buffer& result = root.results.front();
  if (result->scope != Scope::Global) {
    refuse<ScheduleError>(
        "stage {} is in {} memory but is a kernel of its own, and that memory ends with the "
        "kernel. Attach it to its consumer with compute_at, or give it Scope::Global.",
        root.stage, result->scope == Scope::Shared ? "shared" : "local");
  }
  const bool is_single = product(result->shape).as_int().value_or(2) <= 1;
  if (!is_single && contains<For>(root.body) && !has_bound_loop(root.body)) {
    refuse<ScheduleError>(
        "stage {} binds none of its loops, so one GPU thread would compute all of it. Bind its "
        "loops to blocks and threads, attach it with compute_at or compute_inline, or use "
        "auto_schedule.",
        root.stage);
  }
}

// The threads along an index cannot both share one reduction and each have their own.
void check_reductions_inside(const For& loop, const std::string& owner) {
  std::optional<Dependence> dependence;
  visit(loop.body, [&](const Stmt& stmt) {
    const auto* reduce = as<AllReduce>(stmt);
    if (reduce == nullptr || std::ranges::count(reduce->across, loop.binding) == 0) return true;
    if (!dependence) dependence.emplace(ExprSet{loop.variable}, loop.body);
    if (dependence->affects(reduce->buffers.front())) {
      refuse<ScheduleError>(
          "{} is reduced across the same threads that loop {} of stage {} is bound to, and each "
          "of those needs a result of its own. Bind the reduce axis to another thread index, or "
          "attach the reduction outside {}.",
          reduce->buffers.front()->name, loop.variable.name(), owner, loop.variable.name());
    }
    return true;
  });
}

void check(const Stmt& stmt, const Produce* stage) {
  if (const auto* produce = as<Produce>(stmt)) {
    if (stage == nullptr) check_root(*produce);
    stage = produce;
  }
  if (const auto* loop = as<For>(stmt); loop != nullptr && stage != nullptr) {
    if (loop->kind == LoopKind::Parallel) {
      refuse<ScheduleError>(
          "loop {} of stage {} is parallel, which means CPU threads. On a GPU, bind it to blocks "
          "or threads instead.",
          loop->variable.name(), stage->stage);
    }
    if (loop->kind == LoopKind::Bound) check_reductions_inside(*loop, stage->stage);
  }
  for (const Stmt& child : children(stmt)) check(child, stage);
}

}  // namespace

Function check_gpu_schedule(const Function& function, const Machine& /*machine*/) {
  check(function->body, nullptr);
  return function;
}

}  // namespace tenter::lowering
