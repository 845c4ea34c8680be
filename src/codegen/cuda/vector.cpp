// Vector loops. A GPU thread has wide loads and stores but scalar arithmetic, so the lanes of each
// contiguous access pass through a small array, which NVRTC keeps in registers.
#include <algorithm>
#include <numeric>

#include "codegen/cuda/kernel_writer.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/gpu/hardware.h"

namespace tenter::codegen::cuda {

using namespace ir;

namespace {

constexpr int64_t kMostLanes = 64;

// The index of lane 0, if the lanes of `loop` reach neighbouring elements in memory.
std::optional<Expr> first_lane(const For& loop, const Buffer& buffer, const Tuple& index) {
  if (buffer->scope == Scope::Local || buffer->shape.empty()) return {};
  const std::optional<arith::Affine> affine = arith::affine_in(index[0], loop.variable);
  if (!affine || affine->stride.as_int() != 1) return {};
  return affine->rest;
}

// The body of a vector loop where no guard or mask excludes a lane.
class FullVector {
 public:
  explicit FullVector(const For& loop) : loop_(loop), lanes_(loop.extent.as_int().value()) {
    is_usable = lanes_ % 2 == 0 && lanes_ <= kMostLanes && add(loop.body) && is_wide_;
  }

  bool is_usable = false;
  std::vector<Expr> conditions;
  std::vector<Stmt> statements;

 private:
  bool add(const Stmt& stmt) {
    if (const auto* branch = as<If>(stmt)) {
      return is_nothing(branch->otherwise) && assume(branch->condition) && add(branch->then);
    }
    if (as<Block>(stmt) != nullptr || as<Produce>(stmt) != nullptr) {
      return std::ranges::all_of(children(stmt), [&](const Stmt& child) { return add(child); });
    }
    const auto* store = as<Store>(stmt);
    if (store == nullptr || store->atomic) {
      statements.push_back(stmt);
      return true;
    }
    for (const Write& w : store->writes)
      is_wide_ |= first_lane(loop_, w.buffer, w.indices).has_value();
    statements.push_back(map_expressions(stmt, [&](const Tuple& parts) {
      return rewrite(parts, [&](const Expr& e) { return unmask(e); });
    }));
    return true;
  }

  Expr unmask(const Expr& e) {
    if (e->op != Op::Load && e->op != Op::MaskedLoad) return e;
    if (!first_lane(loop_, e->buffer(), e->args)) return e;
    if (e->op == Op::MaskedLoad && !assume(e->args.back())) return e;
    is_wide_ = true;
    return load(e->buffer(), {e->args[0]});
  }

  bool assume(const Expr& condition) {
    if (condition->reads_memory()) return false;
    for (const Expr& part : conjuncts(condition)) {
      const std::optional<Expr> slack = arith::slack(part);
      const auto affine = slack ? arith::affine_in(*slack, loop_.variable) : std::nullopt;
      const std::optional<int64_t> slope = affine ? affine->stride.as_int() : std::nullopt;
      for (int64_t lane = 0; lane < lanes_; ++lane) {
        if (slope && lane != (*slope < 0 ? lanes_ - 1 : 0)) continue;  // the tightest lane decides
        const Expr holds = substitute(part, {{loop_.variable, constant(i64, lane)}});
        if (known_.insert(holds).second) conditions.push_back(holds);
      }
    }
    return true;
  }

  const For& loop_;
  int64_t lanes_;
  bool is_wide_ = false;
  ExprSet known_;
};

}  // namespace

void KernelWriter::vector_loop(const For& vector, ExprPrinter& print) {
  const FullVector full(vector);
  const Expr is_full = arith::simplify(all_of(full.conditions), print.facts());
  if (!full.is_usable || is_false(is_full)) return loop(vector, print);
  if (!is_true(is_full)) source_.open(fmt::format("if ({})", print(is_full)));
  for (const Stmt& stmt : full.statements) {
    const auto* store = as<Store>(stmt);
    if (store != nullptr && !store->atomic) {
      wide_store(vector, *store, print);
    } else {
      loop({vector.variable, vector.extent, stmt, LoopKind::UnrollHint}, print);
    }
  }
  if (is_true(is_full)) return;
  source_.otherwise();
  loop(vector, print);
  source_.close();
}

void KernelWriter::wide_store(const For& vector, Store store, ExprPrinter& print) {
  const auto lanes_for = [&](const Buffer& memory) {
    Buffer lanes =
        make_buffer({memory->name + ".lanes", {vector.extent}, memory->dtype, Scope::Local});
    source_.line("__align__(16) {} {}[{}];", lanes->dtype.name(), source_.names.of(lanes),
                 print(vector.extent));
    return lanes;
  };
  const auto fetch = [&](const Expr& e) {
    const auto first = e->op == Op::Load ? first_lane(vector, e->buffer(), e->args) : std::nullopt;
    if (!first) return e;
    const Buffer lanes = lanes_for(e->buffer());
    copy_lanes(lanes, e->buffer(), *first, true, print);
    return load(lanes, {vector.variable});
  };
  const Stmt fetched =
      map_expressions(make(std::move(store)), [&](const Tuple& e) { return rewrite(e, fetch); });
  store = *as<Store>(fetched);

  std::vector<std::tuple<Buffer, Buffer, Expr>> results;
  for (Write& write : store.writes) {
    if (const std::optional<Expr> first = first_lane(vector, write.buffer, write.indices)) {
      results.emplace_back(lanes_for(write.buffer), write.buffer, *first);
      write = {std::get<0>(results.back()), {vector.variable}, write.value};
    }
  }
  loop({vector.variable, vector.extent, make(std::move(store)), LoopKind::UnrollHint}, print);
  for (const auto& [lanes, memory, first] : results) copy_lanes(lanes, memory, first, false, print);
}

void KernelWriter::copy_lanes(const Buffer& lanes, const Buffer& memory, const Expr& first,
                              bool is_load, ExprPrinter& print) {
  const int64_t count = lanes->shape[0].as_int().value();
  int64_t width = std::gcd(count, lowering::kWidestAccess / memory->dtype.bytes());
  if (const int64_t proved = std::gcd(width, print.facts().divisor(first)); proved > 1) {
    width = proved;
  }
  for (int64_t lane = 0; lane < count; lane += width) {
    const std::string near = fmt::format("&{}[{}]", source_.names.of(lanes), lane);
    const std::string far = "&" + print.element(memory, {first + lane});
    source_.line("tn_copy<{}>({}, {}, {});", width, is_load ? near : far, is_load ? far : near,
                 is_aligned(memory, first, width, far, print.facts()));
  }
}

// Whether `address`, which is `buffer[index]`, suits an access of that many `elements`.
std::string KernelWriter::is_aligned(const Buffer& buffer, const Expr& index, int64_t elements,
                                     const std::string& address, const arith::Facts& facts) {
  const int64_t bytes = elements * buffer->dtype.bytes();
  const auto known = alignments_.find(buffer);
  if (facts.divisor(index) % elements != 0 ||
      (known != alignments_.end() && known->second % bytes != 0)) {
    return fmt::format("tn_is_aligned<{}>({})", bytes, address);
  }
  if (known != alignments_.end()) return "true";
  const std::string& name = source_.names.of(buffer);
  if (std::ranges::count(assumed_aligned_, name) == 0) assumed_aligned_.push_back(name);
  return "kAligned";
}

}  // namespace tenter::codegen::cuda
