// Leaves no virtual thread. Its loop is unrolled around each statement that depends on it, so the
// virtual threads advance together; what they have in common, such as a shared fill, runs once.
#include <algorithm>

#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/dependence.h"
#include "lower/gpu/passes.h"

namespace tenter::lowering {
namespace {

using namespace ir;

class Sinker {
 public:
  explicit Sinker(const For& loop) : loop_(loop), dependence_({loop.variable}, loop.body) {
    for (const Buffer& buffer : allocated_in(loop.body)) inner_.insert(buffer);
  }

  Stmt sink(const Stmt& stmt) {
    if (const auto* allocate = as<Allocate>(stmt)) return widen(*allocate);
    if (is_shared_fill(stmt)) {  // it covers every virtual thread, so the first can do it
      return substitute(index_copies(stmt), {{loop_.variable, constant(i64, 0)}});
    }
    const auto* inner = as<For>(stmt);
    const bool is_unit = children(stmt).empty() || dependence_.affects(expressions(stmt)) ||
                         (inner != nullptr && inner->kind == LoopKind::Vector);
    if (!is_unit) return map_children(stmt, [&](const Stmt& child) { return sink(child); });
    if (as<AllReduce>(stmt) != nullptr || !varies(stmt)) return index_copies(stmt);
    return make(For{loop_.variable, loop_.extent, index_copies(stmt), LoopKind::Unrolled});
  }

 private:
  bool is_shared_fill(const Stmt& stmt) const {
    const auto* produce = as<Produce>(stmt);
    if (produce == nullptr) return false;
    const Buffer& result = produce->results.front();
    return result->scope == Scope::Shared && inner_.contains(result);
  }

  bool varies(const Stmt& root) const {
    bool found = std::ranges::any_of(accesses(root).written, [&](const Buffer& buffer) {
      return !inner_.contains(buffer) || dependence_.affects(buffer);
    });
    visit(root, [&](const Stmt& stmt) {
      return !(found = found || dependence_.affects(expressions(stmt)));
    });
    return found;
  }

  // Gives each virtual thread its own copy of the buffers that depend on it.
  Stmt widen(Allocate allocate) {
    const std::vector<Buffer> originals = allocate.buffers;
    for (Buffer& buffer : allocate.buffers) {
      if (!dependence_.affects(buffer)) continue;
      BufferNode copies = *buffer.operator->();
      copies.shape.insert(copies.shape.begin(), loop_.extent);
      buffer = copies_.emplace(buffer, make_buffer(std::move(copies))).first->second;
    }
    allocate.body = rewrite(sink(allocate.body), [&](const Stmt& stmt) { return rename(stmt); });
    for (const Buffer& buffer : originals) copies_.erase(buffer);
    return make(std::move(allocate));
  }

  // Statements that name whole buffers cover every copy.
  Stmt rename(const Stmt& stmt) const {
    const auto renamed = [&](auto node, auto buffers) {
      for (Buffer& buffer : node.*buffers) {
        if (copies_.contains(buffer)) buffer = copies_.at(buffer);
      }
      return make(std::move(node));
    };
    if (const auto* produce = as<Produce>(stmt)) return renamed(*produce, &Produce::results);
    if (const auto* reduce = as<AllReduce>(stmt)) return renamed(*reduce, &AllReduce::buffers);
    return stmt;
  }

  void index_copy(Buffer& buffer, std::vector<Expr>& indices) const {
    if (!copies_.contains(buffer)) return;
    buffer = copies_.at(buffer);
    indices.insert(indices.begin(), loop_.variable);
  }

  Stmt index_copies(const Stmt& root) const {
    const auto index_load = [&](const Expr& e) {
      if (e->op != Op::Load) return e;
      Buffer buffer = e->buffer();
      std::vector<Expr> indices = e->args;
      index_copy(buffer, indices);
      return load(buffer, std::move(indices));
    };
    return rewrite(root, [&](const Stmt& stmt) {
      Stmt result = map_expressions(stmt, [&](const Tuple& e) { return rewrite(e, index_load); });
      if (as<Store>(result) == nullptr) return result;
      Store store = *as<Store>(result);
      for (Write& write : store.writes) index_copy(write.buffer, write.indices);
      return make(std::move(store));
    });
  }

  const For& loop_;
  Dependence dependence_;
  std::unordered_set<Buffer> inner_;
  std::unordered_map<Buffer, Buffer> copies_;
};

}  // namespace

Function sink_virtual_threads(const Function& function, const Machine& /*machine*/) {
  return with_body(function, rewrite(function->body, [](const Stmt& stmt) {
                     const auto* loop = as<For>(stmt);
                     const bool is_virtual = loop != nullptr && loop->kind == LoopKind::Bound &&
                                             loop->binding == Gpu::Virtual;
                     return is_virtual ? Sinker(*loop).sink(loop->body) : stmt;
                   }));
}

}  // namespace tenter::lowering
