// Elementary functions of f32 and f64 as inline code, the same for scalars and vectors.
// Each reduces its argument to a short interval and evaluates a polynomial there. The polynomials
// are minimax fits of the result's relative error; docs/accuracy.md has the errors.
#include "codegen/llvm/math.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace tenter::codegen {
namespace {

using Polynomial = std::vector<double>;  // the constant term first
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Format {
  int mantissa_bits, bias;
  double ln2_high, ln2_low;    // an exponent times the high part is exact
  double exp_low, exp_high;    // beyond these exp is 0 or infinite
  double tanh_high, erf_high;  // beyond these they are 1
  Polynomial exp;              // (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2
  Polynomial log;              // (2 atanh(s) / s - 2) / s^2, in s^2, for |s| <= 3 - sqrt(8)
  Polynomial sin;              // (sin(r) / r - 1) / r^2, in r^2, for |r| <= pi / 4
  Polynomial cos;              // (cos(r) - 1) / r^2, likewise
  Polynomial erf;              // erf(x) / x - 1, in x^2, for |x| <= 1
  Polynomial erfc;             // erfc(x)^(1/4), in x - 1, for x in [1, erf_high]
};

const Format& format_of(Value x) {
  static const Format single{
      23,
      127,
      0x1.62e4p-1,
      0x1.7f7d1cp-20,
      -104,
      89,
      10,
      4,
      {0.49999997, 0.166665435, 0.0416672044, 0.00836655218, 0.00138823339},
      {0.666667759, 0.399775118, 0.29872483},
      {-0.166666552, 0.00833217334, -0.000195167115},
      {-0.5, 0.0416666232, -0.00138867565, 2.43897448e-05},
      {0.128379121, -0.376123548, 0.112804092, -0.0267176405, 0.00492471503, -0.000565986149},
      {0.629769564, -0.415487975, 0.00436134124, 0.0506082289, -0.00320841605, -0.00619214028,
       0.00182867132, -0.000157161776}};
  static const Format twice{
      52,
      1023,
      0x1.62e42fefa2p-1,
      0x1.9ef35793c7673p-41,
      -746,
      710,
      20,
      6,
      {0.5000000000000006, 0.16666666666666602, 0.04166666666657478, 0.008333333333380839,
       0.0013888888932068544, 0.0001984126973865516, 2.480150476174562e-05, 2.7557389454546854e-06,
       2.762621818425574e-07, 2.5059639734733172e-08},
      {0.6666666666666735, 0.39999999999412666, 0.2857142874282147, 0.22222198528973539,
       0.1818356664241532, 0.15313990266738833, 0.14796566611502324},
      {-0.16666666666666632, 0.008333333333322326, -0.00019841269829737906, 2.755731366723202e-06,
       -2.505075416995681e-08, 1.5896562034164674e-10},
      {-0.5, 0.041666666666666484, -0.0013888888888863695, 2.4801587284898133e-05,
       -2.755731331003897e-07, 2.0875604881881644e-09, -1.1354331974575261e-11},
      {0.12837916709551256, -0.3761263890318355, 0.11283791670945245, -0.026866170643275067,
       0.005223977607414532, -0.000854832598929102, 0.00012055295308974284, -1.492474445276379e-05,
       1.6447515200268323e-06, -1.6209157778777618e-07, 1.3722901156643439e-08,
       -7.801054351195508e-10},
      {0.6297695139034098,     -0.41548532216164846,   0.004315721727701416,
       0.05089054940610504,    -0.00403097927561722,   -0.004930831193772092,
       0.0007768011214124359,  0.00029609750908309815, -7.336544721365647e-05,
       -9.56030590197864e-06,  3.693892265071248e-06,  2.030266932818114e-07,
       -9.683669798553391e-08, -2.995283498289793e-08, 1.1474804394169216e-08,
       -5.294123745461133e-10, -3.198824440118349e-10, 7.029053297339341e-11,
       -6.17563570244507e-12,  2.121723790543125e-13}};
  return x.bits() == 32 ? single : twice;
}

Value horner(Value x, const Polynomial& coefficients) {
  Value sum = x.like(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = mul_add(sum, x, coefficients[i]);
  return sum;
}

// A NaN stays one.
Value at_most(Value x, double limit) { return choose(x > limit, x.like(limit), x); }

Value with_sign_of(Value x, Value size) { return intrinsic("llvm.copysign", {size, x}); }

// `x * factor` rounded to a whole number.
struct Whole {
  Value real;
  Value bits;  // the low half holds that number plus `offset`
};
Whole nearest(Value x, double factor, int offset) {
  const double shift = std::ldexp(1.5, format_of(x).mantissa_bits) + offset;
  const Value shifted = mul_add(x, factor, shift);
  return {shifted - shift, as_bits(shifted)};
}

// `x - n * ln(2)`.
Value less_doublings(Value x, Value n) {
  const Format& format = format_of(x);
  return mul_add(n, -format.ln2_low, mul_add(n, -format.ln2_high, x));
}

// exp(x) over 2^n.
Value exp_of_rest(Value x, const Whole& n) {
  const Value r = less_doublings(x, n.real);
  return mul_add(mul_add(horner(r, format_of(x).exp), r, 1), r, 1);
}

Value exp_of_any(Value x) {
  const Format& format = format_of(x);
  // Lanes that vanish compute exp(0) instead, since an underflow is slow on some CPUs.
  const Value vanishes = x < format.exp_low;
  x = choose(vanishes, x.like(0), at_most(x, format.exp_high));
  const Whole n = nearest(x, std::numbers::log2e, 2 * format.bias);
  // 2^n in two factors, as it may be out of range itself.
  const Value half = n.bits >> 1;
  const Value scaled = exp_of_rest(x, n) * as_float(half << format.mantissa_bits);
  return choose(vanishes, x.like(0), scaled * as_float((n.bits - half) << format.mantissa_bits));
}

// The sine of `x`, which is not negative, plus some quarter turns.
Value turned_sine(Value x, int quarter_turns) {
  const Format& format = format_of(x);
  Builder& b = *x.builder;
  // Pi / 2 in parts of 33 bits, so that a count of quarter turns times each is exact in f64.
  const Polynomial parts = x.bits() == 32 ? Polynomial{0x1.921fb544p+0, 0x1.0b4611a626331p-34}
                                          : Polynomial{0x1.921fb544p+0, 0x1.0b4611a6p-34,
                                                       0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
  Value r = convert(LLVMFPExt, x, b.float_type(64));
  const Whole turns = nearest(r, 2 / std::numbers::pi, quarter_turns);
  for (double part : parts) r = mul_add(turns.real, -part, r);
  r = convert(LLVMFPTrunc, r, x.element());

  const Value square = r * r;
  const Value sine = mul_add(r * square, horner(square, format.sin), r);
  const Value cosine = mul_add(square, horner(square, format.cos), 1);
  const Value quadrant = resize(turns.bits, x.bits(), false);
  const Value size = choose(equal(quadrant & 1, 0), sine, cosine);
  return as_float(as_bits(size) ^ ((quadrant & 2) << (x.bits() - 2)));
}

// Lanes whose angle is too large for `turned_sine` take the C library's answer.
Value unless_huge(Value x, Value result, std::string_view exact) {
  const Value is_huge = freeze(magnitude(x) > 0x1p20);  // x may be a padding lane
  return x.builder->branch(
      any_lane(is_huge), [&] { return choose(is_huge, intrinsic(exact, {x}), result); },
      [&] { return result; });
}

}  // namespace

Value emit_exp(Value x) {
  if (x.lanes() == 0) return exp_of_any(x);  // with no branch, LLVM can take it out of a loop
  const Format& format = format_of(x);
  // Where the result is a normal number, one step scales it to the same bits.
  const int most = format.bias - 2;
  const Whole n = nearest(x, std::numbers::log2e, 0);
  const Value above_least = n.bits - as_bits(x.like(std::ldexp(1.5, format.mantissa_bits) - most));
  const auto ordinary = [&] {
    return as_float(as_bits(exp_of_rest(x, n)) + (n.bits << format.mantissa_bits));
  };
  // x may be a padding lane.
  const Value widest = fold_halves(freeze(above_least), 256 / x.bits(),
                                   [](Value a, Value b) { return intrinsic("llvm.umax", {a, b}); });
  return x.builder->branch(
      all_lanes(compare(LLVMIntULE, widest, widest.like(2 * most))), ordinary,
      [&] { return exp_of_any(x); }, Odds::Usual);
}

Value emit_log(Value x) {
  const Format& format = format_of(x);
  const Value is_denormal = x < std::ldexp(1, 1 - format.bias);
  const Value bits = as_bits(choose(is_denormal, x * 0x1p64, x));
  // x is 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
  const Value past_root = bits - as_bits(x.like(std::numbers::sqrt2 / 2));
  const Value exponent = binary(LLVMAShr, past_root, bits.like(format.mantissa_bits));
  const Value f = as_float(bits - (exponent << format.mantissa_bits)) - 1;
  const Value n = convert(LLVMSIToFP, resize(exponent, 32, true), x.element()) -
                  choose(is_denormal, x.like(64), x.like(0));
  // log(1 + f) is 2 atanh(s), and 2s is f - s * f.
  const Value s = f / (f + 2);
  const Value square = s * s;
  const Value rest =
      mul_add(s, mul_add(square, horner(square, format.log), -f), n * format.ln2_low);
  const Value result = mul_add(n, format.ln2_high, f + rest);

  const Value undefined = x.like(std::numeric_limits<double>::quiet_NaN());
  return choose(x > 0, choose(x < kInfinity, result, x),
                choose(equal(x, 0), x.like(-kInfinity), undefined));
}

Value emit_tanh(Value x) {
  const Format& format = format_of(x);
  const Value doubled = at_most(magnitude(x), format.tanh_high) * 2;
  const Whole n = nearest(doubled, std::numbers::log2e, format.bias);
  const Value r = less_doublings(doubled, n.real);
  const Value scale = as_float(n.bits << format.mantissa_bits);
  const Value exp_minus_1 = mul_add(scale, mul_add(r * r, horner(r, format.exp), r), scale - 1);
  return with_sign_of(x, exp_minus_1 / (exp_minus_1 + 2));
}

Value emit_erf(Value x) {
  const Format& format = format_of(x);
  const Value size = at_most(magnitude(x), format.erf_high);
  const Value near = mul_add(size, horner(size * size, format.erf), size);
  const Value fourth_root = horner(size - 1, format.erfc);
  const Value root = fourth_root * fourth_root;
  return with_sign_of(x, choose(size < 1, near, mul_add(-root, root, 1)));
}

Value emit_sin(Value x) {
  const Value sign = as_bits(x) & as_bits(x.like(-0.0));
  return unless_huge(x, as_float(as_bits(turned_sine(magnitude(x), 0)) ^ sign), "llvm.sin");
}

Value emit_cos(Value x) { return unless_huge(x, turned_sine(magnitude(x), 1), "llvm.cos"); }

}  // namespace tenter::codegen
