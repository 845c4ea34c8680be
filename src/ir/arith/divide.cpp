// The identities of floor division and remainder.
#include <algorithm>
#include <numeric>

#include "ir/arith/state.h"

namespace tenter::arith {
namespace {

using ir::Op;

/// `x` as `c * quotient + remainder`, by its coefficients alone.
Division split(const Linear& x, int64_t c) {
  const Wide whole = floor_div(x.constant, c);
  Division parts{{{}, static_cast<int64_t>(whole)},
                 {{}, static_cast<int64_t>(x.constant - whole * c)}};
  for (const Term& term : x.terms) {
    if (term.coefficient % c == 0) {
      parts.quotient.terms.push_back({term.atom, term.coefficient / c});
    } else {
      parts.remainder.terms.push_back(term);
    }
  }
  return parts;
}

/// `split`, if the remainder stays within one period, moved into the first.
std::optional<Division> split_exactly(const State& state, const Linear& x, int64_t c) {
  const auto [quotient, rest] = split(x, c);
  const Wide least = state.least(rest);
  if (least < INT64_MIN / 2 || least > INT64_MAX / 2) return {};
  const auto periods = static_cast<int64_t>(floor_div(least, c));
  const Linear remainder = add(rest, Linear{{}, periods}, -c);
  if (!state.at_least(scaled(remainder, -1), 1 - c)) return {};
  return Division{add(quotient, periods), remainder};
}

Division as_written(const Linear& x, const Linear& d) {
  const std::vector<Expr> args = {to_expr(x), to_expr(d)};
  return {linear(ir::make(Op::Div, i64, args)), linear(ir::make(Op::Mod, i64, args))};
}

/// The divisor of `term`, if it is a lone `op` by a positive constant; else 0.
int64_t constant_divisor(const Term& term, Op op) {
  if (term.atom->op != op || term.coefficient != 1) return 0;
  return std::max<int64_t>(term.atom->args[1].as_int().value_or(0), 0);
}

/// `(y / a + k) / d` as `(y + k * a) / (a * d)`.
std::optional<Linear> merge_divisions(const State& state, const Linear& x, const Linear& d) {
  if (x.terms.size() != 1 || x.terms[0].atom->op != Op::Div || x.terms[0].coefficient != 1)
    return {};
  const auto& args = x.terms[0].atom->args;
  const Linear a = state.exact(args[1]), y = add(state.exact(args[0]), a, x.constant);
  const std::optional<Linear> both = state.exact_product(a, d);
  if (!both || !state.fits(*both) || !state.fits(y) || !state.at_least(a, 1)) return {};
  const std::optional<Division> merged = divide(state, y, *both);
  return merged ? std::optional(merged->quotient) : std::nullopt;
}

Division divide_by_constant(const State& state, const Linear& x, int64_t c);

/// `(g * a + b) / c` as `a / (c / g)`, where `g` divides `c` and `0 <= b < g`.
std::optional<Division> cancel_factor(const State& state, const Linear& x, int64_t c) {
  std::vector<int64_t> candidates = {std::gcd(common_factor(x), c)};
  for (const Term& term : x.terms) candidates.push_back(std::gcd(term.coefficient, c));
  std::sort(candidates.begin(), candidates.end(), std::greater());
  candidates.erase(std::unique(candidates.begin(), candidates.end()), candidates.end());
  for (const int64_t g : candidates) {
    const std::optional<Division> parts = g > 1 ? split_exactly(state, x, g) : std::nullopt;
    if (!parts || !state.fits(parts->quotient)) continue;
    const Division inner = divide_by_constant(state, parts->quotient, c / g);
    return Division{inner.quotient, add(parts->remainder, inner.remainder, g)};
  }
  return {};
}

/// Divides an `x` from which the multiples of `c` have been taken.
Division divide_rest(const State& state, const Linear& x, int64_t c) {
  if (std::optional<Division> result = split_exactly(state, x, c)) return *result;
  if (std::optional<Division> result = cancel_factor(state, x, c)) return *result;
  Division result = as_written(x, {{}, c});
  if (auto merged = merge_divisions(state, x, {{}, c})) result.quotient = std::move(*merged);
  // `y % (k * c)`: the outer remainder is `y % c`, and the quotient `y / c % k`.
  const int64_t period = x.terms.size() == 1 ? constant_divisor(x.terms[0], Op::Mod) : 0;
  if (period != 0 && period % c == 0 && x.constant == 0) {
    const Division inner = divide_by_constant(state, state.exact(x.terms[0].atom->args[0]), c);
    result.remainder = inner.remainder;
    if (state.fits(inner.quotient)) {
      result.quotient = divide_by_constant(state, inner.quotient, period / c).remainder;
    }
  }
  return result;
}

Division divide_by_constant(const State& state, const Linear& x, int64_t c) {
  const auto [multiples, rest] = split(x, c);
  if (!state.fits(rest)) return as_written(x, {{}, c});
  const Division result = divide_rest(state, rest, c);
  return {add(multiples, result.quotient), result.remainder};
}

Division divide_by_symbolic(const State& state, const Linear& x, const Linear& d) {
  auto in_period = [&](const Linear& rest) {
    return state.at_least(rest, 0) && state.at_least(add(d, rest, -1), 1);
  };
  if (in_period(x)) return {{}, x};
  const Term& lead = *std::max_element(d.terms.begin(), d.terms.end(), [](auto& a, auto& b) {
    return factors(a.atom).size() < factors(b.atom).size();
  });
  Linear multiples;
  for (const Term& term : x.terms) {
    if (const auto part = exact_quotient(term, lead)) multiples = add(multiples, *part);
  }
  Linear rest = x;
  const std::optional<Linear> taken = state.exact_product(multiples, d);
  if (taken) rest = add(x, *taken, -1);
  if (taken && in_period(rest)) return {multiples, rest};
  if (!taken || d.terms.size() > 1 || d.constant != 0 || !state.fits(rest)) {
    multiples = {};
    rest = x;
  }
  const Division result = as_written(rest, d);
  return {add(multiples, merge_divisions(state, rest, d).value_or(result.quotient)),
          result.remainder};
}

/// Uses `k * (x % d) = k * x - k * d * (x / d)`, if that cancels the quotient.
std::optional<Linear> recombine_at(const State& state, const Linear& form, const Term& term,
                                   const Expr& remainder) {
  const Linear x = state.exact(remainder->args[0]), d = state.exact(remainder->args[1]);
  const std::optional<Linear> k = exact_quotient(term, {remainder, 1});
  const std::optional<Division> division = k ? divide(state, x, d) : std::nullopt;
  const std::optional<Linear> whole = division ? multiply(division->quotient, d) : std::nullopt;
  const std::optional<Linear> taken = whole ? multiply(*whole, *k) : std::nullopt;
  const std::optional<Linear> given = taken ? multiply(x, *k) : std::nullopt;
  if (!given || taken->terms.empty()) return {};
  const Linear rest = add(add(form, Linear{{term}}, -1), *taken, -1);
  if (rest.terms.size() + taken->terms.size() >= form.terms.size()) return {};
  return add(rest, *given);
}

}  // namespace

std::optional<Division> divide(const State& state, const Linear& x, const Linear& d) {
  if (!state.at_least(d, 1)) return {};
  return d.terms.empty() ? divide_by_constant(state, x, d.constant)
                         : divide_by_symbolic(state, x, d);
}

Linear recombine(const State& state, Linear form) {
  auto step = [&]() -> std::optional<Linear> {
    for (const Term& term : form.terms) {
      if (!term.atom->contains(Op::Mod)) continue;
      for (const Expr& factor : factors(term.atom)) {
        if (factor->op != Op::Mod) continue;
        if (std::optional<Linear> result = recombine_at(state, form, term, factor)) return result;
      }
    }
    return {};
  };
  for (int round = 0; round < 16 && form.terms.size() > 1; ++round) {
    std::optional<Linear> next = step();
    if (!next) break;
    form = std::move(*next);
  }
  return form;
}

}  // namespace tenter::arith
