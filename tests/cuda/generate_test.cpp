// The CUDA text: arithmetic in every type, names, wide accesses and atomics.
#include <limits>

#include "cuda/gpu_check.h"
#include "ir/dtypes.h"

namespace tenter::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

template <class T>
std::vector<T> edge_values() {
  std::vector<T> values;
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    for (const int64_t v : {0, 1, -1, 2, -3, 7, -12, 31, 32, 63, 64, 100, 2049, (1 << 24) + 257}) {
      values.push_back(static_cast<T>(v));
    }
    values.insert(values.end(), {Limits::min(), Limits::max(),
                                 static_cast<T>((int64_t{257} << 53) + 1)});  // just past a tie
  } else {
    for (const double v :
         {0.0, -0.0, 0.5, 1.5, 2.5, -0.5, -7.25, 100.0, 255.5, -129.0, 3e9, -1e19, 1e-40,
          1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-8 + 0x1p-40, 1 + 0x1p-8, kInfinity, -kInfinity, kNan}) {
      values.push_back(static_cast<T>(v));
    }
  }
  return values;
}

Tuple exact_operations(const Expr& a, const Expr& b) {
  Tuple all = {a == b, a != b, select(a != b, b, a)};
  for (const DType to : ir::kDTypes) all.push_back(cast(to, a));
  if (a.dtype() == boolean) {
    all.insert(all.end(), {a && b, a || b, !a, (!(a && b)) == (a || !b)});
    return all;
  }
  all.insert(all.end(),
             {a < b, a <= b, a + b, a - b, a * b, a / b, a % b, -a, -(-a), abs(a), a / 4, a % 7,
              a - (b - a), a * (b / a), a / (b * a), a + 1 < a, minimum(a, b), maximum(a, b)});
  all.insert(all.end(), {sign(a), isinf(a), trunc_div(a, b), trunc_mod(a, b)});
  for (const DType to : ir::kDTypes) {
    if (to != boolean && to.bits() == a.dtype().bits()) all.push_back(bitcast(to, a));
  }
  if (a.dtype().is_float()) {
    all.insert(all.end(), {floor(a), ceil(a), round(a), sqrt(a), isnan(a), a < kInfinity});
  } else {
    all.insert(all.end(), {~a, a & b, a | b, a ^ b, a << b, a >> b, (a * b + a) / b, (a | b) & 5});
  }
  return all;
}

void expect_operations_right(DType dtype, Tuple (*operations)(const Expr&, const Expr&),
                             double tolerance) {
  INFO(dtype.name());
  with_type(dtype, [&]<class T>(T) {
    const std::vector<T> values = edge_values<T>();
    const int64_t n = std::ssize(values);
    const Tensor a = placeholder({n}, dtype, "a");
    const auto results =
        compute_tuple({n, n}, [&](Var i, Var j) { return operations(a(i), a(j)); }, "r");
    Schedule s(results);
    spread(s[results[0]]);
    const Kernel kernel = expect_right(s, {{a, Array::from(values, {n})}}, results, tolerance);
    if (cuda::has_nvrtc()) CHECK(occurrences(kernel.source(Code::Ptx), ".entry") == 1);
  });
}

TEST_CASE("CUDA arithmetic is exactly the language's, in every type") {
  for (const DType dtype : ir::kDTypes) expect_operations_right(dtype, exact_operations, 0);
}

TEST_CASE("CUDA mathematical functions are close in every float type") {
  const auto functions = [](const Expr& a, const Expr& b) -> Tuple {
    return {exp(a),       log(a),   tanh(a),  erf(a),  sin(a),      cos(a),      pow(a, b),
            pow(a, -2.5), expm1(a), log1p(a), erfc(a), sigmoid(a),  softplus(a), rsqrt(a),
            tan(a),       asin(a),  acos(a),  atan(a), atan2(a, b), sinh(a),     cosh(a)};
  };
  for (const DType dtype : {f16, bf16, f32, f64}) {
    expect_operations_right(dtype, functions, dtype.bits() == 16 ? 1e-2 : 1e-6);
  }
}

TEST_CASE("CUDA literals round once, and a half rounds after every operation") {
  const Tensor z = placeholder({3}, f16, "z");
  const auto results = compute_tuple(
      {3},
      [&](Var i) -> Tuple {
        return {cast(f16, 65535) * z(i),          cast(f16, 1 + 0x1p-11 + 0x1p-40),
                cast(bf16, 1 + 0x1p-8 + 0x1p-40), (z(i) + 2048) - 2048,
                cast(i64, INT64_MIN) + i,         cast(i32, INT32_MIN) / cast(i32, i - 1)};
      },
      "r");
  Schedule s(results);
  spread(s[results[0]]);
  expect_right(s, {{z, from_doubles({0, 1, 0.5}, {3}, f16)}}, results, 0);
}

TEST_CASE("CUDA indices keep their parentheses, wrap, and are 32-bit only where they fit") {
  const Tensor a = placeholder({10}, f32, "a");
  const auto results = compute_tuple(
      {4},
      [&](Var i) -> Tuple {
        return {a(5 * (i % 2)), a((i * int64_t{0x61c8864680b583eb} + 7) % 10), a((i - 2) / 3 + 1)};
      },
      "r");
  Schedule s(results);
  spread(s[results[0]]);
  expect_right(s, random_inputs({a}), results, 0);

  const auto source_for = [](int64_t rows) {
    const Tensor b =
        compute({rows, 32769}, [](Var i, Var j) { return cast(i8, (i + j) % 127); }, "b");
    Schedule big(b);
    spread(big[b], 1024);
    const std::string source = build(big, {b}, cuda_target()).source(Code::Cuda);
    return source.substr(source.find("__global__"));
  };
  CHECK(occurrences(source_for(1000), "u64") == 0);
  CHECK(occurrences(source_for(65536), "u64") > 0);
}

TEST_CASE("CUDA text is linear in the expression, and a user's names stay text") {
  const std::string name =
      GENERATE("*/ \"\n#error", "int", "threadIdx", "tn_shared", "", "9 é", "t0");
  const Tensor a = placeholder({7}, i32, name);
  const Tensor b = compute({7},
                           [&](Var i) {
                             Expr x = a(i);
                             for (int round = 0; round < 60; ++round) x = x * x + x;
                             return x;
                           },
                           {.name = name, .axes = {name}});
  Schedule s(b);
  s[b].bind(s[b].axes()[0], Gpu::ThreadX);
  CHECK(expect_right(s, random_inputs({a}), {b}).source(Code::Cuda).size() < 6000);
}

TEST_CASE("CUDA vectors of narrow types and odd lengths") {
  const DType dtype = GENERATE(i8, u8, f16, boolean);
  const int64_t lanes = GENERATE(2, 3, 4);
  const Tensor a = placeholder({64, lanes}, dtype, "a");
  const auto results = compute_tuple(
      {64, lanes},
      [&](Var i, Var j) -> Tuple {
        return {dtype == boolean ? !a(i, j) : a(i, j) + 1, cast(dtype, dtype == u8 ? 171 : -3)};
      },
      "r");
  Schedule s(results);
  const auto [i, j] = s[results[0]].axes<2>();
  s[results[0]].bind(i, Gpu::ThreadX).vectorize(j);
  expect_right(s, random_inputs({a}), results, 0);
}

TEST_CASE("CUDA vectors are wide, and right at any alignment, length and padding") {
  const Var n = size("n");
  const Tensor a = placeholder({n}, f32, "a"), scale = placeholder({}, f32, "scale");
  const int64_t shift = GENERATE(0, 1, 4);
  const Tensor b = compute(
      {n + 2 * shift},
      [&](Var i) { return select(i >= shift && i < n + shift, a(i - shift), 0) * scale(); }, "b");
  Schedule s(b);
  const auto [block, thread, lane] = s[b].split(s[b].axes()[0], 32, 8);
  s[b].bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX).vectorize(lane);
  const Kernel kernel = build(s, {a, scale, b}, cuda_target());
  for (const int64_t length : {0, 1, 128, 257, 510}) {  // a fenced array ends on a page boundary
    expect_runs_right(kernel, {{a, random_array({length})}, {scale, random_array({})}}, {b}, 0);
  }
  if (!cuda::has_nvrtc()) return;
  const std::string ptx = kernel.source(Code::Ptx);
  // One element off, the loads from an aligned array are never aligned.
  CHECK((occurrences(ptx, "ld.global.nc.v4") >= 2) == (shift != 1));
  CHECK(occurrences(ptx, "st.global.v4") >= 2);
  CHECK(cuda::resources(kernel)[0].local_bytes == 0);
}

TEST_CASE("CUDA scatters are atomic in every type") {
  for (const DType dtype : ir::kDTypes) {
    INFO(dtype.name());
    const Tensor bin = placeholder({200}, i32, "bin"), value = placeholder({200}, dtype, "value");
    const Axis k = reduce_axis(200, "k");
    const Reducer largest({cast(dtype, 0)}, [&](const Tuple& a, const Tuple& b) {
      return Tuple{dtype == boolean ? a[0] || b[0] : maximum(a[0], b[0])};
    });
    std::vector<Tensor> results = {scatter({7}, k, {bin(k)}, value(k), {.combine = largest})};
    if (dtype != boolean) results.push_back(scatter({7}, k, {bin(k)}, value(k)));
    Schedule s(results);
    for (const Tensor& result : results) {
      const auto [block, thread] = s[result].split(k, 64);
      s[result].bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
    }
    const Array values = from_doubles(to_doubles(random_between({200}, i8, 0, 5)), {200}, dtype);
    const Kernel kernel =
        expect_right(s, {{bin, random_between({200}, i32, 0, 7)}, {value, values}}, results, 0);
    if (cuda::has_nvrtc()) CHECK(occurrences(kernel.source(Code::Ptx), "atom.") > 0);
  }
}

TEST_CASE("a CUDA kernel reports an index from data that is out of range") {
  const Tensor a = placeholder({5}, f32, "table"), at = placeholder({3}, i32, "at");
  const Tensor b = compute({3}, [&](Var i) { return a(at(i)); }, "b");
  Schedule s(b);
  spread(s[b]);
  const Kernel kernel =
      expect_right(s, {{a, random_array({5})}, {at, from_doubles({4, 0, 2}, {3}, i32)}}, {b});
  const std::vector<Array> bad = {fenced(random_array({5})), from_doubles({4, 5, -1}, {3}, i32),
                                  junk({3})};
  refuses<ArgumentError>([&] { run_cuda(kernel, bad); }, {"table"});
}

TEST_CASE("a hand-written loop program runs on one GPU thread") {
  const ir::Buffer a("a", {6}, f32), sums("sums", {6}, f32), total("total", {}, f32);
  const Var i("i");
  const ir::Stmt step =
      ir::sequence({ir::store(total, {}, total() + a(i)), ir::store(sums, {i}, total())});
  const Function scan(
      "scan", {a, sums},
      ir::allocate(total, ir::sequence({ir::store(total, {}, 0), ir::loop(i, 6, step)})));
  const Array result = junk({6});
  run_cuda(compile(scan, cuda_target()), {from_doubles({3, 1, 4, 1, 5, 9}, {6}), result});
  expect_close(result, {3, 4, 8, 9, 14, 23}, 0);
}

TEST_CASE(
    "CUDA source: a concatenation copies whole vectors, but for those that straddle two parts") {
  const Tensor a = placeholder({3, 5}, f32, "a"), b = placeholder({3, 16}, f32, "b"),
               c = placeholder({3, 10}, f32, "c"), joined = ops::concatenate({a, b, c}, 1);
  Schedule s(joined);
  const auto [i, j] = s[joined].axes<2>();
  const auto [thread, lane] = s[joined].split(j, 4);
  s[joined].bind(i, Gpu::BlockX).bind(thread, Gpu::ThreadX).vectorize(lane);
  const Kernel kernel = expect_right(s, random_inputs({a, b, c}), {joined}, 0);
  CHECK(occurrences(kernel.source(Code::Cuda), "tn_copy<4>(") >= 3);
}

}  // namespace
}  // namespace tenter::testing
