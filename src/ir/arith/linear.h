// The normal form of index expressions: a constant plus multiples of atoms.
#pragma once

#include "ir/node.h"

namespace tenter::arith {

/// `coefficient * atom`. An atom is a variable, a floor division or remainder, a min or max, a
/// product of atoms, or anything else, taken as opaque.
struct Term {
  Expr atom;
  int64_t coefficient;
};

/// `constant` plus the `terms`, whose atoms are distinct and whose coefficients are not 0.
struct Linear {
  std::vector<Term> terms;
  int64_t constant = 0;
};

/// The normal form of an i64 expression. It is equal to it modulo 2^64.
Linear linear(const Expr& index);
/// The expression as a person would write it: `io * 16 + ii - 1`.
Expr to_expr(const Linear& form);

/// `stride * variable + rest`, where neither part uses the variable.
struct Affine {
  Expr stride, rest;
};
/// `index` as an affine function of `variable`, if it is one.
std::optional<Affine> affine_in(const Expr& index, const Expr& variable);

/// For `a < b` or `a <= b` on i64, or the negation of one: an expression that is at least 0 exactly
/// where the condition holds. Nothing where the subtraction could wrap.
std::optional<Expr> slack(const Expr& condition);

}  // namespace tenter::arith
