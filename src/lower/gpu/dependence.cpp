// Which values differ from one thread, real or virtual, to the next.
#include "lower/gpu/dependence.h"

#include <algorithm>

#include "ir/stmt_walk.h"
#include "ir/walk.h"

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

}  // namespace tenter::lowering
