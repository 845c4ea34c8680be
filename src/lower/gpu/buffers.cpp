// Which buffers differ from one thread to the next, and giving a buffer another shape.
#include "lower/gpu/buffers.h"

#include <algorithm>

#include "ir/arith/facts.h"
#include "ir/arith/linear.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/pass_helpers.h"
#include "target/gpu.h"

namespace tenter::lowering {

using namespace ir;

Dependence::Dependence(ExprSet variables, const Stmt& scope) : variables_(std::move(variables)) {
  for (const Buffer& buffer : allocated_in(scope)) {
    if (buffer->scope == Scope::Local) local_.insert(buffer);
  }
  size_t known = 0;
  do {
    known = affected_.size();
    spread(scope, false);
  } while (affected_.size() != known);
}

bool Dependence::affects(const Tuple& exprs) const {
  bool found = false;
  visit(exprs, [&](const Expr& e) {
    const bool is_load = e->op == Op::Load || e->op == Op::MaskedLoad;
    found = found || variables_.contains(e) || (is_load && affects(e->buffer()));
    return !found;
  });
  return found;
}

void Dependence::spread(const Stmt& stmt, bool is_controlled) {
  const auto mark = [&](const Buffer& buffer) {
    if (local_.contains(buffer)) affected_.insert(buffer);
  };
  is_controlled = is_controlled || affects(expressions(stmt));
  if (const auto* reduce = as<AllReduce>(stmt)) {  // the parts of a tuple meet in its combiner
    if (std::ranges::any_of(reduce->buffers, [&](const Buffer& b) { return affects(b); })) {
      std::ranges::for_each(reduce->buffers, mark);
    }
  }
  const std::vector<Stmt> inner = children(stmt);
  if (inner.empty() && is_controlled) std::ranges::for_each(accesses(stmt).written, mark);
  for (const Stmt& child : inner) spread(child, is_controlled);
}

std::vector<Buffer> allocated_in(const Stmt& root) {
  std::vector<Buffer> buffers;
  std::unordered_set<Buffer> seen;
  visit(root, [&](const Stmt& stmt) {
    if (const auto* allocate = as<Allocate>(stmt)) {
      for (const Buffer& buffer : allocate->buffers) {
        if (seen.insert(buffer).second) buffers.push_back(buffer);
      }
    }
    return true;
  });
  return buffers;
}

bool cooperates(const Stmt& root) {
  return contains<AllReduce>(root) || contains<WarpOp>(root) ||
         std::ranges::any_of(allocated_in(root),
                             [](const Buffer& b) { return b->scope == Scope::Shared; });
}

int64_t launched_threads(const Launch& launch) {
  return target::thread_count(launch.threads) +
         (contains<Handover>(launch.body) ? target::kWarpgroup : 0);
}

Buffer reshaped(const Buffer& buffer, Shape shape) {
  return make_buffer(
      {buffer->name, std::move(shape), buffer->dtype, buffer->scope, false, buffer->swizzle_bytes});
}

Stmt relayout(const Stmt& root, const Buffer& from, const Buffer& to,
              const std::function<Tuple(Tuple)>& move) {
  const auto move_load = [&](const Expr& e) {
    return e->op == Op::Load && e->buffer() == from ? load(to, move(e->args)) : e;
  };
  return rewrite(root, [&](const Stmt& stmt) {
    StmtNode::Variant node = rewrite_expressions(stmt, move_load)->node;
    if (auto* s = std::get_if<Allocate>(&node)) std::ranges::replace(s->buffers, from, to);
    if (auto* s = std::get_if<Produce>(&node)) std::ranges::replace(s->results, from, to);
    if (auto* s = std::get_if<AllReduce>(&node)) std::ranges::replace(s->buffers, from, to);
    if (auto* s = std::get_if<Prefetch>(&node); s && s->buffer == from) *s = {to, move(s->indices)};
    if (auto* s = std::get_if<Store>(&node)) {
      for (Write& write : s->writes) {
        if (write.buffer == from) write = {to, move(write.indices), write.value};
      }
    }
    return make(std::move(node));
  });
}

Tuple prepend(const Expr& first, Tuple tuple) {
  tuple.insert(tuple.begin(), first);
  return tuple;
}

std::optional<size_t> dimension_along(const Tuple& indices, const Expr& variable, int64_t step) {
  const auto uses_it = [&](const Expr& index) { return uses(index, variable); };
  if (std::ranges::count_if(indices, uses_it) != 1) return {};
  const auto index = std::ranges::find_if(indices, uses_it);
  const std::optional<arith::Affine> affine = arith::affine_in(*index, variable);
  if (!affine || affine->stride.as_int() != 1 || arith::Facts().divisor(affine->rest) % step != 0) {
    return {};
  }
  return index - indices.begin();
}

}  // namespace tenter::lowering
