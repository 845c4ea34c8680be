// exp and log, and the functions that are a few steps from them.
#include <numbers>

#include "codegen/llvm/approximation.h"
#include "codegen/llvm/math.h"

namespace tenter::codegen {
namespace {

struct Format {
  int bias;
  double exp_low, exp_high;  // beyond these exp is 0 or infinite
  double tanh_high;          // beyond this tanh is 1
  Polynomial exp;            // (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2
  Polynomial log;            // (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= 3 - sqrt(8)
};

const Format& format_of(Value x) {
  static const Format for_f32{127,
                              -104,
                              89,
                              10,
                              {0.49999997, 0.166665435, 0.0416672044, 0.00836655218, 0.00138823339},
                              {0.666667759, 0.399775118, 0.29872483}};
  static const Format for_f64{
      1023,
      -746,
      710,
      20,
      {0.5000000000000006, 0.16666666666666602, 0.04166666666657478, 0.008333333333380839,
       0.0013888888932068544, 0.0001984126973865516, 2.480150476174562e-05, 2.7557389454546854e-06,
       2.762621818425574e-07, 2.5059639734733172e-08},
      {0.6666666666666735, 0.39999999999412666, 0.2857142874282147, 0.22222198528973539,
       0.1818356664241532, 0.15313990266738833, 0.14796566611502324}};
  return x.bits() == 32 ? for_f32 : for_f64;
}

// Range reduction: `x - n * ln(2)`.
Value reduced_by_ln2(Value x, Value n) {
  const Pair ln2 = ln2_like(x);
  return mul_add(n, -ln2.low, mul_add(n, -ln2.high, x));
}

// exp(x) / 2^n.
Value exp_of_rest(Value x, const Whole& n) {
  const Value r = reduced_by_ln2(x, n.real);
  return mul_add(mul_add(horner(r, format_of(x).exp), r, 1), r, 1);
}

// exp(x) / 2^n - 1.
Value expm1_of_rest(Value x, const Whole& n) {
  const Value r = reduced_by_ln2(x, n.real);
  return mul_add(r * r, horner(r, format_of(x).exp), r);
}

// exp, with overflow and denormal results. `rest` gives the result divided by 2^n.
Value exp_full_range(Value x, const std::function<Value(Value, const Whole&)>& rest = exp_of_rest) {
  const Format& format = format_of(x);
  // Lanes that vanish compute exp(0) instead, since an underflow is slow on some CPUs.
  const Value vanishes = x < format.exp_low;
  x = choose(vanishes, x.like(0), at_most(x, format.exp_high));
  const Whole n = nearest(x, std::numbers::log2e, 2 * format.bias);
  // 2^n in two factors, as it may be out of range itself.
  const Value half = n.bits >> 1;
  const Value scaled = rest(x, n) * as_float(half << mantissa_bits(x));
  return choose(vanishes, x.like(0), scaled * as_float((n.bits - half) << mantissa_bits(x)));
}

// Whether exp(size) may overflow where half of it does not. Then exp(size / 2) is used twice.
Value nears_overflow(Value size) { return size > format_of(size).exp_high - 1; }

}  // namespace

Pair ln2_like(Value x) {
  if (x.bits() == 32) return {x.like(0x1.62e4p-1), x.like(0x1.7f7d1cp-20)};
  return {x.like(0x1.62e42fefa2p-1), x.like(0x1.9ef35793c7673p-41)};
}

Value emit_exp(Value x) {
  if (x.lanes() == 0) return exp_full_range(x);  // with no branch, LLVM can take it out of a loop
  // Where every result is a normal number, adding n to the exponent field gives the same bits.
  const int most = format_of(x).bias - 2;
  const Whole n = nearest(x, std::numbers::log2e, 0);
  const Value above_least = n.bits - as_bits(x.like(std::ldexp(1.5, mantissa_bits(x)) - most));
  const auto ordinary = [&] {
    return as_float(as_bits(exp_of_rest(x, n)) + (n.bits << mantissa_bits(x)));
  };
  // x may be a padding lane.
  const Value widest = fold_halves(freeze(above_least), 256 / x.bits(),
                                   [](Value a, Value b) { return intrinsic("llvm.umax", {a, b}); });
  return x.builder->branch(
      all_lanes(compare(LLVMIntULE, widest, widest.like(2 * most))), ordinary,
      [&] { return exp_full_range(x); }, Odds::Usual);
}

Value exp_of_pair(Pair x) {
  const Format& format = format_of(x.high);
  const Pair ln2 = ln2_like(x.high);
  const Value low = choose(magnitude(x.high) < -format.exp_low, x.low, x.low.like(0));
  return exp_full_range(x.high, [&](Value high, const Whole& n) {
    const Pair r = exact_sum(mul_add(n.real, -ln2.high, high), mul_add(n.real, -ln2.low, low));
    const Pair linear = exact_sum(high.like(1), r.high);
    const Value small = mul_add(r.low, linear.high, linear.low);
    return linear.high + mul_add(r.high * r.high, horner(r.high, format.exp), small);
  });
}

Value emit_expm1(Value x) {
  const Format& format = format_of(x);
  const Value bounded = at_least(at_most(x, format.exp_high), -2 * format.tanh_high);
  // Half of the result is computed, as 2^n may be out of range.
  const Whole n = nearest(bounded, std::numbers::log2e, format.bias - 1);
  const Value scale = as_float(n.bits << mantissa_bits(x));
  const Value half = mul_add(scale, expm1_of_rest(bounded, n), scale - 0.5);
  return choose(magnitude(x) < 0x1p-60, x, half + half);
}

Factored factored(Value x) {
  const Value is_denormal = x < std::ldexp(1, 1 - format_of(x).bias);
  const Value bits = as_bits(choose(is_denormal, x * 0x1p64, x));
  const Value past_root = bits - as_bits(x.like(std::numbers::sqrt2 / 2));
  const Value exponent = binary(LLVMAShr, past_root, bits.like(mantissa_bits(x)));
  const Value n = convert(LLVMSIToFP, resize(exponent, 32, true), x.element());
  return {n - choose(is_denormal, x.like(64), x.like(0)),
          as_float(bits - (exponent << mantissa_bits(x))) - 1};
}

Value emit_log(Value x) {
  const Pair ln2 = ln2_like(x);
  const auto [n, f] = factored(x);
  // log(1 + f) is 2 atanh(s), and 2s is f - s * f.
  const Value s = f / (f + 2);
  const Value square = s * s;
  const Value rest = mul_add(s, mul_add(square, horner(square, format_of(x).log), -f), n * ln2.low);
  const Value result = mul_add(n, ln2.high, f + rest);
  return choose(x > 0, choose(x < kInfinity, result, x),
                choose(equal(x, 0), x.like(-kInfinity), x.like(kNan)));
}

Value emit_log1p(Value x) {
  const Value sum = x + 1;
  const Value lost = x - (sum - 1);
  const Value plain = emit_log(sum);
  // Where nothing was lost the sum may be 0, and where it is infinite `lost` is a NaN.
  return choose(equal(sum, 1), x, choose(magnitude(lost) > 0, plain + lost / sum, plain));
}

Value emit_sinh(Value x) {
  const Value size = magnitude(x);
  const Value is_large = nears_overflow(size);
  const Value less_1 = emit_expm1(choose(is_large, size * 0.5, size));
  const Value usual = (less_1 + less_1 / (less_1 + 1)) * 0.5;
  return with_sign_of(x, choose(is_large, less_1 * 0.5 * less_1, usual));
}

Value emit_cosh(Value x) {
  const Value size = magnitude(x);
  const Value is_large = nears_overflow(size);
  const Value power = emit_exp(choose(is_large, size * 0.5, size));
  return choose(is_large, power * 0.5 * power, (power + x.like(1) / power) * 0.5);
}

Value emit_tanh(Value x) {
  const Format& format = format_of(x);
  const Value doubled = at_most(magnitude(x), format.tanh_high) * 2;
  const Whole n = nearest(doubled, std::numbers::log2e, format.bias);
  const Value scale = as_float(n.bits << mantissa_bits(x));
  const Value less_1 = mul_add(scale, expm1_of_rest(doubled, n), scale - 1);
  return with_sign_of(x, less_1 / (less_1 + 2));
}

Value emit_sigmoid(Value x) {
  const Value small = emit_exp(-magnitude(x));
  return choose(x < 0, small, x.like(1)) / (small + 1);
}

Value emit_softplus(Value x) { return at_least(x, 0) + emit_log1p(emit_exp(-magnitude(x))); }

}  // namespace tenter::codegen
