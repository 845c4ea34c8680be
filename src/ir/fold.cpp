// The language's arithmetic, on constants.
#include "ir/fold.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ir/dtypes.h"
#include "support/float_mode.h"
#include "tenter/half.h"

namespace tenter::ir {
namespace {

Constant wrapped(uint64_t bits, DType dtype) {
  const int unused = 64 - dtype.bits();
  bits <<= unused;
  return {is_signed(dtype) ? static_cast<int64_t>(bits) >> unused
                           : static_cast<int64_t>(bits >> unused)};
}

Constant rounded(double value, DType dtype) {
  if (dtype == f16) return {.real = Half(value)};
  if (dtype == bf16) return {.real = BFloat16(value)};
  return {.real = dtype == f32 ? static_cast<float>(value) : value};
}

uint64_t encoding(double value, DType dtype) {
  if (dtype == f16) return Half(value).bits();
  if (dtype == bf16) return BFloat16(value).bits();
  if (dtype == f32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::bit_cast<uint64_t>(value);
}

double decoded(uint64_t bits, DType dtype) {
  if (dtype == f16) return Half::from_bits(static_cast<uint16_t>(bits));
  if (dtype == bf16) return BFloat16::from_bits(static_cast<uint16_t>(bits));
  if (dtype == f32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return std::bit_cast<double>(bits);
}

Constant saturated(double value, DType dtype) {
  if (std::isnan(value)) return {};
  const int digits = magnitude_bits(dtype);
  const double limit = std::ldexp(1.0, digits);
  if (value >= limit) return wrapped(~uint64_t{0} >> (64 - digits), dtype);
  if (is_signed(dtype)) return {static_cast<int64_t>(std::max(value, -limit))};
  return wrapped(static_cast<uint64_t>(std::max(value, 0.0)), dtype);
}

Constant integer_to_float(int64_t bits, DType from, DType to) {
  const bool negative = is_signed(from) && bits < 0;
  uint64_t magnitude = negative ? 0 - static_cast<uint64_t>(bits) : static_cast<uint64_t>(bits);
  // Bits that a double cannot hold become one sticky bit, so that only the last step rounds.
  constexpr uint64_t kSticky = 1 << 11;
  if (to != f64 && magnitude >> 53 != 0 && magnitude % kSticky != 0) {
    magnitude = (magnitude - magnitude % kSticky) | kSticky;
  }
  const auto value = static_cast<double>(magnitude);
  return rounded(negative ? -value : value, to);
}

template <class T>
std::optional<Constant> compare(Op op, T a, T b) {
  switch (op) {
    case Op::Eq: return Constant{a == b};
    case Op::Ne: return Constant{a != b};
    case Op::Lt: return Constant{a < b};
    case Op::Le: return Constant{a <= b};
    default: return std::nullopt;
  }
}

template <class T>
uint64_t floor_quotient(T a, T b) {
  if (b == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return 0 - static_cast<uint64_t>(a);
    if (a % b != 0 && (a < 0) != (b < 0)) return static_cast<uint64_t>(a / b - 1);
  }
  return static_cast<uint64_t>(a / b);
}

// T is the 64-bit type of the operands' signedness.
template <class T>
std::optional<Constant> fold_integers(Op op, DType dtype, T a, T b) {
  const auto x = static_cast<uint64_t>(a), y = static_cast<uint64_t>(b);
  const bool shifts_out = y >= static_cast<uint64_t>(dtype.bits());
  const auto result = [&](auto bits) { return wrapped(static_cast<uint64_t>(bits), dtype); };
  switch (op) {
    case Op::Neg: return result(0 - x);
    case Op::Not: return result(a == 0);
    case Op::Abs: return result(a > 0 || !is_signed(dtype) ? x : 0 - x);
    case Op::Add: return result(x + y);
    case Op::Sub: return result(x - y);
    case Op::Mul: return result(x * y);
    case Op::Div: return result(floor_quotient(a, b));
    case Op::Mod: return result(b == 0 ? 0 : x - floor_quotient(a, b) * y);
    case Op::Min: return result(std::min(a, b));
    case Op::Max: return result(std::max(a, b));
    case Op::And: return result(x & y);
    case Op::Or: return result(x | y);
    case Op::Xor: return result(x ^ y);
    case Op::Shl: return result(shifts_out ? 0 : x << y);
    case Op::Shr: return result(shifts_out ? a >> 63 >> 1 : a >> y);
    default: return compare(op, a, b);
  }
}

double floor_remainder(double a, double b) {
  const double remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0, b);
  return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

std::optional<Constant> fold_floats(Op op, DType dtype, double a, double b) {
  // A double has enough spare digits that rounding its result gives exactly the f32 operation.
  const auto result = [&](double value) {
    return rounded(dtype == f64 ? value : static_cast<float>(value), dtype);
  };
  switch (op) {
    case Op::Neg: return result(-a);
    case Op::Abs: return result(std::abs(a));
    case Op::Floor: return result(std::floor(a));
    case Op::Ceil: return result(std::ceil(a));
    case Op::Round: return result(std::nearbyint(a));
    case Op::Sqrt: return result(std::sqrt(a));
    case Op::Add: return result(a + b);
    case Op::Sub: return result(a - b);
    case Op::Mul: return result(a * b);
    case Op::Div: return result(a / b);
    case Op::Mod: return result(floor_remainder(a, b));
    case Op::Min: return result(std::isnan(b) || b < a ? b : a);
    case Op::Max: return result(std::isnan(b) || a < b ? b : a);
    default: return compare(op, a, b);
  }
}

}  // namespace

Constant fold_cast(const Constant& value, DType from, DType to) {
  const support::InFloatMode default_mode;
  if (to == boolean) return {from.is_float() ? value.real != 0 : value.bits != 0};
  if (from.is_float()) return to.is_float() ? rounded(value.real, to) : saturated(value.real, to);
  if (to.is_float()) return integer_to_float(value.bits, from, to);
  return wrapped(static_cast<uint64_t>(value.bits), to);
}

Constant fold_fma(DType dtype, const Constant& a, const Constant& b, const Constant& c) {
  const support::InFloatMode default_mode;
  if (dtype == f64) return {.real = std::fma(a.real, b.real, c.real)};
  // The product is exact. An inexact sum is made odd, so that only the last step rounds.
  const double product = a.real * b.real, sum = product + c.real;
  const double lost =
      std::abs(product) > std::abs(c.real) ? c.real - (sum - product) : product - (sum - c.real);
  const bool stays = !std::isfinite(sum) || lost == 0 || std::bit_cast<uint64_t>(sum) % 2 == 1;
  return rounded(stays ? sum : std::nextafter(sum, lost * INFINITY), dtype);
}

std::optional<Constant> fold_bitcast(const Constant& value, DType from, DType to) {
  const auto bits =
      from.is_float() ? encoding(value.real, from) : static_cast<uint64_t>(value.bits);
  const Constant result = to.is_float() ? Constant{.real = decoded(bits, to)} : wrapped(bits, to);
  if (std::isnan(value.real) || std::isnan(result.real)) return {};
  return result;
}

std::optional<Constant> fold(Op op, DType dtype, const Constant& a, const Constant& b) {
  const support::InFloatMode default_mode;
  if (dtype.is_float()) return fold_floats(op, dtype, a.real, b.real);
  if (is_signed(dtype)) return fold_integers(op, dtype, a.bits, b.bits);
  return fold_integers(op, dtype, static_cast<uint64_t>(a.bits), static_cast<uint64_t>(b.bits));
}

}  // namespace tenter::ir
