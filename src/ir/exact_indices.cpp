// Rounding makes such an index hard to reason about, so it is tried at every position instead.
#include "ir/exact_indices.h"

#include <algorithm>

#include "ir/fold.h"
#include "ir/walk.h"

namespace tenter::ir {
namespace {

// These bound the time of trying.
constexpr int64_t kMostPositions = 1 << 14, kLongestPeriod = 16;
constexpr size_t kLongestChain = 16;

// Operations that each take the value of the one before, and perhaps a constant.
struct Chain {
  Expr start;
  Tuple links;  // innermost first
};

std::optional<Chain> chain_of(Expr e) {
  const auto varies = [](const Expr& arg) { return arg->op != Op::Constant; };
  Tuple links;
  for (; e->op != Op::Variable; e = *std::ranges::find_if(links.front()->args, varies)) {
    if (links.size() == kLongestChain || e->args.size() > 2 || e->op == Op::Bitcast ||
        std::ranges::count_if(e->args, varies) != 1) {
      return std::nullopt;
    }
    links.insert(links.begin(), e);
  }
  return Chain{e, links};
}

std::optional<Constant> value_at(const Chain& chain, int64_t position) {
  std::optional<Constant> value = Constant{position};
  for (const Expr& link : chain.links) {
    const auto operand = [&](const Expr& arg) {
      return arg->op == Op::Constant ? arg->constant() : *value;
    };
    const DType from = link->args[0].dtype();
    value = link->op == Op::Cast
                ? fold_cast(*value, from, link.dtype())
                : fold(link->op, from, operand(link->args[0]), operand(link->args.back()));
    if (!value) break;
  }
  return value;
}

// `(a * axis + b) / period`, if some such quotient has these values.
std::optional<Expr> as_quotient(const std::vector<int64_t>& values, const Expr& axis) {
  const auto count = std::ssize(values);
  for (int64_t period = 1; period <= kLongestPeriod && 2 * period <= count; ++period) {
    const int64_t a = values[period] - values[0];
    // The least b that each position needs. They must all be within one step of the quotient.
    int64_t least = INT64_MAX, b = INT64_MIN;
    for (int64_t x = 0; x < count; ++x) {
      least = std::min(least, period * values[x] - a * x);
      b = std::max(b, period * values[x] - a * x);
    }
    if (b - least < period) return (axis * a + b) / period;
  }
  return std::nullopt;
}

Expr exact_index(const Expr& index, const Definition& definition) {
  const std::optional<Chain> chain = chain_of(index);
  if (!chain) return index;
  const auto is_start = [&](const Axis& axis) { return axis.same_as(chain->start); };
  const auto axis = std::ranges::find_if(definition.axes, is_start);
  if (axis == definition.axes.end()) return index;
  const int64_t extent = definition.shape[axis - definition.axes.begin()].as_int().value_or(0);
  if (extent < 1 || extent > kMostPositions) return index;

  std::vector<int64_t> values;
  for (int64_t position = 0; position < extent; ++position) {
    const std::optional<Constant> value = value_at(*chain, position);
    if (!value || value->bits != static_cast<int32_t>(value->bits)) return index;
    values.push_back(value->bits);
  }
  // With no pattern, it still fits in lanes as narrow as a float's.
  return cast(index.dtype(), as_quotient(values, *axis).value_or(cast(i32, index->args[0])));
}

}  // namespace

Definition with_exact_indices(const Definition& definition) {
  return definition.map([&](const Tuple& exprs) {
    if (std::ranges::none_of(exprs, [](const Expr& e) { return e->contains(Op::Cast); }))
      return exprs;
    return rewrite(exprs, [&](const Expr& e) {
      const bool is_from_float = e->op == Op::Cast && e->args[0].dtype().is_float();
      const bool is_index = (e.dtype() == i64 || e.dtype() == i32) && e->is_pure();
      return is_from_float && is_index ? exact_index(e, definition) : e;
    });
  });
}

}  // namespace tenter::ir
