// What the scalar functions mean where there is one right answer, and how their names resolve.
#include <math.h>

#include "functions/mapped.h"
#include "ir/operation.h"
#include "ir/serial.h"

namespace tenter::testing {
namespace {

// Checks compiled code, `evaluate` and constant folding against the values in `want`.
void expect_exactly(const Scalars& f, DType dtype, const std::vector<double>& a,
                    const std::vector<double>& b, const std::vector<double>& want) {
  INFO(dtype.name() << ": " << f(cast(dtype, Var("a")), cast(dtype, Var("b"))));
  const Array x = row(a, dtype), y = row(b, dtype);
  std::vector<double> folded;
  for (size_t i = 0; i < a.size(); ++i) {
    const Expr value = cast(f64, f(cast(dtype, a[i]), cast(dtype, b[i])));
    REQUIRE(value->op == ir::Op::Constant);
    folded.push_back(value->constant().real);
  }
  for (const Array& got :
       {mapped(f, x, y, 1), mapped(f, x, y, 4), evaluated(f, x, y), row(folded, dtype)}) {
    expect_same(got, row(want, dtype));
  }
}

const Scalars kQuotient = [](auto& a, auto& b) { return trunc_div(a, b); };
const Scalars kRemainder = [](auto& a, auto& b) { return trunc_mod(a, b); };
const Scalars kSign = [](auto& a, auto&) { return sign(a); };

TEST_CASE("truncating division of every pair of bytes is C's") {
  for (DType dtype : {i8, u8}) {
    std::vector<double> a, b, quotients, remainders;
    const int low = dtype == i8 ? -128 : 0;
    for (int x = low; x < low + 256; ++x) {
      for (int y = low; y < low + 256; ++y) {
        const int quotient = y == 0 ? 0 : x / y;
        a.push_back(x);
        b.push_back(y);
        quotients.push_back(dtype == i8 ? static_cast<int8_t>(quotient) : quotient);
        remainders.push_back(y == 0 ? 0 : x % y);
      }
    }
    expect_same(mapped(kQuotient, row(a, dtype), row(b, dtype)), row(quotients, dtype));
    expect_same(mapped(kRemainder, row(a, dtype), row(b, dtype)), row(remainders, dtype));
  }
}

TEST_CASE("the exact functions, on integers") {
  const std::vector<double> a{7, -7, 7, -7, 0, 5}, b{2, 2, -2, -2, -3, 0};
  const Scalars flipped = [](auto& x, auto&) { return ~x; };
  for (DType dtype : {i16, i64}) {
    expect_exactly(kQuotient, dtype, a, b, {3, -3, -3, 3, 0, 0});
    expect_exactly(kRemainder, dtype, a, b, {1, -1, 1, -1, 0, 0});
    expect_exactly(kSign, dtype, a, b, {1, -1, 1, -1, 0, 1});
    expect_exactly(flipped, dtype, a, b, {-8, 6, -8, 6, -1, -6});
  }
  expect_exactly(flipped, u8, {0, 200}, {0, 0}, {255, 55});
  expect_exactly(kSign, u8, {0, 200}, {0, 0}, {0, 1});
  const Var i("i");
  CHECK((~(i < 3)).same_as(!(i < 3)));
  CHECK((cast(i8, i) & ~Expr(7)).dtype() == i8);
  CHECK(simplify(trunc_div(i, 4), {{i, 0, 99}}).same_as(i / 4));
  CHECK(ir::is_false(isinf(i)));
}

TEST_CASE("the exact functions, on floats") {
  const std::vector<double> a{7.5, -7.5, -1, -0.0, 0, -4, HUGE_VAL, -HUGE_VAL, 3, 3};
  const std::vector<double> b{-2, 2, 4, 3, -3, 2, 2, 2, 0, -HUGE_VAL};
  for (DType dtype : {f16, bf16, f32, f64}) {
    expect_exactly(kQuotient, dtype, a, b,
                   {-3, -3, -0.0, -0.0, -0.0, -2, HUGE_VAL, -HUGE_VAL, HUGE_VAL, -0.0});
    expect_exactly(kRemainder, dtype, a, b, {1.5, -1.5, -1, -0.0, 0, -0.0, NAN, NAN, NAN, 3});
    const std::vector<double> c{0.001, -0.001, 7.5, 0, -0.0, HUGE_VAL, -HUGE_VAL, NAN, 6e4};
    expect_exactly(kSign, dtype, c, c, {1, -1, 1, 0, -0.0, 1, -1, NAN, 1});
    expect_exactly([&](auto& x, auto&) { return cast(dtype, isinf(x)); }, dtype, c, c,
                   {0, 0, 0, 0, 0, 1, 1, 0, 0});
  }
  // In f16 the quotient would round up to 1023.
  expect_exactly(kQuotient, f16, {3068}, {3}, {1022});
}

TEST_CASE("bitcast keeps every bit, those of a NaN too") {
  for (const auto& [real, whole] : {std::pair(f16, u16), {bf16, i16}, {f32, i32}, {f64, i64}}) {
    const Array bits = operand_pairs(whole, 5000)[1];
    const Scalars there_and_back = [&](auto& x, auto&) { return bitcast(whole, bitcast(real, x)); };
    for (const Array& got :
         {mapped(there_and_back, bits, bits), evaluated(there_and_back, bits, bits)}) {
      CHECK(std::memcmp(got.data(), bits.data(), bits.size() * whole.bytes()) == 0);
    }
  }
  expect_exactly([](auto& x, auto&) { return bitcast(f32, bitcast(u32, x) + (1 << 23)); }, f32,
                 {1, -3}, {0, 0}, {2, -6});
  expect_exactly([](auto& x, auto&) { return cast(f16, bitcast(bf16, x)); }, f16, {1.875}, {0},
                 {1});
  CHECK(bitcast(f32, 0x3f800000).same_as(cast(f32, 1)));
  CHECK(bitcast(i64, 2.0).as_int() == int64_t{1} << 62);
  CHECK(bitcast(u8, cast(i8, -1)).as_int() == 255);
  CHECK(to_string(bitcast(f64, Var("i"))) == "bitcast(f64, i)");
}

TEST_CASE("a function refuses a type that it has no meaning for") {
  const Var i("i");
  refuses<DefinitionError>([&] { bitcast(f32, i); }, {"bitcast", "i64", "32 bits"});
  refuses<DefinitionError>([&] { bitcast(u8, i < 1); }, {"bitcast", "boolean"});
  refuses<DefinitionError>([&] { bitcast(f16, 70000); }, {"bitcast", "does not fit"});
  refuses<DefinitionError>([&] { ~cast(f32, i); }, {"operator ~", "integers"});
  refuses<DefinitionError>([&] { sigmoid(i < 1); }, {"sigmoid", "boolean"});
  refuses<DefinitionError>([&] { atan2(cast(f32, i), cast(f64, i)); }, {"atan2", "cannot mix"});
}

TEST_CASE("the tuner's copies of a definition keep its functions") {
  const Tensor x = placeholder({3}, f32, "x");
  const Tensor y = compute({3}, [&](Var i) {
    return atan2(softplus(x(i)), 2) + trunc_mod(x(i), 2) +
           bitcast(f32, bitcast(i32, x(i)) & INT32_MAX);
  });
  const Array values = row({-2.5, 0.25, 3}, f32);
  for (const auto precision : {ir::Precision::AsWritten, ir::Precision::Wide}) {
    const auto copy = ir::read_definition(ir::write_definition({x, y}), precision);
    expect_close(evaluate({copy[1]}, {{copy[0], values}})[0],
                 to_doubles(evaluate({y}, {{x, values}})[0]), 1e-6);
  }
}

TEST_CASE("a power that a float can hold is exact") {
  for (DType dtype : {f32, f64}) {
    std::vector<double> bases, exponents, powers;
    for (int base = -40; base <= 40; ++base) {
      double power = 1;
      for (int n = 0; n < 60 && std::abs(power) < (dtype == f32 ? 0x1p24 : 0x1p53); ++n) {
        bases.push_back(base);
        exponents.push_back(n);
        powers.push_back(std::exchange(power, power * base));
      }
    }
    for (int n = dtype == f32 ? -149 : -1074; n < 1030; ++n) {
      bases.push_back(2);
      exponents.push_back(n);
      powers.push_back(std::ldexp(1, n));
    }
    for (const Target& target : host_and_baseline()) {
      const Scalars power = [](auto& x, auto& y) { return pow(x, y); };
      expect_same(mapped(power, row(bases, dtype), row(exponents, dtype), 8, target),
                  row(powers, dtype));
    }
  }
}

TEST_CASE("a small constant power is written out, but not in its definition") {
  const Tensor x = placeholder({4}, f32, "x");
  const Tensor y = compute({4}, [&](Var i) { return pow(x(i), 3); }, "y");
  CHECK(y->values[0]->op == ir::Op::Pow);
  CHECK_THAT(to_string(lower(Schedule({y}), {x, y})), containing("y[i] = x[i] * x[i] * x[i]"));
  const ir::Buffer z("z", {}, f32);
  CHECK_THAT(to_string(Function("square", {z}, ir::store(z, {}, pow(z(), 2)))),
             containing("z[] * z[]"));
}

TEST_CASE("an exponent that a schedule makes constant rounds as before") {
  for (DType dtype : {f32, f64}) {
    const Tensor x = placeholder({64}, dtype, "x");
    const Tensor seven = compute({}, [&] { return cast(dtype, 7); }, "seven");
    const Tensor y =
        compute({64, 8}, [&](Var i, Var j) { return pow(x(i), j) + pow(x(i), seven()); }, "y");
    const Array values = random_between({64}, dtype, 0.5, 2);
    const Array plain = junk({64, 8}, dtype), unrolled = junk({64, 8}, dtype);
    Schedule s({y});
    build(s, {x, y})(values, plain);
    s[seven].compute_inline();
    s[y].unroll(s[y].axes()[1]);
    build(s, {x, y})(values, unrolled);
    expect_same(unrolled, plain);
  }
}

}  // namespace
}  // namespace tenter::testing

// A program that had these names before Tenter did.
namespace program {

tenter::Expr sigmoid(tenter::Expr x) {
  return x + 1;
}  // NOLINT(performance-unnecessary-value-param)
tenter::Expr operator~(const tenter::Expr& x) { return x + 2; }
template <class T>
T sign(T x) {
  return x + 3;
}

}  // namespace program

TEST_CASE("a program's own functions, and C's, win over Tenter's") {
  using namespace tenter;
  using namespace program;
  const Var i("i");
  const Expr x = i * 2;
  CHECK(sigmoid(i).same_as(i + 1));
  CHECK(sigmoid(x).same_as(x + 1));
  CHECK(sigmoid(1).as_int() == 2);
  CHECK((~x).same_as(x + 2));
  CHECK(sign(x).same_as(x + 3));
  CHECK(to_string(softplus(x)) == "softplus(f32(i * 2))");

  STATIC_REQUIRE(std::is_same_v<decltype(log1p(0.5)), double>);
  STATIC_REQUIRE(std::is_same_v<decltype(erfc(1)), double>);
  STATIC_REQUIRE(std::is_same_v<decltype(atan2(1, 2.0F)), double>);
  STATIC_REQUIRE(std::is_floating_point_v<decltype(tan(0.5F))>);
  STATIC_REQUIRE(std::is_same_v<decltype(~1), int>);
  CHECK(isinf(HUGE_VAL) == true);
}
