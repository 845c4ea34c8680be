// A sum that may pass 64 bits is kept as one sum for each 16-bit digit of its terms, all in one
// reduction, and is then divided by long division.
#include "ops/exact_mean.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/dtypes.h"

namespace tenter::ops {
namespace {

// An integer in base 2^16, lowest digit first. The last digit has the sign.
using Digits = Tuple;

constexpr int kDigitBits = 16;
constexpr int64_t kBase = int64_t{1} << kDigitBits;
// More than a machine can add up, and few enough that sums of digits fit in an i64.
constexpr double kMostTerms = 0x1p46;

double most_terms(const Axes& axes) {
  double terms = 1;
  for (const Axis& axis : axes.list) {
    const std::optional<int64_t> extent = axis.extent().as_int();
    terms *= extent ? static_cast<double>(*extent) : kMostTerms;
  }
  return std::min(terms, kMostTerms);
}

// The narrowest type that holds any sum over `axes` of terms up to 2^bits, if one does.
std::optional<DType> word_for_sum(int bits, const Axes& axes) {
  for (const DType word : {i32, i64}) {
    if (std::ldexp(most_terms(axes), bits) < std::ldexp(1, ir::magnitude_bits(word))) return word;
  }
  return std::nullopt;
}

Digits digits_of(const Expr& value) {
  const Expr word = value.dtype() == u64 ? value : cast(i64, value);
  Digits digits;
  for (int shift = 0; shift < value.dtype().bits(); shift += kDigitBits) {
    const Expr rest = cast(i64, word >> shift);
    digits.push_back(shift + kDigitBits < value.dtype().bits() ? rest & (kBase - 1) : rest);
  }
  return digits;
}

Digits long_product(const Digits& a, const Digits& b) {
  Digits product(a.size() + b.size(), cast(i64, 0));
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) product[i + j] += a[i] * b[j];
  }
  for (size_t at = 0; at + 1 < product.size(); ++at) {
    product[at + 1] += product[at] >> kDigitBits;
    product[at] = product[at] & (kBase - 1);
  }
  return product;
}

// The sum of each digit. Nothing is carried, so they may pass the base.
Digits digit_sums(const Digits& term, const Axes& axes) {
  if (term.size() == 1) return {cast(i64, sum(term[0], axes))};
  const Reducer add_each(Tuple(term.size(), 0), [](Tuple total, const Tuple& next) {
    for (size_t at = 0; at < total.size(); ++at) total[at] += next[at];
    return total;
  });
  return add_each(term, axes);
}

// The digits put together. An integer wraps, and a float rounds.
Expr joined(DType dtype, const Digits& digits) {
  Expr value = cast(dtype, digits.back());
  for (size_t at = digits.size() - 1; at-- > 0;) value = value * kBase + cast(dtype, digits[at]);
  return value;
}

Digits rounded_quotient(Digits digits, const Expr& divisor) {
  Expr remainder = cast(i64, 0);
  for (size_t at = digits.size(); at-- > 0;) {
    const Expr part = remainder * kBase + digits[at];
    digits[at] = part / divisor;
    remainder = part % divisor;
  }
  // Adding the lowest bit tips a half over only where the quotient is odd.
  digits[0] += cast(i64, 2 * remainder + (digits[0] & 1) > divisor);
  return digits;
}

Expr saturated(DType dtype, const Digits& digits) {
  const Expr word = joined(dtype == u64 ? u64 : i64, digits);
  if (digits.size() == 1) return narrow(dtype, word);
  // What wrapping took off is a multiple of 2^64, so a rough value tells its sign.
  const Expr lost = joined(f64, digits) - cast(f64, word);
  return select(abs(lost) < 0x1p63, narrow(dtype, word), cast(dtype, lost));
}

Expr mean_of_digits(DType dtype, const Digits& term, const Axes& axes, const Expr& count) {
  const Digits totals = digit_sums(term, axes);
  if (dtype.is_float()) return cast(dtype, joined(f64, totals) / cast(f64, count));
  return saturated(dtype, rounded_quotient(totals, count));
}

}  // namespace

// Within this bound every sum is exact, and no quotient is near enough to a half to round onto it.
// A mean of booleans asks only whether the sum is 0.
bool can_average_as_real(DType dtype, int bits, const Axes& axes) {
  const int precision = real_type(dtype) == f32 ? std::numeric_limits<float>::digits
                                                : std::numeric_limits<double>::digits;
  return !dtype.is_integer() || most_terms(axes) <= std::ldexp(1, precision - bits);
}

Expr exact_mean(DType dtype, const Expr& term, const Axes& axes, const Expr& count) {
  const std::optional<DType> word = word_for_sum(ir::magnitude_bits(term.dtype()), axes);
  return mean_of_digits(dtype, word ? Digits{cast(*word, term)} : digits_of(term), axes, count);
}

Expr exact_mean_of_products(DType dtype, const Expr& a, const Expr& b, const Axes& axes,
                            const Expr& count) {
  const std::optional<DType> word =
      word_for_sum(ir::magnitude_bits(a.dtype()) + ir::magnitude_bits(b.dtype()), axes);
  const Digits term =
      word ? Digits{cast(*word, a) * cast(*word, b)} : long_product(digits_of(a), digits_of(b));
  return mean_of_digits(dtype, term, axes, count);
}

}  // namespace tenter::ops
