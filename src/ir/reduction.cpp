// A reduction's parts: packing them into a node's arguments, combiners, and the variables it binds.
#include "ir/reduction.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

#include "ir/typing.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

Expr identity_of(Op op, DType dtype) {
  switch (op) {
    case Op::Add:
    case Op::Or: return constant(dtype, 0);
    case Op::Mul:
    case Op::And: return constant(dtype, 1);
    // For an integer type, an infinity saturates to the end of its range.
    case Op::Max: return real_constant(dtype, -HUGE_VAL);
    case Op::Min: return real_constant(dtype, HUGE_VAL);
    default: internal_error("no built-in reduction has this operation");
  }
}

Var parameter(char side, size_t position, DType dtype) {
  static std::mutex mutex;
  static std::map<std::tuple<char, size_t, std::string_view>, Var> known;
  const std::lock_guard lock(mutex);
  const std::tuple key(side, position, dtype.name());
  if (!known.contains(key))
    known.emplace(key, make_variable(side + std::to_string(position), dtype));
  return known.at(key);
}

}  // namespace

Tuple Combiner::operator()(const Tuple& a, const Tuple& b) const {
  ExprMap<Expr> values;
  for (size_t at = 0; at < left.size(); ++at) {
    values.emplace(left[at], a[at]);
    values.emplace(right[at], b[at]);
  }
  return substitute(result, values);
}

Tuple make_reduce(const Reduction& reduction) {
  const auto& [combiner, domain, sources, where, init] = reduction;
  Tuple args;
  const auto append_values = [&](const auto& values) {
    for (size_t at = 0; at < values.size(); ++at) {
      const Expr& value = values[at];
      args.push_back(is_literal(value) ? literal_as(value, combiner.left[at].dtype()) : value);
    }
  };
  append_values(sources);
  args.push_back(where);
  for (const auto& [axis, begin, extent] : domain) args.insert(args.end(), {axis, begin, extent});
  append_values(init);
  append_values(combiner.left);
  append_values(combiner.right);
  append_values(combiner.result);
  append_values(combiner.identity);

  ReduceLayout layout{static_cast<uint32_t>(domain.size()), static_cast<uint32_t>(sources.size()),
                      0, !init.empty()};
  Tuple components;
  for (; layout.component < layout.width; ++layout.component) {
    components.push_back(make(Op::Reduce, args[layout.component].dtype(), args, layout));
  }
  return components;
}

Reduction reduction_of(const Expr& reduce) {
  const auto& layout = std::get<ReduceLayout>(reduce->payload);
  auto next = reduce->args.begin();
  const auto take_values = [&](auto& values) {
    for (uint32_t at = 0; at < layout.width; ++at) values.emplace_back(*next++);
  };
  Reduction reduction{.where = reduce->args[layout.width]};
  take_values(reduction.sources);
  ++next;
  for (uint32_t at = 0; at < layout.axes; ++at, next += 3) {
    reduction.domain.push_back({Axis(next[0]), next[1], next[2]});
  }
  if (layout.has_init) take_values(reduction.init);
  take_values(reduction.combiner.left);
  take_values(reduction.combiner.right);
  take_values(reduction.combiner.result);
  take_values(reduction.combiner.identity);
  return reduction;
}

size_t component_of(const Expr& reduce) {
  return std::get<ReduceLayout>(reduce->payload).component;
}

Tuple value_without_axes(const Reduction& reduction) {
  const bool has_init = !reduction.init.empty();
  Tuple values =
      has_init ? reduction.combiner(reduction.init, reduction.sources) : reduction.sources;
  const Tuple& otherwise = has_init ? reduction.init : reduction.combiner.identity;
  for (size_t c = 0; c < values.size(); ++c) {
    values[c] = select(reduction.where, values[c], otherwise[c]);
  }
  return values;
}

Combiner builtin_combiner(Op op, DType dtype) {
  Combiner combiner = blank_combiner({dtype});
  combiner.result = {make(op, dtype, {combiner.left[0], combiner.right[0]})};
  combiner.identity = {identity_of(op, dtype)};
  return combiner;
}

std::optional<Op> builtin_op(const Combiner& combiner) {
  if (combiner.result.size() != 1) return {};
  const Expr& result = combiner.result[0];
  const Op op = result->op;
  const bool is_logic = result.dtype() == boolean && (op == Op::And || op == Op::Or);
  if (!is_logic && op != Op::Add && op != Op::Mul && op != Op::Max && op != Op::Min) return {};
  const Tuple parameters{combiner.left[0], combiner.right[0]};
  if (!std::ranges::is_permutation(result->args, parameters, ByIdentity())) return {};
  if (!combiner.identity[0].same_as(identity_of(op, result.dtype()))) return {};
  return op;
}

Combiner blank_combiner(const std::vector<DType>& dtypes) {
  Combiner combiner;
  for (size_t at = 0; at < dtypes.size(); ++at) {
    combiner.left.push_back(parameter('x', at, dtypes[at]));
    combiner.right.push_back(parameter('y', at, dtypes[at]));
  }
  return combiner;
}

std::vector<Var> outside_variables(const Combiner& combiner) {
  ExprSet parameters(combiner.left.begin(), combiner.left.end());
  parameters.insert(combiner.right.begin(), combiner.right.end());
  Tuple parts = combiner.result;
  parts.insert(parts.end(), combiner.identity.begin(), combiner.identity.end());
  std::vector<Var> variables = free_variables(parts);
  std::erase_if(variables, [&](const Var& variable) { return parameters.contains(variable); });
  return variables;
}

Reduction rebind(Reduction reduction, const ExprMap<Expr>& values, const std::vector<Axis>& axes) {
  ExprMap<Expr> inside = values;
  for (size_t at = 0; at < axes.size(); ++at) {
    Domain& domain = reduction.domain[at];
    const Tuple bounds = substitute(Tuple{domain.begin, domain.extent}, inside);
    if (domain.axis.same_as(axes[at])) {
      inside.erase(domain.axis);
    } else {
      inside.insert_or_assign(domain.axis, axes[at]);
    }
    domain = {axes[at], bounds[0], bounds[1]};
  }
  reduction.sources = substitute(reduction.sources, inside);
  reduction.where = substitute(reduction.where, inside);
  reduction.init = substitute(reduction.init, values);

  Combiner& combiner = reduction.combiner;
  ExprMap<Expr> outside;
  for (const Var& variable : outside_variables(combiner)) {
    if (const auto found = values.find(variable); found != values.end()) outside.insert(*found);
  }
  combiner.result = substitute(combiner.result, outside);
  combiner.identity = substitute(combiner.identity, outside);
  return reduction;
}

}  // namespace tenter::ir
