// Leaves each pipelined stage with a ring of buffers, filled several iterations ahead of their use.
#include <algorithm>

#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "lower/gpu/buffers.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"
#include "support/errors.h"
#include "target/gpu.h"

namespace tenter::lowering {
namespace {

using namespace ir;

// The body of a loop, taken apart.
struct Pipeline {
  std::vector<Stmt> fills;
  std::vector<Buffer> buffers;
  int64_t depth = 1;

  // `stmt` without the pipelined stages and their buffers.
  Stmt extract(const Stmt& stmt) {
    if (const auto* produce = as<Produce>(stmt); produce != nullptr && produce->depth > 1) {
      depth = std::max(depth, produce->depth);
      buffers.insert(buffers.end(), produce->results.begin(), produce->results.end());
      fills.push_back(
          make(Produce{produce->stage, produce->attrs, produce->results, produce->body}));
      return nothing();
    }
    if (as<Block>(stmt)) return map_children(stmt, [&](const Stmt& s) { return extract(s); });
    if (!as<Allocate>(stmt)) return stmt;
    Allocate allocate = *as<Allocate>(stmt);
    allocate.body = extract(allocate.body);
    for (const Buffer& buffer : buffers) std::erase(allocate.buffers, buffer);
    return make(std::move(allocate));
  }
};

void require_early_inputs(const Stmt& fill, const For& loop) {
  const std::vector<Buffer> late = allocated_in(loop.body), own = accesses(fill).written;
  for (const Buffer& input : accesses(fill).read) {
    if (std::ranges::count(late, input) == 0 || std::ranges::count(own, input) > 0) continue;
    refuse<ScheduleError>(
        "stage {} is pipelined, so it runs ahead of loop {}, but it reads {}, which that loop "
        "computes. Inline {}, or compute it further out.",
        as<Produce>(fill)->stage, loop.variable.name(), input->name, input->name);
  }
}

// Whether `value` is an element of global memory, or else 0.
bool is_copy(const Expr& value) {
  if (value->op == Op::Load)
    return value->buffer()->scope == Scope::Global && value.dtype() != boolean;
  return value->op == Op::Select && value->args[2].same_as(constant(value.dtype(), 0)) &&
         is_copy(value->args[1]);
}

Stmt run_ahead(const Stmt& stmt, bool has_async_copies) {
  const auto* loop = as<For>(stmt);
  if (loop == nullptr) return stmt;
  Pipeline pipeline;
  Stmt use = pipeline.extract(loop->body);
  if (pipeline.fills.empty()) return stmt;
  for (Stmt& fill : pipeline.fills) {
    require_early_inputs(fill, *loop);
    if (has_async_copies) fill = with_async_copies(fill);
  }

  const int64_t depth = pipeline.depth;
  const Var& step = loop->variable;
  Stmt fill = when(step < loop->extent, sequence(pipeline.fills));
  std::vector<Buffer> rings;
  for (const Buffer& buffer : pipeline.buffers) {
    rings.push_back(reshaped(buffer, prepend(depth, buffer->shape)));
    const auto in_slot = [&](Tuple at) { return prepend(step % depth, std::move(at)); };
    fill = relayout(fill, buffer, rings.back(), in_slot);
    use = relayout(use, buffer, rings.back(), in_slot);
  }

  // One barrier an iteration: after it this step's slot is full, and the last step's is free.
  const Stmt wait = make(has_async_copies ? Barrier{depth - 2} : Barrier{});
  const Stmt start = ir::loop(step, depth - 1, sequence({when(step > 0, wait), fill}));
  const Stmt ahead = substitute(fill, {{step, step + (depth - 1)}});
  Stmt steady = make(For{step, loop->extent, sequence({wait, ahead, use}), loop->kind});
  if (contains<WarpOp>(use)) {  // with no branch around them, the fills mingle with the products
    const Expr filling = maximum(loop->extent - (depth - 1), 0);
    const Stmt drain = substitute(sequence({wait, use}), {{step, step + filling}});
    steady = sequence({make(For{step, filling, sequence({wait, ahead, use}), loop->kind}),
                       ir::loop(step, loop->extent - filling, drain)});
  }
  // As the results of one stage, the rings get no further barriers between these accesses.
  return make(Allocate{rings, make(Produce{rings[0]->name, {}, rings, sequence({start, steady})})});
}

}  // namespace

Stmt with_async_copies(const Stmt& fill) {
  const Buffer& result = as<Produce>(fill)->results[0];
  if (std::ranges::count(accesses(fill).read, result) > 0) return fill;
  return rewrite(fill, [&](const Stmt& stmt) {
    const auto* store = as<Store>(stmt);
    const bool is_own = store && store->writes.size() == 1 && store->writes[0].buffer == result;
    return is_own && is_copy(store->writes[0].value)
               ? make(Store{.writes = store->writes, .async = true})
               : stmt;
  });
}

Function pipeline(const Function& function, const Machine& machine) {
  const bool has_async_copies = machine.compute_capability >= target::kFirstWithAsyncCopies;
  const Stmt body =
      rewrite(function->body, [&](const Stmt& s) { return run_ahead(s, has_async_copies); });
  if (body.same_as(function->body)) return function;
  return with_body(function, arith::simplify(body, facts_of(function)));
}

}  // namespace tenter::lowering
