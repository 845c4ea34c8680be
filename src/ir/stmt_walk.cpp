// Walks over statements.
#include "ir/stmt_walk.h"

#include <algorithm>

#include "ir/reduction.h"
#include "ir/walk.h"
#include "support/deep_stack.h"

namespace tenter::ir {
namespace {

// Calls `f` on each child of a statement's variant, which may be const or not.
template <class Variant, class F>
void each_child(Variant& variant, const F& f) {
  std::visit(
      [&](auto& node) {
        if constexpr (requires { node.body; }) f(node.body);
      },
      variant);
  if (auto* block = std::get_if<Block>(&variant)) std::ranges::for_each(block->statements, f);
  if (auto* branch = std::get_if<If>(&variant)) {
    f(branch->then);
    f(branch->otherwise);
  }
  if (auto* turn = std::get_if<Handover>(&variant)) {
    f(turn->fill);
    f(turn->use);
  }
}

// The same for each expression, except the shapes of buffers.
template <class Variant, class F>
void each_expression(Variant& variant, const F& f) {
  if (auto* store = std::get_if<Store>(&variant)) {
    for (auto& write : store->writes) {
      std::ranges::for_each(write.indices, f);
      f(write.value);
    }
  }
  if (auto* allocate = std::get_if<Allocate>(&variant); allocate && allocate->arena) {
    f(allocate->arena->bytes);
    std::ranges::for_each(allocate->arena->offsets, f);
  }
  if (auto* loop = std::get_if<For>(&variant)) f(loop->extent);
  if (auto* branch = std::get_if<If>(&variant)) f(branch->condition);
  if (auto* check = std::get_if<Check>(&variant)) {
    f(check->holds);
    std::ranges::for_each(check->values, f);
  }
  if (auto* prefetch = std::get_if<Prefetch>(&variant)) std::ranges::for_each(prefetch->indices, f);
  if (auto* op = std::get_if<WarpOp>(&variant)) std::ranges::for_each(op->operands, f);
  if (auto* op = std::get_if<MatrixOp>(&variant)) {
    for (auto* operands : {&op->results, &op->left, &op->right}) {
      for (auto& operand : *operands) {
        f(operand.first);
        f(operand.pitch);
      }
    }
  }
  if (auto* copy = std::get_if<BoxCopy>(&variant)) {
    std::ranges::for_each(copy->origin, f);
    f(copy->slot);
  }
  if (auto* launch = std::get_if<Launch>(&variant)) std::ranges::for_each(launch->grid, f);
}

Tuple changeable_expressions(const Stmt& stmt) {
  Tuple found;
  each_expression(stmt->node, [&](const Expr& e) { found.push_back(e); });
  return found;
}

// The variables that `stmt` binds in its children.
std::vector<Var> bound_by(const Stmt& stmt) {
  if (const auto* loop = as<For>(stmt)) return {loop->variable};
  if (const auto* turn = as<Handover>(stmt)) return {turn->slot, turn->thread};
  std::vector<Var> bound;
  if (const auto* launch = as<Launch>(stmt)) {
    bound = launch->block_index;
    bound.insert(bound.end(), launch->thread_index.begin(), launch->thread_index.end());
  }
  return bound;
}

Stmt rewrite_below(const Stmt& stmt, const std::function<Stmt(const Stmt&)>& rule) {
  return rule(map_children(stmt, [&](const Stmt& child) { return rewrite_below(child, rule); }));
}

Stmt substitute_below(const Stmt& stmt, const ExprMap<Expr>& values) {
  std::optional<ExprMap<Expr>> unshadowed;
  for (const Var& variable : bound_by(stmt)) {
    if (!values.contains(variable)) continue;
    if (!unshadowed) unshadowed = values;
    unshadowed->erase(variable);
  }
  const auto inside = [&](const Stmt& child) {
    return substitute_below(child, unshadowed ? *unshadowed : values);
  };
  const auto replace = [&](const Tuple& own) { return substitute(own, values); };
  // A branch that becomes decided must not leave its arm to be done twice, or not at all.
  if (const auto* branch = as<If>(stmt)) {
    return make(
        If{substitute(branch->condition, values), inside(branch->then), inside(branch->otherwise)});
  }
  return map_children(map_expressions(stmt, replace), inside);
}

// `known` holds the variables in scope and those in `found`.
void collect_free(const Stmt& stmt, ExprSet& known, std::vector<Var>& found) {
  const auto* collective = as<AllReduce>(stmt);
  for (const Var& variable :
       collective ? outside_variables(collective->combiner) : free_variables(expressions(stmt))) {
    if (known.insert(variable).second) found.push_back(variable);
  }
  std::vector<Var> entered = bound_by(stmt);
  std::erase_if(entered, [&](const Var& variable) { return !known.insert(variable).second; });
  each_child(stmt->node, [&](const Stmt& child) { collect_free(child, known, found); });
  for (const Var& variable : entered) known.erase(variable);
}

}  // namespace

std::vector<Stmt> children(const Stmt& stmt) {
  std::vector<Stmt> found;
  each_child(stmt->node, [&](const Stmt& child) { found.push_back(child); });
  return found;
}

std::vector<Stmt> statements_of(const Stmt& stmt) {
  const auto* block = as<Block>(stmt);
  return block != nullptr ? block->statements : std::vector{stmt};
}

Tuple expressions(const Stmt& stmt) {
  Tuple found = changeable_expressions(stmt);
  if (const auto* allocate = as<Allocate>(stmt)) {
    for (const Buffer& buffer : allocate->buffers) {
      found.insert(found.end(), buffer.shape().begin(), buffer.shape().end());
    }
  }
  return found;
}

Stmt map_children(const Stmt& stmt, const std::function<Stmt(const Stmt&)>& change) {
  std::vector<Stmt> after;
  bool changed = false;
  each_child(stmt->node, [&](const Stmt& child) {
    after.push_back(change(child));
    changed = changed || !after.back().same_as(child);
  });
  if (!changed) return stmt;
  StmtNode::Variant node = stmt->node;
  auto next = after.begin();
  each_child(node, [&](Stmt& child) { child = *next++; });
  return make(std::move(node));
}

Stmt map_expressions(const Stmt& stmt, const std::function<Tuple(const Tuple&)>& change) {
  const Tuple before = changeable_expressions(stmt);
  if (before.empty()) return stmt;
  const Tuple after = change(before);
  if (std::ranges::equal(before, after, ByIdentity())) return stmt;
  StmtNode::Variant node = stmt->node;
  auto next = after.begin();
  each_expression(node, [&](Expr& e) { e = *next++; });
  return make(std::move(node));
}

void visit(const Stmt& root, const std::function<bool(const Stmt&)>& enter) {
  std::vector<const Stmt*> pending{&root};
  while (!pending.empty()) {
    const Stmt& stmt = *pending.back();
    pending.pop_back();
    if (!enter(stmt)) continue;
    const auto first = std::ssize(pending);
    each_child(stmt->node, [&](const Stmt& child) { pending.push_back(&child); });
    std::reverse(pending.begin() + first, pending.end());
  }
}

Stmt rewrite(const Stmt& root, const std::function<Stmt(const Stmt&)>& rule) {
  return support::on_deep_stack([&] { return rewrite_below(root, rule); });
}

Stmt substitute(const Stmt& root, const ExprMap<Expr>& values) {
  return support::on_deep_stack([&] { return substitute_below(root, values); });
}

Stmt replace_buffers(const Stmt& root, const std::unordered_map<Buffer, Buffer>& others) {
  if (others.empty()) return root;
  const auto replace = [&](Buffer& buffer) {
    if (const auto found = others.find(buffer); found != others.end()) buffer = found->second;
  };
  const auto in_load = [&](const Expr& e) {
    if (e->op != Op::Load || !others.contains(e->buffer())) return e;
    return load(others.at(e->buffer()), e->args);
  };
  return rewrite(root, [&](const Stmt& stmt) {
    StmtNode::Variant node = stmt->node;
    each_expression(node, [&](Expr& e) { e = rewrite(e, in_load); });
    std::visit(
        [&](auto& one) {
          if constexpr (requires { one.buffer; }) replace(one.buffer);
          if constexpr (requires { one.buffers; }) std::ranges::for_each(one.buffers, replace);
          if constexpr (requires { one.stage; }) std::ranges::for_each(one.results, replace);
        },
        node);
    if (auto* store = std::get_if<Store>(&node)) {
      for (Write& write : store->writes) replace(write.buffer);
    }
    return make(std::move(node));
  });
}

std::vector<Var> free_variables(const Stmt& root) {
  std::vector<Var> found;
  ExprSet known;
  support::run_on_deep_stack([&] { collect_free(root, known, found); });
  return found;
}

Accesses accesses(const Stmt& root) {
  Accesses found;
  std::unordered_set<Buffer> seen_read, seen_written;
  const auto reads = [&](const Buffer& buffer) {
    if (seen_read.insert(buffer).second) found.read.push_back(buffer);
  };
  const auto writes = [&](const Buffer& buffer) {
    if (seen_written.insert(buffer).second) found.written.push_back(buffer);
  };
  visit(root, [&](const Stmt& stmt) {
    visit(changeable_expressions(stmt), [&](const Expr& e) {
      if (e->op == Op::Load || e->op == Op::MaskedLoad) reads(e->buffer());
      return e->reads_memory();
    });
    if (const auto* prefetch = as<Prefetch>(stmt)) reads(prefetch->buffer);
    if (const auto* op = as<WarpOp>(stmt)) writes(op->operands[0]->buffer());
    if (const auto* op = as<MatrixOp>(stmt)) {
      for (const MatrixOp::Operand& result : op->results) writes(result.first->buffer());
    }
    if (const auto* store = as<Store>(stmt)) {
      for (const Write& write : store->writes) writes(write.buffer);
    }
    if (const auto* collective = as<AllReduce>(stmt)) {
      std::ranges::for_each(collective->buffers, reads);
      std::ranges::for_each(collective->buffers, writes);
    }
    return true;
  });
  return found;
}

}  // namespace tenter::ir
