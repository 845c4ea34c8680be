// A Reduce node's parts, by name. They all travel in its arguments, so generic walks see them.
#pragma once

#include "ir/node.h"

namespace tenter::ir {

/// An associative, commutative function of two tuples, with its identity.
struct Combiner {
  std::vector<Var> left, right;  ///< the parameters of `result`
  Tuple result;                  ///< reads no tensor, and no variable but the parameters and sizes
  Tuple identity;

  /// `result`, with the parameters replaced.
  Tuple operator()(const Tuple& a, const Tuple& b) const;
};

/// An axis over [begin, begin + extent), which is empty if the extent is not positive.
/// These bounds, not the axis's declaration, are the truth: rewrites change only these.
/// They may use outer variables, data, and earlier axes of the same reduction.
struct Domain {
  Axis axis;
  Expr begin, extent;
};

/// `init` combined, once, with `sources` at every point of `domain` at which `where` holds.
/// `where` guards the reads in `sources`. The axes are bound in neither `init` nor `combiner`.
struct Reduction {
  Combiner combiner;
  std::vector<Domain> domain;
  Tuple sources;
  Expr where;
  Tuple init;  ///< empty for none
};

/// The Reduce nodes of a reduction, one for each component.
Tuple make_reduce(const Reduction& reduction);
/// The parts of a Reduce node.
Reduction reduction_of(const Expr& reduce);
/// Which component of its reduction a Reduce node is.
size_t component_of(const Expr& reduce);
/// The value of a reduction over no axes.
Tuple value_without_axes(const Reduction& reduction);

/// The combiner of `sum`, `prod`, `max`, `min`, `all` or `any`, by its Op.
Combiner builtin_combiner(Op op, DType dtype);
/// The Op, if `combiner` is one of those.
std::optional<Op> builtin_op(const Combiner& combiner);

/// A combiner with parameters of these types, and nothing else yet. The parameters are the same
/// variables every time, so that equal reductions are one node.
Combiner blank_combiner(const std::vector<DType>& dtypes);

/// The variables that a combiner uses besides its parameters, in order of first use.
std::vector<Var> outside_variables(const Combiner& combiner);

/// `reduction` with `values` in place of its free variables, and `axes` in place of its axes.
Reduction rebind(Reduction reduction, const ExprMap<Expr>& values, const std::vector<Axis>& axes);

/// Whether `a` rather than `b` is the Max or Min. The earlier stays unless it is beaten, and a NaN
/// beats any number. Lowering drops an `is_earlier` of the form `i <= j` where it knows the order.
inline Expr wins_over(Op op, const Expr& a, const Expr& b, const Expr& is_earlier) {
  const auto holds_off = [&](const Expr& x, const Expr& y) {
    return (op == Op::Max ? x >= y : x <= y) || isnan(x);
  };
  return select(is_earlier, holds_off(a, b), !holds_off(b, a));
}

}  // namespace tenter::ir
