// Sizes and costs as plain numbers.
#include "analysis/estimate.h"

#include <algorithm>
#include <utility>

#include "ir/limits.h"
#include "ir/walk.h"

namespace tenter::analysis {
namespace {

thread_local const AssumedSizes* innermost_assumption = nullptr;

}  // namespace

AssumedSizes::AssumedSizes(ir::ExprMap<int64_t> values)
    : values_(std::move(values)), outer_(std::exchange(innermost_assumption, this)) {}

AssumedSizes::~AssumedSizes() { innermost_assumption = outer_; }

std::optional<int64_t> typical_value(const Expr& size) {
  for (const AssumedSizes* sizes = innermost_assumption; sizes != nullptr; sizes = sizes->outer_) {
    if (const auto found = sizes->values_.find(size); found != sizes->values_.end())
      return found->second;
  }
  return size->variable().typical;
}

int64_t estimate(const Expr& extent) {
  constexpr int64_t kTypicalSize = 1024, kTypicalBoundFromData = 32;
  if (const auto known = extent.as_int()) return *known;
  ir::ExprMap<Expr> typical;
  for (const Var& size : ir::free_variables({extent}))
    typical.emplace(size, ir::constant(i64, typical_value(size).value_or(kTypicalSize)));
  const int64_t guess = ir::substitute(extent, typical).as_int().value_or(kTypicalBoundFromData);
  return std::clamp<int64_t>(guess, 1, ir::kMaxExtent);
}

double estimate(const Shape& shape) {
  double count = 1;
  for (const Expr& extent : shape) count *= static_cast<double>(estimate(extent));
  return count;
}

int64_t points(const std::vector<Axis>& axes) {
  Shape extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent());
  return static_cast<int64_t>(std::clamp<double>(estimate(extents), 1, ir::kMaxElements));
}

double iterations(const ir::Definition& definition) {
  Shape extents = definition.is<ir::Scatter>() ? Shape() : definition.shape;
  if (definition.reduction()) {
    for (const ir::Domain& domain : definition.reduction()->domain)
      extents.push_back(domain.extent);
  }
  return std::max(estimate(extents), 0.0);
}

double operations_of(const Expr& e) {
  using ir::Op;
  constexpr double kIndexTest = 0.125;  // resolving tails removes most tests on indices
  const bool is_index = e.dtype() == i64 && !e->reads_memory();
  switch (e->op) {
    case Op::Constant:
    case Op::Variable:
    case Op::Read: return 0;
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Neg: return is_index ? 0 : 1;
    case Op::Fma: return 2;
    case Op::Div:
    case Op::Mod: return is_index && e->args[1].as_int() ? 1 : 6;
    case Op::Sqrt: return 6;
    case Op::Exp:
    case Op::Log:
    case Op::Tanh:
    case Op::Erf:
    case Op::Sin:
    case Op::Cos:
    case Op::Expm1:
    case Op::Log1p:
    case Op::Sigmoid:
    case Op::Atan:
    case Op::Atan2:
    case Op::Sinh:
    case Op::Cosh: return 16;
    case Op::Erfc:
    case Op::Softplus:
    case Op::Tan:
    case Op::Asin:
    case Op::Acos:
    case Op::Pow: return 32;  // each is two of those above
    default: return e->reads_memory() || e.dtype() != boolean ? 1 : kIndexTest;
  }
}

double cost_of(const Tuple& exprs) {
  double cost = 0;
  for (const Expr& e : ir::post_order(exprs)) cost += operations_of(e);
  return cost;
}

}  // namespace tenter::analysis
