// `fma` rounds once: in every float type, on every target, in both oracles and in constants.
#include <cmath>

#include "rounding/targets.h"
#include "tenter/tenter.h"
#include "testing/files.h"

using namespace tenter;
using namespace tenter::testing;

namespace own_function {
Expr fma(const Expr& a, const Expr& b, const Expr& c) { return a * b - c; }
Expr use(const Expr& x) { return fma(x, 2, x); }
}  // namespace own_function

namespace own_template {
template <class T>
T fma(T a, T b, T c) {
  return a * b - c;
}
Expr use(const Expr& x) { return fma(x, x, x); }
}  // namespace own_template

namespace {

struct FmaCase {
  double a, b, c, want;
};

// Cases worked out by hand, for a type whose numbers after 1 are `ulp` apart.
std::vector<FmaCase> hard_cases(double ulp, double tiny) {
  const double odd = 1 + ulp, tie = 1.5 * odd;  // halfway between two numbers
  return {{odd, 1 - ulp, -1, -ulp * ulp},       // a rounded product would cancel
          {1.5, odd, 0, tie + ulp / 2},
          {1.5, odd, -tiny, tie - ulp / 2},  // a rounded sum would lose what breaks the tie
          {-1.5, odd, tiny, -tie + ulp / 2},
          {1.5, 1 + 3 * ulp, tiny, 1.5 + 5 * ulp},
          {INFINITY, 2, -1, INFINITY},
          {INFINITY, 0, 1, NAN},
          {0, -1, tiny, tiny},
          {0, -1, -0.0, -0.0}};
}

}  // namespace

TEST_CASE("fma: it rounds once") {
  const auto [dtype, ulp, tiny] =
      GENERATE(table<DType, double, double>({{f16, 0x1p-10, 0x1p-24},
                                             {bf16, 0x1p-7, 0x1p-120},
                                             {f32, 0x1p-23, 0x1p-120},
                                             {f64, 0x1p-52, 0x1p-999}}));
  INFO(dtype.name());
  std::vector<FmaCase> cases = hard_cases(ulp, tiny);
  // A double cannot hold f64's ties, so those cases take the C library's answer.
  for (FmaCase& one : cases) one.want = dtype == f64 ? std::fma(one.a, one.b, one.c) : one.want;
  std::vector<double> operands, wanted;
  for (const auto& [a, b, c, want] : cases) {
    operands.insert(operands.end(), {a, b, c});
    wanted.push_back(want);
    const Expr folded = fma(cast(dtype, a), cast(dtype, b), cast(dtype, c));
    CHECK((std::isnan(want) || folded.same_as(cast(dtype, want))));
  }
  const auto n = std::ssize(cases);
  const Tensor X = placeholder({n, 3}, dtype, "X");
  const Tensor Y = compute({n}, [&](Var i) { return fma(X(i, 0), X(i, 1), X(i, 2)); }, "Y");
  const Array x = from_doubles(operands, {n, 3}, dtype), want = from_doubles(wanted, {n}, dtype);
  expect_same_bits(evaluate({Y}, {{X, x}})[0], want);
  for (const Target& target : every_target()) {
    INFO(target.name());
    expect_same_bits(result_of(auto_schedule({Y}, target), X, x, target), want);
  }
  expect_same_bits(result_of(Schedule(Y), X, x, Target::host()), want);
}

TEST_CASE("fma: the cache does not give it the code of a sum that may round twice") {
  const Tensor X = placeholder({6}, f32, "X");
  const Expr first_two = X(0) * X(1) + X(2) * X(3);
  const Tensor written = compute({}, [&] { return first_two + X(4) * X(5); }, "Y");
  const Tensor fused = compute({}, [&] { return fma(X(4), X(5), first_two); }, "Y");
  const Array x = from_doubles({-1, 1, 0, 0, 1 + 0x1p-23, 1 - 0x1p-23}, {6});
  const TemporaryFolder folder;
  set_cache_folder(folder.path());
  for (const Target& target : every_target()) {
    result_of(Schedule(written), X, x, target);
    CHECK(to_doubles(result_of(Schedule(fused), X, x, target))[0] == -0x1p-46);
  }
  set_cache_folder({});
}

TEST_CASE("fma: the cache does not fuse loops that only print like a sum") {
  const Tensor X = placeholder({2, 2}, f32, "X");
  const Axis k = reduce_axis(2, "k");
  const Tensor Y = scatter({}, k, {}, X(k, 0) * X(k, 1), {.name = "Y"});
  const Function summed = lower(Schedule(Y), {X, Y});
  const ir::Buffer x("X", {2, 2}, f32), y("Y", {}, f32);
  const Var i("k");
  const ir::Stmt add = ir::store(y, {}, y() + x(i, 0) * x(i, 1));
  const Function by_hand("kernel", {x, y},
                         ir::sequence({ir::store(y, {}, 0), ir::loop(i, 2, add)}));
  REQUIRE(to_string(by_hand) == to_string(summed));

  const TemporaryFolder folder;
  set_cache_folder(folder.path());
  compile(summed);
  const Array result = junk({}, f32);
  compile(by_hand)(from_doubles({-1, 1, 1 + 0x1p-23, 1 - 0x1p-23}, {2, 2}), result);
  set_cache_folder({});
  CHECK(result.values<float>()[0] == 0);
}

TEST_CASE("fma: its types and its text") {
  const Var i("i");
  const Expr x = placeholder({4}, f64, "X")(i), y = placeholder({4}, f32, "Y")(i);
  CHECK(to_string(fma(x, 0.1, x)) == "fma(X[i], 0.1, X[i])");
  CHECK(fma(0.5, i, x).dtype() == f64);
  CHECK(fma(i, 0.5, 1).dtype() == f32);
  CHECK(fma(i, i, 1).same_as(i * i + 1));
  refuses<DefinitionError>([&] { fma(x, y, 1); }, {"fma", "Use cast"});
  refuses<DefinitionError>([&] { fma(x, x > 0, 1); }, {"fma needs a number"});
}

TEST_CASE("fma: a program's own, and the C library's, keep their meaning") {
  const Expr x = placeholder({}, f32, "X")();
  CHECK(own_function::use(x).same_as(x * 2 - x));
  CHECK(own_template::use(x).same_as(x * x - x));
  static_assert(std::is_same_v<decltype(fma(1.0, 2.0, 3.0)), double>);
  static_assert(std::is_same_v<decltype(fma(1, 2.0F, 3)), double>);
}

TEST_CASE("fma: its gradient") {
  const Tensor X = placeholder({3}, f32, "X"), head = placeholder({}, f32, "head");
  const Tensor Y = compute({}, [&] { return fma(X(0), X(1), X(2)); }, "Y");
  const std::vector<Array> got = evaluate(
      gradient(Y, {X}, head), {{X, from_doubles({3, 5, 7}, {3})}, {head, from_doubles({2}, {})}});
  expect_close(got[0], {10, 6, 2}, 0);
}
