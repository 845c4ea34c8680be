// Finds the conditions under which every store to an output is a whole, aligned vector.
#include "codegen/llvm/streaming.h"

#include <algorithm>

#include "analysis/reads.h"
#include "codegen/llvm/transposes.h"
#include "ir/arith/linear.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"

namespace tenter::codegen {
namespace {

constexpr int64_t kBytesToStream = target::kMostLastCacheBytes / 2;

// Conditions on sizes under which `index` is a multiple of `lanes` in every iteration.
Tuple multiple_of(const Expr& index, int64_t lanes) {
  const arith::Linear form = arith::linear(index);
  const Expr one = ir::constant(i64, 1);
  Tuple steps{ir::constant(i64, form.constant)};
  ir::ExprMap<size_t> step_of{{one, 0}};
  for (const auto& [atom, coefficient] : form.terms) {
    Expr step = ir::constant(i64, coefficient), count = one;
    for (const Expr& factor : arith::factors(atom))
      (analysis::is_from_sizes(factor) ? step : count) *= factor;
    const auto [place, is_new] = step_of.try_emplace(count, steps.size());
    if (is_new) steps.push_back(ir::constant(i64, 0));
    steps[place->second] += step;
  }
  for (Expr& step : steps) step = step % lanes == 0;
  return steps;
}

// Conditions under which `write` stores vectors on a grid of their own size. Only the last vector
// of the buffer can then be partial.
Tuple stores_whole_vectors(const ir::Store& store, const ir::Write& write, const ir::For* lanes) {
  const Tuple never{ir::constant(boolean, 0)};
  if (lanes == nullptr || store.atomic || write.indices.size() != 1) return never;
  const int64_t count = *lanes->extent.as_int();
  if (count * write.buffer.dtype().bytes() % kStreamedBytes != 0) return never;
  if (const std::optional<Rows> rows = rows_written(store, lanes->variable))
    return is_one_run(*rows) ? multiple_of(rows->first, count) : never;
  const auto affine = arith::affine_in(cast(i64, write.indices[0]), lanes->variable);
  return affine && affine->stride.as_int() == 1 ? multiple_of(affine->rest, count) : never;
}

void collect_needs(const ir::Stmt& stmt, const ir::Buffer& buffer, const ir::For* lanes,
                   Tuple& needs) {
  if (const auto* store = ir::as<ir::Store>(stmt)) {
    for (const ir::Write& write : store->writes) {
      if (write.buffer != buffer) continue;
      for (const Expr& need : stores_whole_vectors(*store, write, lanes)) needs.push_back(need);
    }
  }
  const auto* loop = ir::as<ir::For>(stmt);
  if (loop != nullptr && loop->kind == ir::LoopKind::Vector) lanes = loop;
  for (const ir::Stmt& child : ir::children(stmt)) collect_needs(child, buffer, lanes, needs);
}

}  // namespace

Expr is_worth_streaming(const ir::Buffer& buffer, const ir::Stmt& body) {
  Tuple needs;
  // With a symbolic shape, only a call can tell whether the output is too large for the cache.
  const Expr bytes = ir::product(buffer.shape()) * buffer.dtype().bytes();
  if (!bytes.as_int()) needs.push_back(bytes >= kBytesToStream);
  collect_needs(body, buffer, nullptr, needs);
  ir::ExprSet seen;
  std::erase_if(needs, [&](const Expr& need) { return !seen.insert(need).second; });
  return ir::all_of(needs);
}

}  // namespace tenter::codegen
