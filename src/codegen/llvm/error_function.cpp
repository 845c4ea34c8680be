// The error function and its complement.
#include "codegen/llvm/approximation.h"
#include "codegen/llvm/math.h"

namespace tenter::codegen {
namespace {

struct ErrorFits {
  double erf_high;   // here the fit gives exactly 1
  double erfc_high;  // here exp(-x^2) is 0
  Polynomial near;   // erf(x) / x - 1, in x^2, for |x| <= 1
  Polynomial far;    // erfc(x)^(1/4), in x - 1, for x in [1, erf_high]
  // (erfc(x) exp(x^2) (1 + 2x) - 1) / t, in t - 1/2, for t = x / (x + 4) and x in [0, erfc_high]
  Polynomial tail;
};

const ErrorFits& error_fits(Value x) {
  static const ErrorFits for_f32{
      4.2,
      10.25,
      {0.128379121, -0.376123548, 0.112804092, -0.0267176405, 0.00492471503, -0.000565986149},
      {0.629769564, -0.415487975, 0.00436134124, 0.0506082289, -0.00320841605, -0.00619214028,
       0.00182867132, -0.000157161776},
      {0.465990275, -1.49046481, 3.10394692, -5.11840296, 7.00519228, -8.00556183, 7.48059177,
       -5.64492226, 3.14392257, 0.915187836}};
  static const ErrorFits for_f64{
      6,
      27.5,
      {0.12837916709551256, -0.3761263890318355, 0.11283791670945245, -0.026866170643275067,
       0.005223977607414532, -0.000854832598929102, 0.00012055295308974284, -1.492474445276379e-05,
       1.6447515200268323e-06, -1.6209157778777618e-07, 1.3722901156643439e-08,
       -7.801054351195508e-10},

      {0.6297695139034098,      -0.4154853221616344,     0.004315721726868831,
       0.050890549424410576,    -0.004030979480844921,   -0.004930829825421908,
       0.0007767951855589284,   0.00029611526021375333,  -7.340351070061685e-05,
       -9.500158909594463e-06,  3.622516928765527e-06,   2.6742585015695726e-07,
       -1.4131771536772222e-07, -6.3950868263082675e-09, 1.9453715160153577e-09,
       2.384149262398585e-09,   -9.80241002722362e-10,   1.77622858427698e-10,
       -1.7983602785332858e-11, 9.984160482317892e-13,   -2.3892148912330414e-14},
      {0.4659902372511051,   -1.490464941864463,    3.103967100549772,   -5.118381333023243,
       7.003512552908941,    -8.00812366607201,     7.525960506104733,   -5.537037026687302,
       2.780834308221091,    -0.4089315766539586,   -0.7340589584431862, 0.6519656851066418,
       -0.06999924636874084, -0.259779774261647,    0.15142839411562872, 0.07131759495382364,
       -0.10147006067471182, -0.012091569973637655, 0.05300896168099364, 0.00041002358908250226,
       -0.017498781265428552}};
  return x.bits() == 32 ? for_f32 : for_f64;
}

}  // namespace

Value emit_erf(Value x) {
  const ErrorFits& fits = error_fits(x);
  const Value size = at_most(magnitude(x), fits.erf_high);
  const Value near = mul_add(size, horner(size * size, fits.near), size);
  const Value fourth_root = horner(size - 1, fits.far);
  const Value root = fourth_root * fourth_root;
  return with_sign_of(x, choose(size < 1, near, mul_add(-root, root, 1)));
}

Value emit_erfc(Value x) {
  const ErrorFits& fits = error_fits(x);
  const Value size = at_most(magnitude(x), fits.erfc_high);
  // exp would magnify the rounding of a plain square.
  const Value high = leading(size, mantissa_bits(x) / 2);
  const Value bell = exp_of_pair(exact_sum(-high * high, (high - size) * (high + size)));
  const Value t = size / (size + 4);
  const Value tail = mul_add(bell, t * horner(t - 0.5, fits.tail), bell) / mul_add(size, 2, 1);
  return choose(x < 0, x.like(2) - tail, tail);
}

}  // namespace tenter::codegen
