// Leaves every statement in a Launch, and no Bound loop. One thread writes each element of shared
// or global memory, and the guards added here never keep a thread from work that it shares.
#include <algorithm>
#include <bitset>

#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/buffers.h"
#include "lower/gpu/passes.h"
#include "lower/pass_helpers.h"
#include "support/errors.h"
#include "target/gpu.h"

namespace tenter::lowering {
namespace {

using namespace ir;

constexpr size_t kIndices = 6;  // in the order of Gpu
constexpr const char* kIndexNames[kIndices] = {"block.x",  "block.y",  "block.z",
                                               "thread.x", "thread.y", "thread.z"};

// `root` with `condition` on whatever outlives it.
Stmt guard_effects(const Stmt& root, const Expr& condition) {
  const std::vector<Buffer> inner = allocated_in(root);
  const auto is_outer = [&](const Buffer& b) { return std::ranges::count(inner, b) == 0; };
  return rewrite(root, [&](const Stmt& stmt) {
    const bool escapes =
        children(stmt).empty() && std::ranges::any_of(accesses(stmt).written, is_outer);
    return escapes ? when(condition, stmt) : stmt;
  });
}

class LaunchBuilder {
 public:
  LaunchBuilder(std::string name, const arith::Facts& facts, std::vector<Buffer>& global)
      : name_(std::move(name)), facts_(facts), global_(global) {
    for (const char* index : kIndexNames) indices_.emplace_back(index);
  }

  Stmt build(const Stmt& body, const Machine& machine) {
    measure(body, facts_, {});
    Launch launch{name_,
                  {indices_.begin(), indices_.begin() + 3},
                  {indices_.begin() + 3, indices_.end()},
                  {},
                  {},
                  convert(body)};
    for (size_t d = 0; d < 3; ++d) {
      launch.grid.push_back(extent(d));
      launch.threads[d] = extent(3 + d).as_int().value();
    }
    if (const auto* root = as<Produce>(body); root != nullptr && root->persistence) {
      launch.persistence = root->persistence;
      if (launch.persistence->blocks == 0) launch.persistence->blocks = machine.multiprocessors;
    }
    return make(std::move(launch));
  }

 private:
  Expr extent(size_t index) const { return extents_[index].value_or(constant(i64, 1)); }

  // Each dimension of the launch is the largest extent that is bound to it.
  void measure(const Stmt& stmt, arith::Facts facts, ExprSet loops) {
    if (const auto* loop = as<For>(stmt)) {
      if (loop->kind == LoopKind::Bound) {
        const std::optional<Expr> most = facts.bounds(loop->extent, loops).high;
        if (!most || (*most)->reads_memory()) {
          refuse<ScheduleError>(
              "loop {} of stage {} is bound to blocks, but its extent is not known before the "
              "launch. Bind a loop whose extent depends on sizes alone.",
              loop->variable.name(), name_);
        }
        std::optional<Expr>& known = extents_[static_cast<size_t>(loop->binding)];
        known = arith::simplify(known ? maximum(*known, *most) : *most, facts_);
      }
      facts = facts.with_loop(loop->variable, loop->extent);
      loops.insert(loop->variable);
    }
    for (const Stmt& child : children(stmt)) measure(child, facts, loops);
  }

  Stmt convert(const Stmt& stmt) {
    const auto* loop = as<For>(stmt);
    if (loop != nullptr && loop->kind == LoopKind::Bound) return unbind(*loop);
    if (const auto* allocate = as<Allocate>(stmt)) return place(*allocate);
    if (const auto* turn = as<Handover>(stmt)) {  // the loader's threads have their shares already
      Handover converted = *turn;
      converted.use = convert(turn->use);
      return make(std::move(converted));
    }
    if (const auto* store = as<Store>(stmt)) return when(is_writer(store->writes[0].buffer), stmt);
    return map_children(stmt, [&](const Stmt& child) { return convert(child); });
  }

  Stmt unbind(const For& loop) {
    const auto which = static_cast<size_t>(loop.binding);
    bound_.push_back(which);
    const Stmt body = convert(loop.body);
    bound_.pop_back();

    const Expr index = extent(which).as_int() == 1 ? constant(i64, 0) : Expr(indices_[which]);
    const Expr inside = index < loop.extent;
    if (loop.extent.same_as(extent(which))) return substitute(body, {{loop.variable, index}});
    if (!target::is_thread(loop.binding) || !cooperates(body)) {
      return when(inside, substitute(body, {{loop.variable, index}}));
    }
    // The spare threads are needed inside. They shadow the last iteration, and keep nothing.
    const Expr shadowed = minimum(index, loop.extent - 1);
    return guard_effects(substitute(body, {{loop.variable, shadowed}}), inside);
  }

  // Only a kernel of one block has Global buffers of its own, so one copy of each is enough.
  Stmt place(const Allocate& allocate) {
    std::vector<Buffer> kept;
    for (const Buffer& buffer : allocate.buffers) {
      if (buffer->scope != Scope::Global) {
        kept.push_back(buffer);
        bound_outside_[buffer] = bound_.size();
      } else if (std::ranges::count(global_, buffer) == 0) {
        global_.push_back(buffer);
      }
    }
    const Stmt body = convert(allocate.body);
    return kept.empty() ? body : make(Allocate{kept, body});
  }

  // Of the threads that see one copy of `buffer` and have the same work, the first writes.
  Expr is_writer(const Buffer& buffer) const {
    std::vector<Expr> conditions;
    if (buffer->scope == Scope::Local) return all_of(conditions);
    const bool is_shared = buffer->scope == Scope::Shared;
    std::bitset<kIndices> is_bound;
    for (size_t i = is_shared ? bound_outside_.at(buffer) : 0; i < bound_.size(); ++i) {
      is_bound.set(bound_[i]);
    }
    for (size_t i = is_shared ? 3 : 0; i < kIndices; ++i) {
      if (!is_bound[i] && extent(i).as_int() != 1) conditions.push_back(indices_[i] == 0);
    }
    return all_of(conditions);
  }

  std::string name_;
  const arith::Facts& facts_;
  std::vector<Buffer>& global_;
  std::vector<Var> indices_;
  std::array<std::optional<Expr>, kIndices> extents_;
  std::vector<size_t> bound_;                         // the indices of the enclosing Bound loops
  std::unordered_map<Buffer, size_t> bound_outside_;  // how many of them enclose its Allocate
};

// If `stmt`, which lies inside no kernel of `function`, is to be one, that kernel's name.
std::optional<std::string> kernel_name(const Stmt& stmt, const Function& function) {
  if (const auto* produce = as<Produce>(stmt)) return produce->stage;
  const bool holds_stages = (as<Allocate>(stmt) || as<Block>(stmt)) && contains<Produce>(stmt);
  return holds_stages ? std::nullopt : std::optional(function->name);
}

// The root stages in order. Their buffers are added to `global`.
void find_kernels(const Stmt& stmt, const Function& function, std::vector<Stmt>& kernels,
                  std::vector<Buffer>& global) {
  if (kernel_name(stmt, function)) return kernels.push_back(stmt);
  if (const auto* allocate = as<Allocate>(stmt))
    std::ranges::copy(allocate->buffers, std::back_inserter(global));
  for (const Stmt& child : children(stmt)) find_kernels(child, function, kernels, global);
}

}  // namespace

Function map_kernels(const Function& function,
                     const std::function<Stmt(const Stmt&, const std::string& name)>& change) {
  const std::function<Stmt(const Stmt&)> search = [&](const Stmt& stmt) {
    const std::optional<std::string> name = kernel_name(stmt, function);
    return name ? change(stmt, *name) : map_children(stmt, search);
  };
  return with_body(function, search(function->body));
}

Function form_launches(const Function& function, const Machine& machine) {
  const arith::Facts facts = facts_of(function);
  std::vector<Stmt> kernels;
  std::vector<Buffer> global;
  find_kernels(function->body, function, kernels, global);
  for (Stmt& kernel : kernels)
    kernel = LaunchBuilder(*kernel_name(kernel, function), facts, global).build(kernel, machine);
  return with_body(function, arith::simplify(make(Allocate{global, sequence(kernels)}), facts));
}

}  // namespace tenter::lowering
