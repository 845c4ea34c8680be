// Vector loops. A GPU thread has wide loads and stores but scalar arithmetic, so the lanes of each
// contiguous access pass through a small array, which NVRTC keeps in registers.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "codegen/cuda/kernel_writer.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "target/gpu.h"

namespace tenter::codegen::cuda {

using namespace ir;

namespace {

constexpr int64_t kMostLanes = 64;

// The index of lane 0, if the lanes reach neighbouring elements in memory.
std::optional<Expr> first_lane(const Var& lane, const Buffer& buffer, const Tuple& index) {
  if (buffer->scope == Scope::Local || buffer->shape.empty()) return {};
  const std::optional<arith::Affine> affine = arith::affine_in(index[0], lane);
  if (!affine || affine->stride.as_int() != 1) return {};
  return affine->rest;
}

std::optional<arith::Affine> slack_by_lane(const Expr& condition, const Var& lane) {
  const std::optional<Expr> slack = arith::slack(condition);
  return slack ? arith::affine_in(*slack, lane) : std::nullopt;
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
      return assume(branch->condition) && add(branch->then);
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
      is_wide_ |= first_lane(loop_.variable, w.buffer, w.indices).has_value();
    statements.push_back(map_expressions(stmt, [&](const Tuple& parts) {
      return rewrite(parts, [&](const Expr& e) { return unmask(e); });
    }));
    return true;
  }

  Expr unmask(const Expr& e) {
    if (e->op != Op::Load && e->op != Op::MaskedLoad) return e;
    if (!first_lane(loop_.variable, e->buffer(), e->args)) return e;
    if (e->op == Op::MaskedLoad && !assume(e->args.back())) return e;
    is_wide_ = true;
    return load(e->buffer(), {e->args[0]});
  }

  bool assume(const Expr& condition) {
    if (condition->reads_memory()) return false;
    for (const Expr& part : conjuncts(condition)) {
      const std::optional<arith::Affine> affine = slack_by_lane(part, loop_.variable);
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
  const int64_t count = vector.extent.as_int().value();
  if (copy_async(vector.body, vector.variable, count, print)) return;
  const FullVector full(vector);
  const Expr is_full = arith::simplify(all_of(full.conditions), print.facts());
  if (!full.is_usable || is_false(is_full)) return loop(vector, print);
  if (!is_true(is_full)) source_.open(fmt::format("if ({})", print(is_full)));
  for (const Stmt& stmt : full.statements) {
    if (copy_async(stmt, vector.variable, count, print)) continue;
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
  const int64_t count = vector.extent.as_int().value();
  if (const auto& [buffer, indices, value] = store.writes[0];
      store.writes.size() == 1 && value->op == Op::Load && value.dtype() != boolean) {
    const auto to = first_lane(vector.variable, buffer, indices),
               from = first_lane(vector.variable, value->buffer(), value->args);
    if (to && from) return copy(load(buffer, {*to}), load(value->buffer(), {*from}), count, print);
  }
  store.async = false;  // its lanes will pass through registers
  const auto lanes_for = [&](const Buffer& memory) {
    Buffer lanes =
        make_buffer({memory->name + ".lanes", {vector.extent}, memory->dtype, Scope::Local});
    source_.line("__align__(16) {} {}[{}];", lanes->dtype.name(), source_.names.of(lanes),
                 print(vector.extent));
    return lanes;
  };
  const auto fetch = [&](const Expr& e) {
    const auto first =
        e->op == Op::Load ? first_lane(vector.variable, e->buffer(), e->args) : std::nullopt;
    if (!first) return e;
    const Buffer lanes = lanes_for(e->buffer());
    copy(load(lanes, {0}), load(e->buffer(), {*first}), count, print);
    return load(lanes, {vector.variable});
  };
  const Stmt fetched =
      map_expressions(make(std::move(store)), [&](const Tuple& e) { return rewrite(e, fetch); });
  store = *as<Store>(fetched);

  std::vector<std::pair<Buffer, Expr>> results;
  for (Write& write : store.writes) {
    if (const std::optional<Expr> first =
            first_lane(vector.variable, write.buffer, write.indices)) {
      results.emplace_back(lanes_for(write.buffer), load(write.buffer, {*first}));
      write = {results.back().first, {vector.variable}, write.value};
    }
  }
  loop({vector.variable, vector.extent, make(std::move(store)), LoopKind::UnrollHint}, print);
  for (const auto& [lanes, first] : results) copy(first, load(lanes, {0}), count, print);
}

// Writes `stmt` as a cp.async of `count` lanes, and says whether it could. A mask must keep a
// prefix of the lanes.
bool KernelWriter::copy_async(const Stmt& stmt, const std::optional<Var>& lane, int64_t count,
                              ExprPrinter& print) {
  const auto* store = as<Store>(stmt);
  if (store == nullptr || !store->async) return false;
  const auto& [buffer, indices, value] = store->writes[0];
  const bool is_masked = value->op == Op::MaskedLoad;
  if ((value->op != Op::Load && !is_masked) || buffer->shape.empty() ||
      value->buffer()->shape.empty())
    return false;
  const auto to = lane ? first_lane(*lane, buffer, indices) : indices[0];
  const auto from = lane ? first_lane(*lane, value->buffer(), value->args) : value->args[0];
  if (!to || !from) return false;

  Expr present = constant(i64, count), is_any = true;
  for (const Expr& part : is_masked ? conjuncts(value->args.back()) : Tuple{}) {
    if (!lane || !uses(part, *lane)) {
      is_any = is_any && part;
      continue;
    }
    const std::optional<arith::Affine> slack = slack_by_lane(part, *lane);
    if (!slack || slack->stride.as_int() != -1) return false;
    present = minimum(present, slack->rest + 1);
  }
  copy(load(buffer, {*to}), load(value->buffer(), {*from}), count, print,
       select(is_any, present, 0));
  return true;
}

// Copies `count` elements; `to` and `from` are Loads that name the first. With `present`, the copy
// is asynchronous, and gives zeros after that many.
void KernelWriter::copy(const Expr& to, const Expr& from, int64_t count, ExprPrinter& print,
                        const std::optional<Expr>& present) {
  const auto index = [](const Expr& e) { return e->args.empty() ? constant(i64, 0) : e->args[0]; };
  int64_t width = std::gcd(count, target::vector_lanes(to.dtype()));
  const int64_t divisor =
      std::gcd(print.facts().divisor(index(to)), print.facts().divisor(index(from)));
  if (std::gcd(width, divisor) > 1) width = std::gcd(width, divisor);
  for (int64_t lane = 0; lane < count; lane += width) {
    std::vector<std::string> addresses, tests;
    for (const Expr& side : {to, from}) {
      addresses.push_back("&" + print.element(side->buffer(), {index(side) + lane}));
      tests.push_back(is_aligned(side, width, addresses.back(), print.facts()));
    }
    std::erase(tests, "true");
    if (tests.empty()) tests.emplace_back("true");
    if (present)
      addresses.push_back(print(arith::simplify(clamp(*present - lane, 0, width), print.facts())));
    source_.line("tn_copy{}<{}>({}, {});", present ? "_async" : "", width,
                 fmt::join(addresses, ", "), fmt::join(tests, " && "));
  }
}

// Whether `address`, which lies a multiple of `count` past `element`, suits an access of that many.
std::string KernelWriter::is_aligned(const Expr& element, int64_t count, const std::string& address,
                                     const arith::Facts& facts) {
  const Buffer& buffer = element->buffer();
  if (count == 1 || buffer->scope == Scope::Local) return "true";
  const int64_t bytes = count * buffer->dtype.bytes();
  const auto known = alignments_.find(buffer);
  // Known to be misaligned, as a stencil's neighbours are. With no branch, NVRTC shares the loads.
  arith::Linear start = arith::linear(element->args[0]);
  const int64_t offset = std::exchange(start.constant, 0);
  if (offset % count != 0 && facts.divisor(arith::to_expr(start)) % count == 0) return "false";
  if (facts.divisor(element->args[0]) % count != 0 ||
      (known != alignments_.end() && known->second % bytes != 0)) {
    return fmt::format("tn_is_aligned<{}>({})", bytes, address);
  }
  if (known != alignments_.end()) return "true";
  const std::string& name = source_.names.of(buffer);
  if (std::ranges::count(assumed_aligned_, name) == 0) assumed_aligned_.push_back(name);
  return "kAligned";
}

}  // namespace tenter::codegen::cuda
