// Reverse mode over one expression. Each node is met once, with the sum of what its users pass it.
#include <algorithm>
#include <numbers>

#include "autodiff/pullback.h"
#include "ir/operation.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::autodiff {
namespace {

using ir::Op;

void add_seed(std::vector<Seed>& seeds, const Seed& seed) {
  for (Seed& other : seeds) {
    if (!std::ranges::equal(other.guards, seed.guards, ir::ByIdentity{})) continue;
    other.value += seed.value;
    return;
  }
  seeds.push_back(seed);
}

/// One seed for a node that is reached under several guards. It stays guarded, by any of them: a
/// gradient of 0 would not do, since `0 * inf` is not 0.
Seed merged(const std::vector<Seed>& seeds) {
  if (seeds.size() == 1) return seeds[0];
  Guards common = seeds[0].guards;
  for (const Seed& seed : seeds) {
    const auto differs = std::mismatch(common.begin(), common.end(), seed.guards.begin(),
                                       seed.guards.end(), ir::ByIdentity{});
    common.erase(differs.first, common.end());
  }
  std::optional<Expr> total;
  Expr any = ir::constant(boolean, 0);
  for (const Seed& seed : seeds) {
    const Expr own =
        conjunction(Guards(seed.guards.begin() + std::ssize(common), seed.guards.end()));
    const Expr part = select(own, seed.value, 0);
    total = total ? *total + part : part;
    any = own.same_as(!any) || any.same_as(!own) ? ir::constant(boolean, 1) : any || own;
  }
  if (!ir::is_true(any)) common.push_back(any);
  return {seeds[0].node, *total, common};
}

/// Whether the derivative of `e` may be infinite where its reads are finite.
bool may_be_singular(const Expr& e) {
  const auto contains = [&](Op op) { return e->contains(op); };
  return e->op != Op::Read && (contains(Op::Div) || std::ranges::any_of(kUnbounded, contains));
}

/// Whether evaluating `e` takes more than a few operations on data.
bool is_costly(const Expr& e) {
  int budget = 10;
  ir::visit({e}, [&](const Expr& node) {
    return node->reads_memory() && --budget > 0 && node->op != Op::Read;
  });
  return budget <= 0;
}

/// `g` times the derivative of `y`, which is `op` of `args`, for the functions whose gradients are
/// computed in f32 at least. No form cancels in the tails, as `y * (1 - y)` would.
Expr through_function(Op op, const Tuple& args, const Expr& y, size_t operand, const Expr& g) {
  const Expr &a = args[0], &b = args.back();
  switch (op) {
    case Op::Expm1: return g * exp(a);
    case Op::Log1p: return g / (1 + a);
    case Op::Erfc: return g * (exp(-(a * a)) * (-2 * std::numbers::inv_sqrtpi));
    case Op::Sigmoid: return g * (y * sigmoid(-a));
    case Op::Softplus: return g * sigmoid(a);
    case Op::Tan: return g * (1 + y * y);
    case Op::Asin: return g / sqrt((1 - a) * (1 + a));
    case Op::Acos: return -g / sqrt((1 - a) * (1 + a));
    case Op::Atan: return g / (1 + a * a);
    case Op::Sinh: return g * cosh(a);
    case Op::Cosh: return g * sinh(a);
    case Op::Atan2: {
      const Expr scale = maximum(abs(a), abs(b));  // keeps the squares in range
      const Expr rise = a / scale, run = b / scale;
      const Expr slope = (operand == 0 ? run : -rise) / (rise * rise + run * run) / scale;
      return g * select(scale == 0 || isinf(scale), 0, slope);
    }
    default: internal_error("an operation on floats has no derivative");
  }
}

}  // namespace

Pullback::Pullback(const ir::Operation& operation, Tensor original,
                   const std::unordered_set<Tensor>& active, const GradientOptions& options)
    : operation_(operation), original_(std::move(original)), active_(active), options_(options) {}

std::vector<Contribution> Pullback::run(const std::vector<std::optional<Tensor>>& gradients,
                                        const Guards& reached) {
  if (operation_.scatter) {
    through_scatter(gradients.at(0).value());
    return std::move(contributions_);
  }
  std::vector<Seed> seeds;
  for (size_t c = 0; c < gradients.size(); ++c) {
    if (!gradients[c]) continue;
    seeds.push_back({operation_.values[c], at_axes(*gradients[c], operation_), reached});
  }
  walk(seeds, points_of(operation_).domain);
  share_work();
  return std::move(contributions_);
}

bool Pullback::is_active(const Expr& e) {
  if (!e.dtype().is_float() || !e->contains(Op::Read)) return false;
  if (e->op == Op::Read) return active_.contains(e->tensor());
  if (e->op == Op::Floor || e->op == Op::Ceil || e->op == Op::Round || e->op == Op::Bitcast)
    return false;
  if (const auto found = is_active_.find(e); found != is_active_.end()) return found->second;
  const bool active = std::ranges::any_of(e->args, [&](auto& arg) { return is_active(arg); });
  return is_active_.emplace(e, active).first->second;
}

void Pullback::walk(const std::vector<Seed>& seeds, const std::vector<ir::Domain>& domain) {
  ir::ExprMap<std::vector<Seed>> pending;
  Tuple roots;
  for (const Seed& seed : seeds) {
    if (!is_active(seed.node)) continue;
    add_seed(pending[seed.node], seed);
    roots.push_back(seed.node);
  }
  const std::vector<Expr> order = ir::post_order(roots);
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const auto arrived = pending.extract(*node);
    if (arrived.empty()) continue;
    if ((*node)->op == Op::Read) {
      // Kept apart, each guard still proves its own read in range.
      for (const auto& [read, value, guards] : arrived.mapped()) {
        contributions_.push_back({read->tensor(), read->args, value, {domain, guards}});
      }
    } else if ((*node)->op == Op::Reduce) {
      through_reduction(merged(arrived.mapped()), domain);
    } else {
      for (const Seed& seed : operand_seeds(merged(arrived.mapped()))) {
        add_seed(pending[seed.node], seed);
      }
    }
  }
}

std::vector<Seed> Pullback::operand_seeds(const Seed& seed) {
  const Expr& e = seed.node;
  std::vector<Seed> seeds;
  for (size_t i = 0; i < e->args.size(); ++i) {
    const Expr& operand = e->args[i];
    if (!is_active(operand)) continue;
    Seed next{operand, seed.value, seed.guards};
    if (e->op == Op::Select) {
      next.guards.push_back(i == 1 ? e->args[0] : !e->args[0]);
    } else if (e->op == Op::Min || e->op == Op::Max) {
      next = through_extreme(seed, i);
    } else {
      next.value = partial(e, i, seed.value);
    }
    seeds.push_back(std::move(next));
  }
  return seeds;
}

/// What a `minimum` or a `maximum` passes to one operand.
Seed Pullback::through_extreme(const Seed& seed, size_t operand) const {
  const Expr &e = seed.node, &a = e->args[0], &b = e->args[1];
  Seed next{e->args[operand], seed.value, seed.guards};
  const Expr second = e->op == Op::Min ? b < a : a < b;
  Expr chosen = operand == 0 ? !second : second;
  if (options_.share_ties && !whole_ties_.contains(e)) {
    if (operand == 1) chosen = chosen || a == b;
    next.value = select(a == b, seed.value * 0.5, seed.value);
  }
  if (may_be_singular(next.node)) {
    next.guards.push_back(chosen);
  } else {
    next.value = select(chosen, next.value, 0);
  }
  return next;
}

/// `g` times the derivative of `e` with respect to one operand.
Expr Pullback::partial(const Expr& e, size_t operand, const Expr& g) const {
  const Expr &a = e->args[0], &b = e->args.back();
  const bool first = operand == 0;
  // Where `e` is a result, it is read rather than computed again.
  Expr y = e;
  for (size_t c = 0; c < operation_.values.size(); ++c) {
    if (operation_.values[c].same_as(e)) y = at_axes(ir::sibling(original_, c), operation_);
  }
  switch (e->op) {
    case Op::Cast: return cast(a.dtype(), g);
    case Op::Neg: return -g;
    case Op::Add: return g;
    case Op::Sub: return first ? g : -g;
    case Op::Mul: return g * (first ? b : a);
    case Op::Fma: return operand == 2 ? g : g * e->args[1 - operand];
    case Op::Div: return first ? g / b : -(g / b) * y;
    case Op::Mod: return first ? g : -g * round((a - y) / b);
    case Op::Abs: return g * (cast(a.dtype(), a > 0) - cast(a.dtype(), a < 0));
    case Op::Sqrt: return g / (y * 2);
    case Op::Exp: return g * y;
    case Op::Log: return g / a;
    case Op::Tanh: return g * (1 - y * y);
    case Op::Erf: return g * (exp(-(a * a)) * (2 * std::numbers::inv_sqrtpi));
    case Op::Sin: return g * cos(a);
    case Op::Cos: return g * -sin(a);
    case Op::Pow:
      if (!first) return g * select(a == 0, 0, y * log(a));
      return g * select(b == 0 && a == 0, 0, b * pow(a, b - 1));
    default: break;
  }
  if (e.dtype().bits() > 16) return through_function(e->op, e->args, y, operand, g);
  Tuple wide;
  for (const Expr& arg : e->args) wide.push_back(cast(f32, arg));
  return cast(e.dtype(),
              through_function(e->op, wide, ir::make(e->op, f32, wide), operand, cast(f32, g)));
}

/// Each contribution is evaluated on its own, so where a map has many costly ones, one loop nest
/// computes them all first.
void Pullback::share_work() {
  std::vector<std::pair<Contribution*, size_t>> costly;
  ir::ExprMap<size_t> positions;
  Tuple values;
  for (Contribution& contribution : contributions_) {
    if (contribution.points.domain.size() != operation_.axes.size()) continue;
    if (!is_costly(contribution.value)) continue;
    const Expr value = select(conjunction(contribution.points.guards), contribution.value, 0);
    const auto [at, is_new] = positions.emplace(value, values.size());
    if (is_new) values.push_back(value);
    costly.emplace_back(&contribution, at->second);
  }
  if (costly.size() < 3) return;
  const auto shared = define_like(operation_, operation_.name + ".partials", values);
  for (const auto& [contribution, position] : costly) {
    contribution->value = at_axes(shared[position], operation_);
  }
}

}  // namespace tenter::autodiff
