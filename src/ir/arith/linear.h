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
  bool wrapped = false;  ///< a coefficient overflowed, so the form is right only modulo 2^64
};

/// The normal form of an i64 expression. It is equal to it modulo 2^64.
Linear linear(const Expr& index);
/// The same, keeping the forms of subexpressions in `memo` for later calls.
const Linear& linear(const Expr& index, ir::ExprMap<Linear>& memo);
/// The expression as a person would write it: `io * 16 + ii - 1`.
Expr to_expr(const Linear& form);

/// The form of one atom.
inline Linear atom_form(const Expr& atom) { return {{{atom, 1}}}; }
/// `a + scale * b`.
Linear add(Linear a, const Linear& b, int64_t scale = 1);
/// `a + constant`.
inline Linear add(Linear a, int64_t constant) { return add(std::move(a), Linear{{}, constant}); }
/// `scale * a`.
inline Linear scaled(const Linear& a, int64_t scale) { return add({}, a, scale); }
/// `a * b` multiplied out, unless that is too large.
std::optional<Linear> multiply(const Linear& a, const Linear& b);
/// The multiple of `atom` in `form`; 0 if it has none.
int64_t coefficient_of(const Linear& form, const Expr& atom);
/// The greatest common divisor of the coefficients; 1 if there are none.
int64_t common_factor(const Linear& form);
/// The atoms whose product is `atom`: itself, unless it is a product.
std::vector<Expr> factors(const Expr& atom);
/// `term / by`, if `by` divides it as a polynomial.
std::optional<Linear> exact_quotient(const Term& term, const Term& by);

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
