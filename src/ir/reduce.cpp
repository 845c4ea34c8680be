// The reductions of the language: each checks its parts and makes Reduce nodes.
#include "tenter/reduce.h"

#include <cmath>
#include <limits>

#include "ir/limits.h"
#include "ir/print.h"
#include "ir/reduction.h"
#include "ir/typing.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter {

using ir::Op;

namespace {

std::vector<ir::Domain> domain_of(const Axes& axes, std::string_view what) {
  std::vector<ir::Domain> domain;
  ir::ExprSet seen;
  for (const Axis& axis : axes.list) {
    if (!seen.insert(axis).second) {
      refuse<DefinitionError>("{} is given the axis {} twice. Make a second one with reduce_axis.",
                              what, axis);
    }
    const Expr extent = axis.extent();  // first, since it refuses what is no axis
    domain.push_back({axis, axis->variable().range.at(0), extent});
  }
  return domain;
}

// `values`, one for each parameter of the combiner and of that parameter's type.
Tuple components(Tuple values, const ir::Combiner& combiner, const std::string& what) {
  if (values.size() != combiner.left.size()) {
    refuse<DefinitionError>("{} has {} values. It needs one for each source, which makes {}.", what,
                            values.size(), combiner.left.size());
  }
  for (size_t at = 0; at < values.size(); ++at) {
    values[at] = ir::converted(values[at], combiner.left[at].dtype(), what);
  }
  return values;
}

Tuple reduce(const ir::Combiner& combiner, const Tuple& sources, const Axes& axes,
             const TupleReduceOptions& options, std::string_view what) {
  ir::Reduction reduction{
      combiner, domain_of(axes, what), components(sources, combiner, "the source"),
      ir::as_condition(options.where.value_or(true), fmt::format("the where of {}", what))};
  if (!options.init.empty()) {
    reduction.init = components(options.init, combiner, fmt::format("the init of {}", what));
  }
  return ir::make_reduce(reduction);
}

Expr builtin(Op op, const Expr& source, const Axes& axes, const ReduceOptions& options,
             std::string_view what) {
  const bool is_logic = op == Op::And || op == Op::Or;
  DType dtype = (is_logic ? ir::as_condition(source, what) : ir::as_number(source, what)).dtype();
  if (ir::is_literal(source) && options.init) dtype = ir::common_type(source, *options.init, what);
  const Tuple init = options.init ? Tuple{*options.init} : Tuple{};
  return reduce(ir::builtin_combiner(op, dtype), {source}, axes, {init, options.where}, what)[0];
}

// `min(i, k)` reads like the smaller of two values, but it would reduce over k.
Expr extreme(Op op, const Expr& source, const Axes& axes, const ReduceOptions& options,
             std::string_view what) {
  if (axes.list.size() == 1 && !options.init && !options.where && !ir::uses(source, axes.list[0])) {
    refuse<DefinitionError>(
        "{0}({1}, {2}) reduces over {2}, which its source does not use. To compare two values, "
        "write {0}imum({1}, {2}).",
        what, source, axes.list[0]);
  }
  return builtin(op, source, axes, options, what);
}

// Ties go to the smaller index, not to the left operand, so the order of combining is free.
Expr position_of_extreme(Op op, const Expr& source, const Axis& axis, std::string_view what) {
  if (axis.extent().as_int() == 0) {
    refuse<DefinitionError>("{} has no answer over {}, which is empty. Give it at least one point.",
                            what, axis);
  }
  const Expr value = source.dtype() == boolean ? cast(u8, source) : source;
  ir::Combiner combiner = ir::blank_combiner({value.dtype(), i64});
  const Expr a = combiner.left[0], b = combiner.right[0];
  const Expr i = combiner.left[1], j = combiner.right[1];
  const Expr wins = ir::wins_over(op, a, b, i <= j);
  combiner.result = {select(wins, a, b), select(wins, i, j)};
  // The identity can tie only with the worst value, and if that wins, then the first point has it.
  const int64_t first =
      axis->variable().range[0].as_int().value_or(std::numeric_limits<int64_t>::max());
  combiner.identity = {ir::builtin_combiner(op, value.dtype()).identity[0],
                       ir::constant(i64, first)};
  return reduce(combiner, {value, axis}, axis, {}, what)[1];
}

void check_self_contained(const Tuple& values) {
  for (const Expr& value : values) {
    if (value->is_pure()) continue;
    refuse<DefinitionError>(
        "a Reducer may neither read a tensor nor reduce, as it does in {}. Pass such a value as "
        "one more source.",
        value);
  }
}

}  // namespace

Axis reduce_axis(const Expr& extent, std::string name) {
  if (extent.as_int().value_or(0) < 0) {
    refuse<DefinitionError>("the axis {} has the extent {}. An extent must not be negative.", name,
                            extent);
  }
  return reduce_axis(0, extent, std::move(name));
}

Axis reduce_axis(const Expr& begin, const Expr& end, std::string name) {
  const std::string what = fmt::format("a bound of the axis {}", name);
  const Expr first = ir::as_index(begin, what), last = ir::as_index(end, what);
  const Expr extent = ir::is_true(last < first) ? ir::constant(i64, 0) : last - first;
  if (const auto points = extent.as_int(); points && (*points < 0 || *points > ir::kMaxExtent)) {
    refuse<DefinitionError>("the axis {} runs from {} to {}, past the limit of {} points.", name,
                            first, last, ir::kMaxExtent);
  }
  return ir::make_axis(std::move(name), first, extent);
}

Expr sum(const Expr& source, const Axes& axes, const ReduceOptions& options) {
  return builtin(Op::Add, source, axes, options, "sum");
}
Expr prod(const Expr& source, const Axes& axes, const ReduceOptions& options) {
  return builtin(Op::Mul, source, axes, options, "prod");
}
Expr max(const Expr& source, const Axes& axes, const ReduceOptions& options) {
  return extreme(Op::Max, source, axes, options, "max");
}
Expr min(const Expr& source, const Axes& axes, const ReduceOptions& options) {
  return extreme(Op::Min, source, axes, options, "min");
}
Expr all(const Expr& source, const Axes& axes, const ReduceOptions& options) {
  return builtin(Op::And, source, axes, options, "all");
}
Expr any(const Expr& source, const Axes& axes, const ReduceOptions& options) {
  return builtin(Op::Or, source, axes, options, "any");
}
Expr argmax(const Expr& source, const Axis& axis) {
  return position_of_extreme(Op::Max, source, axis, "argmax");
}
Expr argmin(const Expr& source, const Axis& axis) {
  return position_of_extreme(Op::Min, source, axis, "argmin");
}

Reducer::Reducer(Tuple identity, Combine combine)
    : identity_(std::move(identity)), combine_(std::move(combine)) {
  if (identity_.empty() || !combine_) {
    refuse<DefinitionError>("a Reducer needs an identity of at least one value, and a function.");
  }
  check_self_contained(identity_);
}

Tuple Reducer::operator()(const Tuple& sources, const Axes& axes,
                          const TupleReduceOptions& options) const {
  std::vector<DType> dtypes;
  for (const Expr& source : sources) dtypes.push_back(source.dtype());
  ir::Combiner combiner = ir::blank_combiner(dtypes);

  // An infinity stands for the end of an integer type's range.
  Tuple identity = identity_;
  for (size_t at = 0; at < identity.size() && at < dtypes.size(); ++at) {
    if (ir::is_literal(identity[at]) && std::isinf(identity[at]->constant().real)) {
      identity[at] = cast(dtypes[at], identity[at]);
    }
  }
  combiner.identity = components(identity, combiner, "the identity of a Reducer");
  const Tuple result = combine_(Tuple(combiner.left.begin(), combiner.left.end()),
                                Tuple(combiner.right.begin(), combiner.right.end()));
  combiner.result = components(result, combiner, "the result of a Reducer's function");
  check_self_contained(combiner.result);
  return reduce(combiner, sources, axes, options, "a Reducer");
}

}  // namespace tenter
