// The rules that all loop IR obeys, whoever made it.
#include <algorithm>

#include "ir/constants.h"
#include "ir/limits.h"
#include "ir/print.h"
#include "ir/reduction.h"
#include "ir/stmt.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "support/deep_stack.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

// Whether an operation's operands have the types that it needs.
bool is_well_typed(const Expr& e) {
  const DType dtype = e.dtype();
  const auto takes = [&](std::initializer_list<DType> dtypes) {
    return std::ranges::equal(e->args, dtypes, {}, &Expr::dtype);
  };
  switch (e->op) {
    case Op::Cast: return e->args.size() == 1;
    case Op::Bitcast: return e->args.size() == 1 && e->args[0].dtype().bits() == dtype.bits();
    case Op::Not: return dtype == boolean && takes({boolean});
    case Op::Neg:
    case Op::Abs: return dtype != boolean && takes({dtype});
    case Op::Floor:
    case Op::Ceil:
    case Op::Round:
    case Op::Sqrt:
    case Op::Exp:
    case Op::Log:
    case Op::Tanh:
    case Op::Erf:
    case Op::Expm1:
    case Op::Log1p:
    case Op::Erfc:
    case Op::Sigmoid:
    case Op::Softplus:
    case Op::Tan:
    case Op::Asin:
    case Op::Acos:
    case Op::Atan:
    case Op::Sinh:
    case Op::Cosh:
    case Op::Sin:
    case Op::Cos: return dtype.is_float() && takes({dtype});
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div:
    case Op::Mod:
    case Op::Min:
    case Op::Max: return dtype != boolean && takes({dtype, dtype});
    case Op::Atan2:
    case Op::Pow: return dtype.is_float() && takes({dtype, dtype});
    case Op::Fma: return dtype.is_float() && takes({dtype, dtype, dtype});
    case Op::And:
    case Op::Or:
    case Op::Xor: return !dtype.is_float() && takes({dtype, dtype});
    case Op::Shl:
    case Op::Shr: return dtype.is_integer() && takes({dtype, dtype});
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le: return dtype == boolean && takes({e->args.at(0).dtype(), e->args.at(0).dtype()});
    case Op::Select:
    case Op::Blend: return takes({boolean, dtype, dtype});
    case Op::Load: return dtype == e->buffer().dtype();
    case Op::MaskedLoad: return dtype == e->buffer().dtype() && e->args.back().dtype() == boolean;
    default: return true;
  }
}

class Verifier {
 public:
  explicit Verifier(const FunctionNode& function)
      : function_(function),
        sizes_(function.sizes.begin(), function.sizes.end()),
        variables_(sizes_) {}

  void run() {
    for (const auto& [buffer, is_output] : function_.parameters) {
      if (!may_write_.emplace(buffer, is_output).second) {
        reject("{} is a parameter twice. List it once.", buffer.name());
      }
      check_sizes_alone(buffer.shape(), buffer.name());
    }
    for (const Requirement& requirement : function_.requirements) {
      check_type(requirement.holds, boolean, "a requirement");
      check_sizes_alone({requirement.holds}, "a requirement");
    }
    check(function_.body);
  }

 private:
  template <class... A>
  [[noreturn]] void reject(fmt::format_string<const A&...> message, const A&... arguments) const {
    refuse<DefinitionError>("in the function {}: {}", function_.name,
                            fmt::format(message, arguments...));
  }

  void check_type(const Expr& e, DType dtype, std::string_view what) const {
    if (e.dtype() != dtype) reject("{} must be {}, but {} is {}.", what, dtype, e, e.dtype());
  }

  void check_sizes_alone(const Tuple& values, std::string_view owner) const {
    visit(values, [&](const Expr& e) {
      if (e->reads_memory() || (e->op == Op::Variable && !sizes_.contains(e))) {
        reject(
            "{} depends on {}. It may use only constants and the sizes in the parameters' shapes.",
            owner, e);
      }
      return true;
    });
  }

  void check_live(const Buffer& buffer) const {
    if (may_write_.contains(buffer)) return;
    reject(
        "the buffer {} is used outside any allocation of it. Allocate it around every use, or "
        "make it a parameter.",
        buffer.name());
  }

  void check_access(const Buffer& buffer, const Tuple& indices) const {
    check_live(buffer);
    if (indices.size() != 1 && indices.size() != buffer.shape().size()) {
      reject("{} has rank {}, but is given {} indices.", buffer.name(), buffer.shape().size(),
             indices.size());
    }
    for (const Expr& index : indices) check_type(index, i64, "an index");
  }

  void check_in_scope(const Expr& variable) const {
    if (variables_.contains(variable)) return;
    reject(
        "the variable {} has no value where it is used. Use it inside a loop over it, or in a "
        "parameter's shape.",
        variable);
  }

  void check(const Expr& e) const {
    if (e->op == Op::Read) {
      reject("{} is a tensor, which a loop program cannot read. Use an ir::Buffer.",
             e->tensor().name());
    }
    if (e->op == Op::Reduce)
      reject("a loop program cannot hold the reduction {}. Write its loop.", e);
    if (!is_well_typed(e)) reject("the operands of {} have the wrong types.", e);
    if (e->op == Op::Variable) check_in_scope(e);
    if (e->op == Op::Load) check_access(e->buffer(), e->args);
    if (e->op == Op::MaskedLoad)
      check_access(e->buffer(), Tuple(e->args.begin(), e->args.end() - 1));
  }

  void check(const Stmt& stmt) {
    if (vector_loop_ != nullptr && !as<Store>(stmt) && !as<If>(stmt) && !as<Block>(stmt) &&
        !as<Check>(stmt)) {
      reject("the vector loop over {} may hold only stores, branches and checks.",
             vector_loop_->variable);
    }
    visit(expressions(stmt), [&](const Expr& e) {
      check(e);
      return true;
    });
    std::visit([this](const auto& node) { check_node(node); }, stmt->node);
  }

  void check_with(const std::vector<Var>& bound, const Stmt& body) {
    for (const Var& variable : bound) {
      check_type(variable, i64, "a loop's variable");
      if (variables_.insert(variable).second) continue;
      reject("a loop runs over {}, which already has a value there. Make another Var.", variable);
    }
    check(body);
    for (const Var& variable : bound) variables_.erase(variable);
  }

  void check_node(const Store& store) const {
    if (store.atomic && store.writes.size() != 1) reject("an atomic store must have one write.");
    for (const auto& [buffer, indices, value] : store.writes) {
      check_access(buffer, indices);
      check_type(value, buffer.dtype(), fmt::format("a value stored to {}", buffer.name()));
      if (!may_write_.at(buffer)) reject("{} is stored to, but it is an input.", buffer.name());
    }
  }

  void check_node(const For& loop) {
    check_type(loop.extent, i64, "a loop's extent");
    const LoopKind kind = loop.kind;
    if ((kind == LoopKind::Vector || kind == LoopKind::Unrolled || kind == LoopKind::UnrollHint) &&
        !loop.extent.as_int()) {
      reject("the loop over {} needs a constant extent, not {}.", loop.variable, loop.extent);
    }
    if (kind == LoopKind::Bound && in_launch_)
      reject("the bound loop over {} lies inside a launch.", loop.variable);
    if (++loop_depth_ > kMaxLoopDepth) {
      reject("the loop over {} is past the limit of {} nested loops.", loop.variable,
             kMaxLoopDepth);
    }
    if (kind == LoopKind::Vector) vector_loop_ = &loop;
    const bool was_in_warp = in_warp_;
    if (kind == LoopKind::Bound && loop.binding == Gpu::ThreadX) in_warp_ = true;
    check_with({loop.variable}, loop.body);
    in_warp_ = was_in_warp;
    vector_loop_ = nullptr;
    --loop_depth_;
  }

  void check_node(const If& branch) {
    check_type(branch.condition, boolean, "a branch's condition");
    check(branch.then);
    check(branch.otherwise);
  }

  void check_node(const Block& block) {
    for (const Stmt& stmt : block.statements) check(stmt);
  }

  void check_node(const Allocate& allocate) {
    if (allocate.arena && allocate.arena->offsets.size() != allocate.buffers.size()) {
      reject("the arena of {} needs one offset for each buffer.", allocate.buffers[0].name());
    }
    for (const Buffer& buffer : allocate.buffers) {
      check_sizes_alone(buffer.shape(), buffer.name());
      if (may_write_.emplace(buffer, true).second) continue;
      reject("{} is allocated where it already has memory. Make another Buffer.", buffer.name());
    }
    check(allocate.body);
    for (const Buffer& buffer : allocate.buffers) may_write_.erase(buffer);
  }

  void check_node(const Produce& produce) { check(produce.body); }
  void check_node(const Check& check) const { check_type(check.holds, boolean, "a check"); }
  void check_node(const Prefetch& prefetch) const {
    check_access(prefetch.buffer, prefetch.indices);
  }
  void check_node(const Barrier&) const {}
  void check_node(const MatrixOp&) const {}
  void check_node(const WarpOp&) const {
    if (!in_launch_ && !in_warp_) reject("a warp's instruction lies outside any launch.");
  }

  void check_node(const InFlight& flight) {
    check_live(flight.sums);
    check(flight.body);
  }

  void check_node(const Handover& turn) {
    check_live(turn.barriers);
    for (const Buffer& ring : turn.rings) check_live(ring);
    check_with({turn.slot, turn.thread}, turn.fill);
    check_with({turn.slot}, turn.use);
  }

  void check_node(const BoxCopy& copy) {
    check_access(copy.source, copy.origin);
    check_sizes_alone(copy.extents, copy.source.name());
    check(copy.body);
  }

  void check_node(const AllReduce& collective) const {
    for (const Buffer& buffer : collective.buffers) check_live(buffer);
    for (const Var& variable : outside_variables(collective.combiner)) check_in_scope(variable);
    if (!std::ranges::equal(collective.buffers, collective.combiner.result, {}, &Buffer::dtype,
                            &Expr::dtype)) {
      reject("the buffers of an all-reduce do not have its combiner's types.");
    }
  }

  void check_node(const Launch& launch) {
    if (in_launch_) reject("the launch {} lies inside another.", launch.name);
    check_sizes_alone(launch.grid, launch.name);
    std::vector<Var> indices = launch.block_index;
    indices.insert(indices.end(), launch.thread_index.begin(), launch.thread_index.end());
    in_launch_ = true;
    check_with(indices, launch.body);
    in_launch_ = false;
  }

  const FunctionNode& function_;
  const ExprSet sizes_;
  ExprSet variables_;
  std::unordered_map<Buffer, bool> may_write_;  // for each buffer in scope
  const For* vector_loop_ = nullptr;
  size_t loop_depth_ = 0;
  bool in_launch_ = false;
  bool in_warp_ = false;  // a loop over its lanes, which is yet to become a launch
};

}  // namespace

void verify(const Function& function) {
  support::run_on_deep_stack([&] {
    Verifier(*setup_of(function).operator->()).run();
    Verifier(*call_of(function).operator->()).run();
  });
}

}  // namespace tenter::ir
