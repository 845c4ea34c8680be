// What the CPU back end computes: exact operations, and the error of the approximate ones.
#include "codegen/llvm/features.h"
#include "codegen/operations.h"
#include "ir/dtypes.h"
#include "ir/machine.h"

namespace tenter::testing {
namespace {

// The CPU with the fewest instructions whose code this machine runs.
Target baseline() {
  return Target::cpu(codegen::is_x86(ir::machine_of(Target::host())) ? "x86-64" : "generic");
}

Array mapped(const Array& input, const std::function<Expr(const Expr&)>& f, int64_t lanes,
             const Target& target = Target::host()) {
  const ir::Buffer x("x", {input.size()}, input.dtype());
  const ir::Buffer y("y", {input.size()}, f(x(0)).dtype());
  const Array output = junk({input.size()}, y.dtype());
  const auto body = [&](const Expr& i) { return ir::store(y, {i}, f(x(i))); };
  jit(target)(finished({x, y}, in_lanes(input.size(), lanes, body)), {input, output}, {});
  return output;
}

TEST_CASE("every exact operation on every type equals the interpreter's") {
  for (DType dtype : ir::kDTypes) expect_exact_operations(dtype, {1, 8}, jit());
}

TEST_CASE("narrow floats and rounding need no special instructions") {
  for (DType dtype : {f16, bf16, f32, f64, u64})
    expect_exact_operations(dtype, {1, 3}, jit(baseline()));
}

TEST_CASE("a cast to a narrow float rounds once") {
  const Array x = from_doubles(
      {1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-11, 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-8}, {4}, f64);
  for (int64_t lanes : {1, 4}) {
    expect_close(mapped(
                     x, [](const Expr& v) { return cast(f16, v); }, lanes),
                 {1 + 0x1p-10, 1, 1 + 0x1p-8, 1 + 0x1p-8}, 0);
    expect_close(
        mapped(x, [](const Expr& v) { return cast(bf16, v); }, lanes), {1, 1, 1 + 0x1p-7, 1}, 0);
  }
}

TEST_CASE("every f16 survives f32, and each operation on one rounds") {
  const Array x({65536}, f16);
  for (int bits = 0; bits < 65536; ++bits) static_cast<uint16_t*>(x.data())[bits] = bits;
  std::vector<double> want;
  for (double v : to_doubles(x)) want.push_back(Half(double{Half(double{Half(v * v)} + v)} * 3));
  for (const Target& target : {Target::host(), baseline()}) {
    expect_close(
        mapped(x, [](const Expr& v) { return cast(f32, v); }, 8, target), to_doubles(x), 0);
    expect_close(mapped(x, [](const Expr& v) { return (v * v + v) * 3; }, 8, target), want, 0);
  }
}

TEST_CASE("integer division rounds down, and rounding goes to even") {
  const Array x = from_doubles({-1, -10}, {2}, i32);
  const Array halves = from_doubles({0.5, 1.5, 2.5, -0.5}, {4});
  for (int64_t lanes : {1, 2}) {
    expect_close(mapped(x, [](const Expr& v) { return (10 * v + 5) / 10; }, lanes), {-1, -10}, 0);
    expect_close(mapped(x, [](const Expr& v) { return (48 * v + 241) / 16; }, lanes), {12, -15}, 0);
    const Array rounded = mapped(halves, [](const Expr& v) { return round(v); }, lanes);
    expect_close(rounded, {0, 2, 2, 0}, 0);
    CHECK(std::signbit(to_doubles(rounded)[3]));
  }
}

TEST_CASE("any byte but 0 is a true boolean") {
  const Array x({4}, boolean);
  std::memcpy(x.data(), "\x00\x01\x02\x80", 4);
  expect_close(mapped(x, [](const Expr& v) { return cast(i32, v); }, 4), {0, 1, 1, 1}, 0);
}

struct Approximate {
  const char* name;
  Expr (*build)(const Expr&);
  long double (*exact)(long double);
  double ulps;  // a little above the errors in docs/accuracy.md
};

template <class T>
Array hard_arguments() {
  constexpr int kEach = 40'000;
  std::vector<T> values = edge_values<T>();
  std::mt19937_64 engine(1);
  for (int i = 0; i < kEach; ++i) {
    const double unit = std::uniform_real_distribution<>(-1, 1)(engine);
    const uint64_t bits = engine();
    std::memcpy(&values.emplace_back(), &bits, sizeof(T));
    for (double scale : {2.0, 7.0, 110.0, 750.0, 2e6}) values.push_back(T(unit * scale));
    values.push_back(T(1 + unit / 2));
    values.push_back(T(static_cast<long double>(bits % 700'000) * std::acos(0.0L)));
  }
  return Array::from(values, {std::ssize(values)});
}

// Infinite if a special value or the sign of a zero is wrong.
template <class T>
double error_in_ulps(T got, long double want) {
  using Limits = std::numeric_limits<T>;
  if (want == 0 || !std::isfinite(T(want))) return is_identical(got, T(want)) ? 0 : HUGE_VAL;
  const int exponent = std::max(std::ilogb(want), Limits::min_exponent - 1) - (Limits::digits - 1);
  return std::isnan(got) ? HUGE_VAL : double(std::abs(got - want) / std::ldexp(1.0L, exponent));
}

template <class T>
void expect_accurate(const Approximate& f) {
  const Array x = hard_arguments<T>();
  const std::span<T> arguments = x.values<T>();
  std::vector<long double> exact;
  for (T argument : arguments) exact.push_back(f.exact(argument));
  for (const Target& target : {Target::host(), baseline()}) {
    const Array vector = mapped(x, f.build, 8, target);
    const Array scalar = mapped(x, f.build, 1, target);
    const std::span<T> results = vector.values<T>();
    std::pair<double, T> worst;
    for (size_t i = 0; i < exact.size(); ++i) {
      worst = std::max(worst, {error_in_ulps(results[i], exact[i]), arguments[i]});
    }
    INFO(fmt::format("{} of {} on {}, at {}", f.name, x.dtype().name(), target.name(),
                     worst.second));
    CHECK(worst.first <= f.ulps);
    CHECK(std::ranges::equal(results, scalar.values<T>(), is_identical<T>));
  }
}

TEST_CASE("elementary functions are accurate, and the same in scalar and vector code") {
  for (const Approximate& f : std::vector<Approximate>{{"exp", exp, expl, 1.5},
                                                       {"log", log, logl, 1.5},
                                                       {"tanh", tanh, tanhl, 3},
                                                       {"erf", erf, erfl, 2},
                                                       {"sin", sin, sinl, 2.5},
                                                       {"cos", cos, cosl, 2.5}}) {
    expect_accurate<float>(f);
    expect_accurate<double>(f);
  }
}

TEST_CASE("elementary functions call nothing for ordinary arguments") {
  const ir::Buffer x("x", {8}, f32);
  const auto body = [&](const Expr& i) { return ir::store(x, {i}, exp(log(tanh(erf(x(i)))))); };
  const Function function = finished({x}, in_lanes(8, 8, body));
  const auto code =
      codegen::compile_for_cpu(function, ir::machine_of(Target::cpu("znver3", "x86_64-linux-gnu")));
  CHECK(code->source(Code::Assembly).find("call") == std::string::npos);
}

TEST_CASE("pow is C's, and narrow floats take their functions from f32") {
  for (DType dtype : {f16, bf16, f32, f64}) {
    const Array x = random_between({21}, dtype, 0.5, 2);
    std::vector<double> want;
    for (double v : to_doubles(x)) want.push_back(std::pow(v, v) + std::exp(v));
    expect_close(mapped(
                     x, [](const Expr& v) { return pow(v, v) + exp(v); }, 4),
                 want, dtype.bits() == 16 ? 1e-2 : 1e-6);
  }
}

}  // namespace
}  // namespace tenter::testing
