// Fuses the products of written-out sums, and writes small powers out as products.
#include "ir/rounding.h"

#include <algorithm>
#include <cmath>

#include "ir/walk.h"

namespace tenter::ir {
namespace {

// Arithmetic on indices alone is left as it is, for the proofs of bounds.
bool is_product_of_data(const Expr& e) { return e->op == Op::Mul && e->reads_memory(); }

// Two products stay as they are, so that `a * b + c * d` is 0 where they cancel.
bool is_sum_of_products(const Expr& e) {
  return is_optional_fma(e) ||
         (e->op == Op::Add && is_product_of_data(e->args[0]) && is_product_of_data(e->args[1]));
}

constexpr double kLargestWrittenOut = 8;  // the error grows by up to a ULP with each factor

// x^n, for a positive n.
Expr by_squaring(const Expr& x, int n) {
  return n == 1 ? x : by_squaring(x, n - n / 2) * by_squaring(x, n / 2);
}

// x^(halves / 2), for an f32 or an f64.
Expr written_out_power(Expr x, int halves) {
  const int n = std::abs(halves) / 2;
  const bool has_root = halves % 2 != 0;
  if (has_root) x = select(x == -INFINITY, INFINITY, x + 0);  // -inf and -0 lose their signs

  // Neither factor leaves the range of the type unless the result does.
  Tuple factors;
  if (n >= 1) factors.push_back(by_squaring(x, n - n / 2));
  if (n >= 2) factors.push_back(by_squaring(x, n / 2));
  if (has_root && n >= 2) factors.back() *= sqrt(x);
  if (has_root && n < 2) factors.push_back(sqrt(x));
  if (factors.size() == 1) return halves > 0 ? factors[0] : 1 / factors[0];
  if (halves > 0) return factors[0] * factors[1];

  // The product may overflow or underflow although its reciprocal does not, so scale it first.
  const Expr scale = select(abs(x) > 1, real_constant(x.dtype(), 0x1p-64), 0x1p64);
  return scale / (scale * factors[0] * factors[1]);
}

}  // namespace

Tuple fuse_written_sums(const Tuple& values) {
  return rewrite(values, [](const Expr& e) {
    if (e->op != Op::Add || (e.dtype() != f32 && e.dtype() != f64)) return e;
    const Expr &total = e->args[0], &term = e->args[1];
    if (!is_sum_of_products(total) || !is_product_of_data(term)) return e;
    return make(Op::Fma, e.dtype(), {term->args[0], term->args[1], total}, std::string("optional"));
  });
}

bool is_optional_fma(const Expr& e) {
  return e->op == Op::Fma && std::holds_alternative<std::string>(e->payload);
}

Tuple write_out_powers(const Tuple& exprs) {
  if (std::ranges::none_of(exprs, [](const Expr& e) { return e->contains(Op::Pow); })) return exprs;
  return rewrite(exprs, [](const Expr& e) {
    if (e->op != Op::Pow || e->args[1]->op != Op::Constant) return e;
    const double halves = 2 * e->args[1]->constant().real;
    const bool is_small = std::abs(halves) <= 2 * kLargestWrittenOut;
    // A power of 0 is left to the back ends, so that its base is still read and checked.
    if (!is_small || halves != std::round(halves) || halves == 0) return e;
    const Expr base = cast(e.dtype() == f64 ? f64 : f32, e->args[0]);
    return cast(e.dtype(), written_out_power(base, static_cast<int>(halves)));
  });
}

}  // namespace tenter::ir
