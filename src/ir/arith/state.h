// What stands behind Facts. For this folder alone.
//
// Here a Linear is a sum over the true integers, of atoms whose values are i64. `exact` makes one
// from an expression, and `to_expr` of one has its value only if it `fits`.
#pragma once

#include "ir/arith/facts.h"
#include "ir/arith/linear.h"

namespace tenter::arith {

/// Holds any product of two i64.
using Wide = __int128_t;
/// Stands for no bound.
constexpr Wide kInfinity = Wide{1} << 110;

/// `a / b` rounded down, for a positive `b`.
inline Wide floor_div(Wide a, Wide b) { return a / b - (a % b < 0 ? 1 : 0); }

/// Inclusive constant bounds.
struct Limits {
  Wide low, high;
  bool operator==(const Limits&) const = default;
};

/// Two intervals around an integer. `sure` always holds. `usual` holds if sizes are moderate, and
/// only decides what may wrap: index arithmetic is assumed not to, while hashes and data may.
struct Span {
  Limits sure, usual;
  /// Whether it is taken to fit in an i64.
  bool fits() const;
};

/// A variable's range. `first` and `last` are inclusive, and missing where they are not known.
struct Loop {
  Expr variable;
  std::optional<Linear> first, last;
  Span span;
};

/// A condition with a known value.
struct Truth {
  Expr condition;
  bool value;
};

/// What is known. Copies share each item.
struct Knowledge {
  std::vector<std::shared_ptr<const Loop>> loops;           ///< outermost first
  std::vector<std::shared_ptr<const Linear>> inequalities;  ///< each is at least 0
  std::vector<Truth> truths;
  bool impossible = false;  ///< the facts contradict each other, so nothing runs here
  std::shared_ptr<ir::ExprMap<Linear>> forms = std::make_shared<ir::ExprMap<Linear>>();
};

/// What is known, with the answers that have been worked out from it.
struct Facts::State : Knowledge {
  explicit State(Knowledge known) : Knowledge(std::move(known)) {}

  /// The range of `variable`, or null.
  const Loop* loop_of(const Expr& variable) const;
  /// The position in `loops`, from 1, of the innermost variable in `atom`; 0 for none.
  size_t level(const Expr& atom) const;

  /// Interval arithmetic on an i64 expression, or on a form.
  Span span(const Expr& index) const;
  Span span(const Linear& form) const;
  /// Whether `to_expr(form)` has the value of the form.
  bool fits(const Linear& form) const { return span(form).fits(); }
  /// The form of an integer expression, as an i64: one opaque atom if it may wrap.
  Linear exact(const Expr& index) const;
  /// Whether `atom` is a product that may wrap.
  bool product_wraps(const Expr& atom) const;
  /// `a * b`, if none of its atoms may wrap.
  std::optional<Linear> exact_product(const Linear& a, const Linear& b) const;
  /// For a cast of a narrower integer's operation to i64: the same operation in i64, if equal.
  std::optional<Expr> widened(const Expr& atom) const;
  /// `b - a` for a comparison of integers `a` and `b`.
  std::optional<Linear> difference(const Expr& comparison) const;
  /// A number that always divides the sum of the terms; 0 if there are none.
  int64_t stride(const Linear& form, int depth = 0) const;

  /// The best lower bound that a bounded search finds. It stops once it has reached `goal`.
  Wide least(const Linear& form, Wide goal = kInfinity) const;
  /// Whether `form >= goal` is proved.
  bool at_least(const Linear& form, Wide goal) const { return least(form, goal) >= goal; }
  /// Whether `condition`, as it is written, is proved to have this value.
  bool decides(const Expr& condition, bool value) const;

  mutable ir::ExprMap<Span> spans;
  mutable ir::ExprMap<size_t> levels;
  mutable ir::ExprMap<bool> decided[2];
  mutable ir::ExprMap<Expr> simplified;
  mutable int span_depth = 0;
};
using State = Facts::State;

/// The limits of `real` truncated to an integer, if it is computed from indices and is not huge.
std::optional<Limits> truncated_limits(const State& state, const Expr& real);
/// An integer or boolean expression as an i64.
Expr as_index(const Expr& value);
/// The form that is at least 0 just where a `<` or `<=` with this `difference` has this value.
Linear slack_of(ir::Op op, const Linear& difference, bool value);
/// `facts` and that `condition`, as it is written, has this value.
Facts learn(const Facts& facts, const Expr& condition, bool value);
/// Adds `form >= 0`, and what follows from it at once.
void learn_inequality(State& state, const Linear& form);
/// `facts` with `variable` bound anew, to any value at all.
Facts with_unknown(const Facts& facts, const Var& variable);
/// Whether anything is known about `variable`.
bool mentions(const Facts& facts, const Expr& variable);

/// `x / d` and `x % d`.
struct Division {
  Linear quotient, remainder;
};
/// The simplest forms of both, if `d` is positive.
std::optional<Division> divide(const State& state, const Linear& x, const Linear& d);
/// `form` with each `x / d * d + x % d` turned back into `x`.
Linear recombine(const State& state, Linear form);

}  // namespace tenter::arith
