// Gradients through prefixes, in linear time: each term is met once, not once for each element.
#include <algorithm>

#include "autodiff/pullback.h"
#include "ir/lift.h"
#include "ir/walk.h"

namespace tenter::autodiff {
namespace {

using ir::Op;

// Up to this length, a plain gradient is about as fast.
constexpr int64_t kShortPrefix = 64;

/// `tensor` at the operation's axes, but at `index` along one dimension.
Expr at_index(const Tensor& tensor, const ir::Operation& operation, size_t dimension,
              const Expr& index) {
  Tuple at(operation.axes.begin(), operation.axes.end());
  at[dimension] = index;
  return tensor(at);
}

/// Whether the plain gradient of a sum is a prefix itself, since it is that of a tensor's elements.
bool has_plain_gradient(const ir::Reduction& sum) {
  const Expr& source = sum.sources[0];
  const auto is_plain = [](const Expr& index) { return index->args.empty(); };
  return source->op == Op::Read && std::ranges::all_of(source->args, is_plain) &&
         sum.domain.size() == 1 && sum.domain[0].begin.as_int() == 0 && ir::is_true(sum.where);
}

/// `factor * before + offset` at each step. It keeps no law, but a fold in order needs none.
ir::Combiner linear_recurrence(DType dtype) {
  ir::Combiner combiner = ir::blank_combiner({dtype, dtype});
  combiner.result = {combiner.right[0], combiner.right[0] * combiner.left[1] + combiner.right[1]};
  combiner.identity.assign(2, ir::constant(dtype, 0));
  return combiner;
}

}  // namespace

std::optional<analysis::Prefix> long_prefix(const ir::Operation& operation) {
  if (operation.values.size() != 1 || !ir::is_one_reduction(operation.values)) return {};
  const ir::Reduction reduction = ir::reduction_of(operation.values[0]);
  if (reduction.sources.size() != 1) return {};
  auto prefix = analysis::find_prefix({operation.axes, operation.shape, ir::Reduce{reduction}});
  if (!prefix || operation.shape[prefix->dimension].as_int().value_or(INT64_MAX) <= kShortPrefix)
    return {};
  const std::optional<Op> op = ir::builtin_op(reduction.combiner);
  if (op == Op::Add) return has_plain_gradient(reduction) ? std::nullopt : prefix;
  if (op == Op::Max || op == Op::Min) return reduction.domain.size() == 1 ? prefix : std::nullopt;
  const ir::Laws laws = ir::try_laws(reduction);
  const bool is_fold = prefix->keeps_order && !prefix->is_reversed;
  const bool is_simple = prefix->is_simple() && reduction.init.empty();
  return is_simple && (is_fold || laws.is_trusted) ? prefix : std::nullopt;
}

bool Pullback::through_prefix(const Seed& seed) {
  if (operation_.values.empty() || !seed.node.same_as(operation_.values[0])) return false;
  const std::optional<analysis::Prefix> prefix = long_prefix(operation_);
  if (!prefix) return false;
  const std::optional<Op> op = ir::builtin_op(prefix->step.combiner);
  if (op == Op::Add) {
    through_running_sum(seed, *prefix);
  } else if (op == Op::Max || op == Op::Min) {
    through_running_extreme(seed);
  } else {
    through_recurrence(seed, *prefix);
  }
  return true;
}

/// A term gets the sum of the gradients of all the elements that have it.
void Pullback::through_running_sum(const Seed& seed, const analysis::Prefix& prefix) {
  const size_t d = prefix.dimension;
  const Axis& index = operation_.axes[d];
  const Expr begin = prefix.is_reversed ? ir::constant(i64, 0) : Expr(index);
  const Expr extent = prefix.is_reversed ? index + 1 : operation_.shape[d] - index;
  const Axis later = ir::make_axis(index.name() + ".later", begin, extent);
  const auto running = [&](const std::string& suffix, const Expr& value) {
    const ir::ExprMap<Expr> moved{{index, later}};
    const Tuple sum = ir::make_reduce({ir::builtin_combiner(Op::Add, value.dtype()),
                                       {{later, begin, extent}},
                                       {ir::substitute(value, moved)},
                                       ir::substitute(conjunction(seed.guards), moved)});
    return at_axes(define_like(operation_, operation_.name + suffix, sum)[0], operation_);
  };
  Seed step{ir::make_reduce(prefix.step)[0], running(".steps.grad", seed.value), {}};
  if (prefix.step.domain.empty()) step.node = ir::value_without_axes(prefix.step)[0];
  if (!seed.guards.empty()) step.guards = {running(".steps.uses", ir::constant(i64, 1)) != 0};
  std::vector<Seed> seeds{step};
  if (prefix.head) {
    seeds.push_back({ir::make_reduce(*prefix.head)[0], step.value, step.guards});
    seeds.back().guards.push_back(index == (prefix.is_reversed ? operation_.shape[d] - 1 : 0));
  }
  for (const Expr& init : ir::reduction_of(seed.node).init)
    seeds.push_back({init, seed.value, seed.guards});
  walk(seeds, points_of(operation_).domain);
}

/// Each element passes its gradient to the one term that won, whose place is a prefix too.
void Pullback::through_running_extreme(const Seed& seed) {
  const ir::Reduction whole = with_new_axes(ir::reduction_of(seed.node));
  const Axis& axis = whole.domain[0].axis;
  // Positions count from one place for every element, which lies before any axis's begin.
  const Expr origin = ir::constant(i64, -(int64_t{1} << 50));
  const Tuple place = winner_of(whole, {axis - origin}, false);
  const Expr winner =
      at_axes(define_like(operation_, operation_.name + ".winner", place)[0], operation_);
  std::vector<Seed> seeds{
      {ir::substitute(whole.sources[0], {{axis, winner + origin}}), seed.value, seed.guards}};
  seeds[0].guards.push_back(winner >= 0 && winner < INT64_MAX);
  for (const Expr& init : whole.init) {
    seeds.push_back({init, seed.value, seed.guards});
    seeds.back().guards.push_back(winner == -1);
  }
  walk(seeds, points_of(operation_).domain);
}

/// An element's total has its own gradient, and the next one's times the slope between the two.
void Pullback::through_recurrence(const Seed& seed, const analysis::Prefix& prefix) {
  const size_t d = prefix.dimension;
  const Axis& index = operation_.axes[d];
  const Expr last = operation_.shape[d] - 1, zero = ir::constant(seed.node.dtype(), 0);
  const auto define = [&](const std::string& suffix, const Expr& value) {
    return define_like(operation_, operation_.name + suffix, {value})[0];
  };
  const auto at = [&](const Tensor& t, const Expr& i) { return at_index(t, operation_, d, i); };
  const int64_t ahead = prefix.is_reversed ? -1 : 1;
  const Expr first = prefix.is_reversed ? last : ir::constant(i64, 0);

  const ir::Reduction& step = prefix.step;
  const Tensor before = define(
      ".before", select(index == first, step.combiner.identity[0], at(original_, index - ahead)));
  const Expr total = at_axes(before, operation_);
  const Expr after = select(step.where, step.combiner({total}, step.sources)[0], total);
  const Tensor one = define(".one", ir::constant(zero.dtype(), 1));
  const Tensor slope = gradient(define(".after", after), {before}, one)[0];

  // `turn` counts the elements from the far end.
  const Expr start = ir::constant(i64, 0);
  const Axis turn = ir::make_axis(index.name() + ".turn", start, index + 1);
  const auto element = [&](const Expr& count) { return prefix.is_reversed ? count : last - count; };
  const Tuple terms{
      select(turn >= 1, at(slope, element(turn - 1)), zero),
      ir::substitute(select(conjunction(seed.guards), seed.value, zero), {{index, element(turn)}})};
  const Tensor totals = define(".totals.grad", ir::make_reduce({linear_recurrence(zero.dtype()),
                                                                {{turn, start, index + 1}},
                                                                terms,
                                                                ir::constant(boolean, 1)})[1]);
  walk({{after, at(totals, element(index)), {}}}, points_of(operation_).domain);
}

}  // namespace tenter::autodiff
