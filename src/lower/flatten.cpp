// Leaves each access with one index, its offset in elements, or with none at rank 0.
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "lower/pass_helpers.h"
#include "lower/passes.h"

namespace tenter::lowering {
namespace {

using ir::Stmt;

Tuple flat(const ir::Buffer& buffer, const Tuple& indices, const arith::Facts& facts) {
  if (indices.size() <= 1) return indices;
  Expr offset = indices[0];
  const size_t last = indices.size() - 1;
  for (size_t d = 1; d < last; ++d) offset = offset * buffer.shape()[d] + indices[d];
  offset = buffer->swizzle_bytes != 0 ? ir::swizzle_of(buffer).offset(offset, indices[last])
                                      : offset * buffer.shape()[last] + indices[last];
  return {arith::simplify(offset, facts)};
}

Stmt flattened(const Stmt& stmt, const arith::Facts& facts) {
  const auto flat_load = [&](const Expr& e) {
    if (e->op == ir::Op::Load) return ir::load(e->buffer(), flat(e->buffer(), e->args, facts));
    if (e->op != ir::Op::MaskedLoad) return e;
    Tuple args = flat(e->buffer(), {e->args.begin(), e->args.end() - 1}, facts);
    args.push_back(e->args.back());
    return ir::with_args(e, args);
  };
  const Stmt result = rewrite_expressions(arith::map_children(stmt, facts, flattened), flat_load);
  if (const auto* prefetch = ir::as<ir::Prefetch>(result)) {
    return ir::make(
        ir::Prefetch{prefetch->buffer, flat(prefetch->buffer, prefetch->indices, facts)});
  }
  if (ir::as<ir::Store>(result) == nullptr) return result;
  ir::Store store = *ir::as<ir::Store>(result);
  for (ir::Write& write : store.writes) write.indices = flat(write.buffer, write.indices, facts);
  return ir::make(store);
}

}  // namespace

Function flatten(const Function& function, const Machine& /*machine*/) {
  return ir::with_body(function, flattened(function->body, facts_of(function)));
}

}  // namespace tenter::lowering
