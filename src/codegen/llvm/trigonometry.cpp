// The functions of an angle, and their inverses.
#include <numbers>

#include "codegen/llvm/approximation.h"
#include "codegen/llvm/math.h"

namespace tenter::codegen {
namespace {

struct AngleFits {
  double right_high, right_low;  // pi / 2
  Polynomial sin;                // (sin(r) / r - 1) / r^2, in r^2, for |r| <= pi / 4
  Polynomial cos;                // (cos(r) - 1) / r^2, likewise
  Polynomial atan;               // (atan(t) / t - 1) / t^2, in t^2, for |t| <= 1
};

const AngleFits& angle_fits(Value x) {
  static const AngleFits for_f32{0x1.921fb6p+0,
                                 -0x1.777a5cp-25,
                                 {-0.166666552, 0.00833217334, -0.000195167115},
                                 {-0.5, 0.0416666232, -0.00138867565, 2.43897448e-05},

                                 {-0.333332986, 0.19998534, -0.142641023, 0.109515019, -0.084015511,
                                  0.0579264015, -0.0311478265, 0.010898958, -0.00179021119}};
  static const AngleFits for_f64{
      0x1.921fb54442d18p+0,
      0x1.1a62633145c07p-54,
      {-0.16666666666666632, 0.008333333333322326, -0.00019841269829737906, 2.755731366723202e-06,
       -2.505075416995681e-08, 1.5896562034164674e-10},
      {-0.5, 0.041666666666666484, -0.0013888888888863695, 2.4801587284898133e-05,
       -2.755731331003897e-07, 2.0875604881881644e-09, -1.1354331974575261e-11},

      {-0.33333333333333065,    0.19999999999951068,    -0.1428571428255596,
       0.1111111100652452,      -0.09090906994841355,   0.07692279750216219,
       -0.06666403367248992,    0.05880523881932954,    -0.052535016648359155,
       0.047222665975087424,    -0.04219036904664878,   0.036639081156954606,
       -0.0298994584144436,     0.021979537707680026,   -0.01389562615130391,
       0.007193054202580406,    -0.0028831629042629543, 0.0008307080154978382,
       -0.00015202908499035067, 1.3211983202897678e-05}};
  return x.bits() == 32 ? for_f32 : for_f64;
}

// An angle as a number of quarter turns, and the sine and cosine of what is left.
struct Reduced {
  Value quadrant, sine, cosine;
};

// Cody-Waite range reduction of `x`, which is not negative, plus some quarter turns.
Reduced reduced(Value x, int quarter_turns) {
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
  const AngleFits& fits = angle_fits(x);
  return {resize(turns.bits, x.bits(), false), mul_add(r * square, horner(square, fits.sin), r),
          mul_add(square, horner(square, fits.cos), 1)};
}

Value sine_of(const Reduced& angle) {
  const Value size = choose(equal(angle.quadrant & 1, 0), angle.sine, angle.cosine);
  return as_float(as_bits(size) ^ ((angle.quadrant & 2) << (size.bits() - 2)));
}

// An odd function of `x`, from its `value` at the magnitude of `x`.
Value as_odd(Value x, Value value) {
  return as_float(as_bits(value) ^ (as_bits(x) & as_bits(x.like(-0.0))));
}

// Lanes whose angle is too large for `reduced` take the C library's answer.
Value unless_huge(Value x, Value result, std::string_view exact) {
  const Value is_huge = freeze(magnitude(x) > 0x1p20);  // x may be a padding lane
  return x.builder->branch(
      any_lane(is_huge), [&] { return choose(is_huge, intrinsic(exact, {x}), result); },
      [&] { return result; });
}

// sqrt(1 - x^2), without cancellation near 1.
Value other_leg(Value x) {
  const Value size = magnitude(x);
  const Value gap = x.like(1) - size;  // exact from 1/2 up
  return intrinsic("llvm.sqrt", {choose(size < 0.5, mul_add(-x, x, 1), mul_add(gap, size, gap))});
}

}  // namespace

Value emit_sin(Value x) {
  return unless_huge(x, as_odd(x, sine_of(reduced(magnitude(x), 0))), "llvm.sin");
}

Value emit_cos(Value x) { return unless_huge(x, sine_of(reduced(magnitude(x), 1)), "llvm.cos"); }

Value emit_tan(Value x) {
  const auto [quadrant, sine, cosine] = reduced(magnitude(x), 0);
  const Value is_even = equal(quadrant & 1, 0);
  const Value ratio = choose(is_even, sine, -cosine) / choose(is_even, cosine, sine);
  return unless_huge(x, as_odd(x, ratio), "llvm.tan");
}

Value emit_asin(Value x) { return emit_atan2(x, other_leg(x)); }

Value emit_acos(Value x) { return emit_atan2(other_leg(x), x); }

Value emit_atan2(Value y, Value x) {
  const AngleFits& fits = angle_fits(x);
  const Value rise = magnitude(y), run = magnitude(x);
  const Value is_steep = rise > run, is_left = as_bits(x) < 0;
  // The angle from the nearest axis. Two zeros lie on it, and two infinities on the diagonal.
  const Value ratio = choose(is_steep, run, rise) / choose(is_steep, rise, run);
  const Value t = choose(equal(rise, run), choose(equal(run, 0), x.like(0), x.like(1)), ratio);
  const Value square = t * t;
  const Value angle = mul_add(t * square, horner(square, fits.atan), t);

  const Value turns = choose(is_steep, x.like(1), choose(is_left, x.like(2), x.like(0)));
  const Value rest = mul_add(turns, fits.right_low, choose(is_steep ^ is_left, -angle, angle));
  return with_sign_of(y, mul_add(turns, fits.right_high, rest));
}

}  // namespace tenter::codegen
