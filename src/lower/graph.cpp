// Finds the root nests of a function, and makes one kernel of those that print the same.
#include "lower/graph.h"

#include <algorithm>

#include "ir/print.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/passes.h"
#include "support/digest.h"

namespace tenter::lowering {
namespace {

using ir::Buffer;
using ir::Stmt;

double code_size_of(const Stmt& stmt) {
  constexpr double kTypicalLanes = 16;
  double code_size = 0;
  ir::visit(ir::expressions(stmt), [&](const Expr& e) {
    ++code_size;
    return e->op != ir::Op::Load;  // addresses mostly fold away
  });
  for (const Stmt& child : ir::children(stmt)) code_size += code_size_of(child);
  const auto* loop = ir::as<ir::For>(stmt);
  if (loop == nullptr) return code_size;
  const auto extent = static_cast<double>(loop->extent.as_int().value_or(1));
  if (loop->kind == ir::LoopKind::Unrolled) return code_size * extent;
  return loop->kind == ir::LoopKind::Vector ? code_size * std::max(extent / kTypicalLanes, 1.0)
                                            : code_size;
}

std::string outermost_stage(const Stmt& nest) {
  const ir::Produce* first = nullptr;
  ir::visit(nest, [&](const Stmt& stmt) {
    if (first == nullptr) first = ir::as<ir::Produce>(stmt);
    return first == nullptr;
  });
  return first != nullptr ? first->stage : "part";
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const Function& function) : function_(function), graph_{function} {
    for (const auto& [buffer, is_output] : function->parameters)
      outer_.emplace(buffer, Outer{is_output, false});
  }

  Graph build() {
    graph_.caller = ir::with_body(function_, with_calls(function_->body, false));
    return std::move(graph_);
  }

 private:
  struct Outer {
    bool is_output, is_temporary;
  };

  // The caller keeps the choice of a version, the temporaries of each, and the order of the nests.
  Stmt with_calls(const Stmt& stmt, bool has_arena) {
    const auto* branch = ir::as<ir::If>(stmt);
    const bool is_choice = branch != nullptr && branch->condition->is_pure() &&
                           !branch->condition->contains(ir::Op::Select);
    if (is_choice || ir::as<ir::Block>(stmt) != nullptr)
      return ir::map_children(stmt, [&](const Stmt& part) { return with_calls(part, has_arena); });
    const auto* allocate = ir::as<ir::Allocate>(stmt);
    if (allocate == nullptr || has_arena || !are_all_global(allocate->buffers)) {
      add_call(stmt);
      return stmt;
    }
    for (const Buffer& buffer : allocate->buffers) outer_.emplace(buffer, Outer{true, true});
    const Stmt body = with_calls(allocate->body, true);
    for (const Buffer& buffer : allocate->buffers) outer_.erase(buffer);
    return in_arena({allocate->buffers, body}, function_);
  }

  static bool are_all_global(const std::vector<Buffer>& buffers) {
    return std::ranges::all_of(buffers, [](const Buffer& b) { return b->scope == Scope::Global; });
  }

  void add_call(const Stmt& nest) {
    ir::FunctionNode kernel{function_->name, {}, function_->sizes, {}, nest};
    Graph::Call call{};
    std::vector<bool> is_temporary;
    std::string kinds;
    std::unordered_set<Buffer> seen;
    const ir::Accesses touched = ir::accesses(nest);
    for (const auto* buffers : {&touched.read, &touched.written}) {
      for (const Buffer& buffer : *buffers) {
        const auto outer = outer_.find(buffer);
        if (outer == outer_.end() || !seen.insert(buffer).second) continue;
        call.buffers.push_back(buffer);
        kernel.parameters.push_back({buffer, outer->second.is_output});
        is_temporary.push_back(outer->second.is_temporary);
        kinds += outer->second.is_temporary ? 't' : outer->second.is_output ? 'o' : 'i';
      }
    }
    const auto [known, is_new] =
        kernels_.try_emplace(kinds + ir::key_text_without_names(kernel), graph_.kernels.size());
    call.kernel = known->second;
    call.stage = outermost_stage(nest);
    graph_.calls.emplace(nest.operator->(), call);
    if (!is_new) return;

    kernel.requirements = function_->requirements;
    graph_.kernels.push_back({ir::make_function(std::move(kernel)), std::move(is_temporary),
                              call.stage, support::digest(known->first), code_size_of(nest)});
    add_messages(nest);
  }

  void add_messages(const Stmt& nest) {
    const auto add = [&](const std::string& message) {
      if (messages_.insert(message).second) graph_.messages.push_back(message);
    };
    ir::visit(nest, [&](const Stmt& stmt) {
      if (const auto* check = ir::as<ir::Check>(stmt)) add(check->message);
      for (const Expr& fail : ir::find_all(ir::expressions(stmt), ir::Op::Fail))
        add(fail->message());
      return true;
    });
  }

  const Function& function_;
  Graph graph_;
  std::unordered_map<Buffer, Outer> outer_;
  std::unordered_map<std::string, size_t> kernels_;  // by their text
  std::unordered_set<std::string> messages_;
};

}  // namespace

Graph graph_of(const Function& function) { return GraphBuilder(function).build(); }

}  // namespace tenter::lowering
