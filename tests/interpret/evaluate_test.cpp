// evaluate, against plain C++ loops and values worked out by hand.
#include "tenter/evaluate.h"

#include <limits>

#include "tenter/error.h"
#include "tenter/reduce.h"
#include "tenter/scatter.h"
#include "testing/data.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

// `rule` of two loaded values, so that the constant folder has no part in it.
template <class T, class F>
double loaded(T a, T b, const F& rule) {
  const Tensor X = placeholder({2}, dtype_of<T>(), "X");
  const Tensor Y = compute({}, [&] { return rule(X(0), X(1)); }, "Y");
  return to_doubles(evaluate({Y}, {{X, Array::from<T>({a, b}, {2})}})[0])[0];
}

}  // namespace

TEST_CASE("evaluate: a matmul with init, at sizes found from the inputs") {
  const Var m = size("m"), depth = size("depth");
  const Tensor A = placeholder({2 * m + 1, depth}, f64, "A"), B = placeholder({depth, 3}, f64, "B");
  const Axis k = reduce_axis(depth, "k");
  const Tensor C = compute(
      {2 * m + 1, 3}, [&](Var i, Var j) { return sum(A(i, k) * B(k, j), k, {.init = i + j}); },
      "C");
  for (const int64_t inner : {0, 1, 7}) {
    const Array a = random_array({5, inner}, f64), b = random_array({inner, 3}, f64);
    std::vector<double> want;
    for (int at = 0; at < 15; ++at) {
      want.push_back(at / 3 + at % 3);
      for (int p = 0; p < inner; ++p) {
        want.back() += a.values<double>()[at / 3 * inner + p] * b.values<double>()[p * 3 + at % 3];
      }
    }
    expect_close(evaluate({C}, {{A, a}, {B, b}})[0], want, 1e-14);
  }
}

TEST_CASE("evaluate: integer arithmetic wraps, rounds down and is total") {
  const auto divide = [](Expr a, Expr b) { return a / b; };
  const auto rest = [](Expr a, Expr b) { return a % b; };
  const auto right = [](Expr a, Expr b) { return a >> b; };
  CHECK(loaded<int32_t>(-7, 2, divide) == -4);
  CHECK(loaded<int32_t>(7, -2, rest) == -1);
  CHECK(loaded<int32_t>(7, 0, divide) + loaded<int32_t>(7, 0, rest) == 0);
  CHECK(loaded<int8_t>(-128, -1, divide) == -128);
  CHECK(loaded<int64_t>(std::numeric_limits<int64_t>::min(), -1, divide) == -0x1p63);
  CHECK(loaded<uint64_t>(~uint64_t{0}, uint64_t{1} << 62, divide) == 3);
  CHECK(loaded<uint8_t>(200, 2, [](Expr a, Expr b) { return a * b; }) == 144);
  CHECK(loaded<int16_t>(-5, 40, right) == -1);
  CHECK(loaded<int16_t>(5, -1, right) == 0);
  CHECK(loaded<uint16_t>(5, 16, [](Expr a, Expr b) { return a << b; }) == 0);
}

TEST_CASE("evaluate: floats round once, and keep NaNs") {
  const auto to = [](DType dtype) { return [=](Expr a, Expr) { return cast(dtype, a); }; };
  CHECK(loaded(1 + 0x1p-11 + 0x1p-40, 0.0, to(f16)) == 1 + 0x1p-10);
  CHECK(loaded(1 + 0x1p-11, 0.0, to(f16)) == 1);
  CHECK(loaded(1 + 0x1p-8 + 0x1p-40, 0.0, to(bf16)) == 1 + 0x1p-7);
  CHECK(loaded(0x1.8p-24, 0.0, to(f16)) == 0x1p-23);
  CHECK(std::isinf(loaded(65520.0, 0.0, to(f16))));
  CHECK(std::isnan(loaded(Half::from_bits(0xfc03), Half(), to(bf16))));
  CHECK(loaded(1e10, 0.0, to(i8)) == 127);
  CHECK(loaded(-1.9, 0.0, to(i32)) == -1);
  CHECK(loaded(NAN, 0.0F, to(u32)) == 0);
  CHECK(loaded(2.5, 0.0, [](Expr a, Expr) { return round(a); }) == 2);
  CHECK(loaded(-1.0, 3.0, [](Expr a, Expr b) { return a % b; }) == 2);
  CHECK(std::isnan(loaded(1.0F, NAN, [](Expr a, Expr b) { return maximum(a, b); })));
  CHECK(loaded(Half(2048), Half(1), [](Expr a, Expr b) { return a + b + b; }) == 2048);
}

TEST_CASE("evaluate: nested, ragged and tuple reductions") {
  const Tensor A = placeholder({4}, i32, "A");
  const Axis k = reduce_axis(4, "k");
  const Reducer ends({INFINITY, -INFINITY}, [](const Tuple& x, const Tuple& y) {
    return Tuple{minimum(x[0], y[0]), maximum(x[1], y[1])};
  });
  const auto results = compute_tuple(
      {4},
      [&](Var i) {
        const Axis tail = reduce_axis(i, 4, "tail");
        return Tuple{sum(A(k) * sum(A(k), k) + A(k), k, {.where = k < i}), argmax(A(tail), tail),
                     ends({A(tail), A(tail)}, tail)[0]};
      },
      "R");
  const auto got = evaluate(results, {{A, Array::from<int32_t>({1, 5, 5, 2}, {4})}});
  expect_close(got[0], {0, 14, 84, 154}, 0);
  expect_close(got[1], {1, 1, 2, 3}, 0);
  expect_close(got[2], {1, 2, 2, 2}, 0);
}

TEST_CASE("evaluate: scatters and gathers check their indices, unless guarded") {
  const Tensor X = placeholder({5}, i32, "X"), T = placeholder({3}, i32, "table");
  const Axis k = reduce_axis(5, "k");
  const std::vector<std::pair<Tensor, Array>> inputs = {
      {X, Array::from<int32_t>({2, 0, 2, 3, 2}, {5})}, {T, Array::from<int32_t>({7, 8, 9}, {3})}};
  const Body<Expr> init = [&](Var i) { return T(i); };
  const Tensor counts = scatter({3}, k, {X(k)}, cast(i32, 1), {.where = X(k) < 3, .init = init});
  const Tensor guarded = compute({5}, [&](Var i) { return select(X(i) < 3, T(X(i)), -1); }, "G");
  expect_close(evaluate({counts}, inputs)[0], {8, 8, 12}, 0);
  expect_close(evaluate({guarded}, inputs)[0], {9, 7, 9, -1, 9}, 0);

  const Tensor gather = compute({5}, [&](Var i) { return T(X(i)); }, "G");
  refuses<ArgumentError>([&] { evaluate({gather}, inputs); }, {"table", "is 3", "below 3"});
  refuses<ArgumentError>([&] { evaluate({scatter({3}, k, {X(k)}, 1, {.name = "bins"})}, inputs); },
                         {"bins", "out of range"});
}

TEST_CASE("evaluate: each result is an array of its own") {
  const Tensor X = placeholder({2}, i32, "X"), Y = compute({2}, [&](Var i) { return X(i) + 1; });
  const Array x = Array::from<int32_t>({4, 5}, {2});
  const std::vector<Array> results = evaluate({X, Y, Y}, {{X, x}});
  x.values<int32_t>()[0] = results[1].values<int32_t>()[0] = 0;
  CHECK(to_doubles(results[0]) == std::vector<double>{4, 5});
  CHECK(to_doubles(results[2]) == std::vector<double>{5, 6});
}

TEST_CASE("evaluate: wrong inputs are named") {
  const Var n = size("n");
  const Tensor A = placeholder({2 * n}, f32, "A");
  const Tensor B = compute({n - 1}, [&](Var i) { return A(i); }, "B");
  const Array a = random_array({4});
  const auto refused = [&](const Tensor& output, const std::vector<std::pair<Tensor, Array>>& in,
                           const std::vector<std::string_view>& words) {
    refuses<ArgumentError>([&] { evaluate({output}, in); }, words);
  };
  refused(B, {}, {"A is read", "inputs"});
  refused(B, {{A, a}, {A, a}}, {"A is given twice"});
  refused(B, {{B, a}}, {"B is computed"});
  refused(B, {{A, random_array({4}, f64)}}, {"for A", "dtype"});
  refused(B, {{A, random_array({2, 2})}}, {"for A", "rank"});
  refused(B, {{A, random_array({5})}}, {"for A", "shape", "f32[5]"});
  refused(B, {{A, random_array({0})}}, {"B", "negative"});
  refused(compute({1}, [](Var) { return size("m"); }, "C"), {}, {"C uses the size m"});
}

TEST_CASE("evaluate: a size in a scatter's combiner must come from an input") {
  const Var n = size("n");
  const Tensor X = placeholder({3}, i64, "X"), N = placeholder({n}, f32, "N");
  const Axis k = reduce_axis(3, "k");
  const Reducer modular({0},
                        [&](const Tuple& a, const Tuple& b) { return Tuple{(a[0] + b[0]) % n}; });
  const Tensor Y = scatter({1}, k, {k / 3}, X(k), {.name = "Y", .combine = modular});
  const Array x = Array::from<int64_t>({3, 4, 5}, {3});
  CHECK(to_doubles(evaluate({Y}, {{X, x}, {N, random_array({7})}})[0])[0] == 5);
  refuses<ArgumentError>([&] { evaluate({Y}, {{X, x}}); }, {"Y uses the size n"});
}

TEST_CASE("evaluate: shared subexpressions and long chains cost no more than their size") {
  const Tensor A = placeholder({2}, u64, "A");
  const Array a = Array::from<uint64_t>({3, 4}, {2});
  const Axis k = reduce_axis(2, "k");
  Expr x = A(0);
  uint64_t want = 3;
  for (int round = 0; round < 60; ++round) {
    x = sum(x * x * A(k), k) + x;
    want = want * want * 7 + want;
  }
  const Array got = evaluate({compute({}, [&] { return x; }, "B")}, {{A, a}})[0];
  CHECK(got.values<uint64_t>()[0] == want);

  Tensor last = A;
  for (int stage = 0; stage < 10'000; ++stage) {
    last = compute({2}, [&](Var i) { return last(i) + 1; }, "step");
  }
  expect_close(evaluate({last}, {{A, a}})[0], {10'003, 10'004}, 0);
}
