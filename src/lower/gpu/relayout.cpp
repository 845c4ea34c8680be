// Giving a buffer another shape.
#include "lower/gpu/relayout.h"

#include <algorithm>

#include "ir/stmt_walk.h"
#include "ir/walk.h"

namespace tenter::lowering {

using namespace ir;

Buffer reshaped(const Buffer& buffer, Shape shape) {
  return make_buffer({buffer->name, std::move(shape), buffer->dtype, buffer->scope});
}

Stmt relayout(const Stmt& root, const Buffer& from, const Buffer& to,
              const std::function<Tuple(Tuple)>& move) {
  const auto move_load = [&](const Expr& e) {
    return e->op == Op::Load && e->buffer() == from ? load(to, move(e->args)) : e;
  };
  return rewrite(root, [&](const Stmt& stmt) {
    StmtNode::Variant node =
        map_expressions(stmt, [&](const Tuple& own) { return rewrite(own, move_load); })->node;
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

}  // namespace tenter::lowering
