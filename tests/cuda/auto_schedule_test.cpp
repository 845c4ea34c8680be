// auto_schedule for CUDA: each form of kernel is right, and is the form that the definition needs.
#include "autoschedule/sketch.h"
#include "gpu_check.h"
#include "target/machine.h"

namespace tenter::testing {
namespace {

Tensor operand(const Shape& shape, DType dtype = f32) { return placeholder(shape, dtype, "X"); }

// A size that gets the schedule of a large call.
Var typically(const std::string& name, int64_t value) { return size(name, {.typical = value}); }

// Checks the automatic schedule, and returns its CUDA source.
std::string expect_automatic(const Inputs& inputs, const std::vector<Tensor>& outputs,
                             double tolerance = 1e-4) {
  const Schedule s = auto_schedule(outputs, cuda_target());
  INFO(s.to_cpp());
  return expect_right(s, inputs, outputs, tolerance).source(Code::Cuda);
}

int launches(const std::string& source) { return occurrences(source, "__global__"); }

Tensor product_of(const Tensor& a, const Tensor& b) {
  const Axis k = reduce_axis(a.shape()[1], "k");
  const auto dot = [&](Var i, Var j) { return sum(cast(f32, a(i, k)) * cast(f32, b(k, j)), k); };
  return compute({a.shape()[0], b.shape()[1]}, dot, "C");
}

TEST_CASE("auto CUDA: maps are one kernel, at any size") {
  const auto [rows, columns] = GENERATE(table<int, int>({{0, 3}, {1, 1}, {13, 3}, {7, 131}}));
  const Tensor x = operand({rows, columns}), bias = operand({columns}, f16);
  const Tensor y =
      compute(x.shape(), [&](Var i, Var j) { return x(i, j) + cast(f32, bias(j)); }, "Y");
  const Tensor z = compute(x.shape(), [&](Var i, Var j) { return maximum(y(i, j), 0); }, "Z");
  CHECK(launches(expect_automatic(random_inputs({x, bias}), {z})) <= 1);
}

TEST_CASE("auto CUDA: a transpose turns squares in registers, or with odd rows in shared memory") {
  const int64_t rows = GENERATE(68, 67);
  const Tensor x = operand({typically("n", 4096), rows, rows - 32});
  const Tensor y = ops::transpose(x, {0, 2, 1});
  const std::string source = expect_automatic({{x, random_array({2, rows, rows - 32})}}, {y});
  CHECK(occurrences(source, "__shared__") == rows % 2);
}

TEST_CASE("auto CUDA: reductions over each choice of axes") {
  const std::vector<int64_t> axes =
      GENERATE(values<std::vector<int64_t>>({{0}, {1}, {2}, {0, 2}, {0, 1, 2}}));
  const Tensor x = operand({3, 67, 131});
  std::vector<Tensor> outputs{ops::reduce(x, ops::Reduction::Mean, axes, true)};
  if (axes.size() == 1) outputs.push_back(ops::reduce(x, ops::Reduction::Argmax, axes));
  CHECK(launches(expect_automatic(random_inputs({x}), outputs)) == std::ssize(outputs));
}

TEST_CASE("auto CUDA: a long reduction with few results is split across blocks") {
  const Tensor x = operand({size("n"), 37});
  const std::vector<int64_t> axes = GENERATE(values<std::vector<int64_t>>({{0}, {0, 1}}));
  const Tensor total = ops::reduce(x, ops::Reduction::Sum, axes);
  CHECK(launches(expect_automatic({{x, random_array({2053, 37})}}, {total}, 1e-3)) == 2);
}

TEST_CASE("auto CUDA: a long product on the matrix units is split across blocks") {
  const Tensor a = operand({16, 1024}, f16), b = operand({1024, 17}, f16), c = product_of(a, b);
  Trial last({{"stage2.warps", 1000}});
  const Schedule s = autoschedule::sketch({c}, target::machine_of(cuda_target()), last);
  const std::string source = expect_right(s, random_inputs({a, b}), {c}, 1e-3).source(Code::Cuda);
  CHECK(launches(source) == 2);
  CHECK(occurrences(source, "tn_mma") > 0);
}

TEST_CASE("auto CUDA: a row-wise chain is one kernel") {
  const int64_t length = GENERATE(1, 13, 259);
  const Tensor x = operand({5, length}), gamma = operand({length}), beta = operand({length});
  CHECK(launches(expect_automatic(random_inputs({x}), {ops::softmax(x)})) == 1);
  CHECK(launches(expect_automatic(random_inputs({x}), {ops::softmax(x, 0)})) == 1);
  CHECK(launches(expect_automatic(random_inputs({gamma}), {ops::softmax(gamma)})) == 1);
  CHECK(launches(expect_automatic(random_inputs({x, gamma, beta}),
                                  {ops::layer_norm(x, gamma, beta)})) == 1);
}

TEST_CASE("auto CUDA: a product takes its epilogue with it") {
  const DType dtype = GENERATE(f32, f16, bf16);
  const Tensor a = operand({37, 43}, dtype), b = operand({43, 67}, dtype), bias = operand({67});
  const Tensor c = product_of(a, b);
  const Tensor d =
      compute({67, 37}, [&](Var j, Var i) { return maximum(c(i, j) + bias(j), 0); }, "D");
  for (const Tensor& output : {c, d}) {
    const std::string source = expect_automatic(random_inputs({a, b, bias}), {output});
    CHECK(launches(source) == 1);
    CHECK((occurrences(source, "tn_mma") > 0) == (dtype != f32));
  }
}

TEST_CASE("auto CUDA: the tiles of large products are right at small sizes too") {
  const DType dtype = GENERATE(f32, f16);
  const Var m = size("m"), n = size("n");
  const Tensor a = operand({m, 67}, dtype), b = operand({67, n}, dtype), c = product_of(a, b);
  const Inputs inputs{{a, random_array({13, 67}, dtype)}, {b, random_array({67, 37}, dtype)}};
  CHECK(occurrences(expect_automatic(inputs, {c}), "tn_copy_async") > 0);
}

TEST_CASE("auto CUDA: convolutions, correlations and a product of a matrix with itself") {
  const Tensor a = operand({1, 8, 9, 11}), b = operand({1, 8, 9, 11}), w = operand({8, 4, 3, 3});
  const Tensor conv = ops::conv2d(a, w, {.padding = 1, .groups = 2});
  const Tensor cost = ops::correlation(a, b, {.max_displacement = 2, .padding = 2});
  CHECK(launches(expect_automatic(random_inputs({a, w}), {conv})) == 1);
  CHECK(launches(expect_automatic(random_inputs({a, b}), {cost})) == 1);
  const Tensor square = operand({23, 23}), other = operand({23, 23});
  const Axis k = reduce_axis(23, "k");
  const auto residual = [&](Var i, Var j) {
    return sum(square(i, k) * other(k, j), k, {.init = square(i, j)});
  };
  expect_automatic(random_inputs({square, other}), {compute({23, 23}, residual, "residual")});
  expect_automatic(random_inputs({square}), {product_of(square, square)});
}

TEST_CASE("auto CUDA: symbolic sizes") {
  const Var m = size("m"), n = size("n");
  const Tensor x = operand({m, n}), y = operand({n, m});
  const std::vector<Tensor> outputs{ops::softmax(x), ops::reduce(x, ops::Reduction::Sum, {0, 1}),
                                    product_of(x, y), ops::transpose(x, {1, 0})};
  const Kernel kernel =
      build(auto_schedule(outputs, cuda_target()),
            {x, y, outputs[0], outputs[1], outputs[2], outputs[3]}, cuda_target());
  for (const auto& [rows, columns] : {std::pair{0, 3}, {3, 0}, {1, 1}, {7, 37}}) {
    expect_runs_right(
        kernel, {{x, random_array({rows, columns})}, {y, random_array({columns, rows})}}, outputs);
  }
}

TEST_CASE("auto CUDA: a symbolic extent that is known to be tiny, or beside an empty one") {
  const Var n = size("n");
  const Tensor x = operand({n}), empty = operand({n, 0, n, n});
  const Axis k = reduce_axis(minimum(n, 1), "k");
  const Tensor first = compute({}, [&] { return sum(x(k), k); }, "first");
  expect_automatic({{x, random_array({3})}, {empty, random_array({3, 0, 3, 3})}},
                   {first, ops::reduce(empty, ops::Reduction::Mean, {3})});
}

TEST_CASE("auto CUDA: scalars, scatters, and bounds that come from data") {
  const Tensor x = operand({7, 131}), scale = operand({}), ends = operand({7}, i32);
  const Inputs inputs{{x, random_array({7, 131})},
                      {scale, random_array({})},
                      {ends, random_between({7}, i32, 0, 131)}};
  const Tensor doubled = compute({}, [&] { return scale() * 2; }, "doubled");
  const Tensor ragged = compute(
      {7},
      [&](Var i) {
        const Axis k = reduce_axis(ends(i), "k");
        return sum(x(i, k), k) * doubled();
      },
      "ragged");
  const Tensor suffix = compute(
      {131},
      [&](Var j) {
        const Axis k = reduce_axis(j, 131, "k");
        return sum(x(0, k), k);
      },
      "suffix");
  const Axis i = reduce_axis(7, "i"), j = reduce_axis(ends(i), "j");
  const Tensor bins = scatter({5}, {i, j}, {j % 5}, x(i, j));
  const Axis column = reduce_axis(131, "column");
  const Tensor by_row = scatter({7, 5}, {i, column}, {i, column % 5}, x(i, column));
  expect_automatic(inputs, {doubled, ragged, suffix, bins, by_row});
}

TEST_CASE("auto CUDA: more rows than a grid has blocks along y") {
  const Tensor x = operand({size("m"), 3});
  expect_automatic({{x, random_array({65536, 3})}}, {ops::reduce(x, ops::Reduction::Sum, {1})});
}

TEST_CASE("auto CUDA: a crop that ends on the image's edge samples its last row") {
  const Tensor image = operand({1, 1, 224, 1}), box = operand({1, 4}), which = operand({1}, i32);
  expect_automatic({{image, random_array({1, 1, 224, 1})},
                    {box, from_doubles({0.2, 0, 1, 1}, {1, 4})},
                    {which, Array({1}, i32)}},
                   {ops::crop_and_resize(image, box, which, 224, 1, {.extrapolation_value = -9})});
}

}  // namespace
}  // namespace tenter::testing
