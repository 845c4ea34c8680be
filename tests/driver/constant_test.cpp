// Constants: their values, what is computed once, and what a kernel holds.
#include <tenter/tenter.h>

#include "interpret/interpreter.h"
#include "ir/constants.h"
#include "ir/operation.h"
#include "ir/stmt_walk.h"
#include "runtime/array_node.h"
#include "testing/cache.h"
#include "testing/cuda.h"
#include "testing/data.h"

namespace tenter::testing {
namespace {

// A layer whose weights are transposed and scaled, as after folding a batch norm.
struct FoldedLayer {
  explicit FoldedLayer(const Expr& rows, int64_t in = 13, int64_t out = 19)
      : w(random_array({out, in})),
        variance(random_between({out}, f32, 0.5, 2)),
        x(placeholder({rows, in}, f32, "x")) {
    const Tensor weights = constant(w, "w"), spread = constant(variance, "variance");
    const Tensor scale = compute({out}, [&](Var j) { return 1 / sqrt(spread(j)); }, "scale");
    const Tensor folded =
        compute({in, out}, [&](Var k, Var j) { return weights(j, k) * scale(j); }, "folded");
    y = ops::matmul(x, folded);
  }

  std::vector<double> expected(const Array& input) const {
    const std::vector<double> xs = to_doubles(input), ws = to_doubles(w), vs = to_doubles(variance);
    const int64_t in = w.shape()[1], out = w.shape()[0];
    std::vector<double> sums(input.shape()[0] * out);
    for (int64_t at = 0; at < std::ssize(sums); ++at) {
      for (int64_t k = 0; k < in; ++k)
        sums[at] += xs[at / out * in + k] * ws[at % out * in + k] / std::sqrt(vs[at % out]);
    }
    return sums;
  }

  Array w, variance;
  Tensor x, y;
};

int64_t bytes_held(const Function& function) {
  int64_t bytes = 0;
  for (const ir::Buffer& buffer : ir::held_buffers(function))
    bytes += *ir::product(buffer.shape()).as_int() * buffer.dtype().bytes();
  return bytes;
}

std::string text_of_call(const Function& function) { return to_string(ir::call_of(function)); }

TEST_CASE("constant: it is a copy, and serves every size") {
  const FoldedLayer layer(size("rows", {.typical = 4}));
  const Kernel kernel = auto_build({layer.x}, {layer.y});
  for (const int64_t rows : {0, 1, 7}) {
    const Array x = random_array({rows, 13});
    const std::vector<Array> results = results_of(kernel, {x});
    REQUIRE(results.at(0).shape() == std::vector<int64_t>{rows, 19});
    expect_close(results[0], layer.expected(x));
  }

  const Array values = from_doubles({1, 2, 3, 4, 5, 6}, {2, 3}, i16);
  const Tensor turned = constant(
      Array::view({.data = values.data(), .shape = {3, 2}, .dtype = i16, .strides = {1, 3}}), "t");
  std::ranges::fill(values.values<int16_t>(), 0);
  expect_close(evaluate({turned}, {})[0], {1, 4, 2, 5, 3, 6});
}

TEST_CASE("constant: both oracles and the GPU's code give its values") {
  const FoldedLayer layer(5);
  const Array x = random_array({5, 13});
  expect_close(evaluate({layer.y}, {{layer.x, x}})[0], layer.expected(x));

  const Function function = lower(Schedule({layer.y}), {layer.x, layer.y});
  ir::verify(function);
  const Array interpreted = junk({5, 19}), on_gpu = junk({5, 19});
  interpret::run(function, std::vector{x.data(), interpreted.data()}, {});
  expect_close(interpreted, layer.expected(x));

  run_cuda(auto_build({layer.x}, {layer.y}, cuda_target()), {x, on_gpu});
  expect_close(on_gpu, layer.expected(x));
}

TEST_CASE("constant: what depends on constants alone leaves the call") {
  const FoldedLayer layer(5);
  const Function function = lower(auto_schedule({layer.y}), {layer.x, layer.y});
  CHECK(text_of_call(function).find("sqrt") == std::string::npos);
  CHECK(to_string(function).find("once {") != std::string::npos);
  CHECK(bytes_held(function) < 2 * 13 * 19 * 4);
}

TEST_CASE("constant: a schedule's packed copy takes its place") {
  const Array w = random_array({13, 19}), x = random_array({5, 13});
  const Tensor input = placeholder({5, 13}, f32, "x"), weights = constant(w, "w");
  const Tensor y = ops::matmul(input, weights);
  Schedule schedule({y});
  Stage copy = schedule[schedule.cache_read(weights, Scope::Global, {y})];
  const auto [panel, lane] = copy.split(copy.axes()[1], 8);
  copy.store_as({panel, copy.axes()[0], lane});
  const Function function = lower(schedule, {input, y});
  CHECK(bytes_held(function) == 3 * 13 * 8 * 4);
  expect_close(results_of(compile(function), {x})[0], evaluate({y}, {{input, x}})[0]);
}

TEST_CASE("constant: a cheap broadcast or unpacking is not stored") {
  const Tensor x = placeholder({300, 200}, f32, "x");
  const Tensor bias = constant(random_array({200}), "bias");
  const Tensor bytes = constant(random_array({300, 200}, i8), "bytes");
  const Tensor gain = compute({200}, [&](Var j) { return exp(bias(j)); }, "gain");
  const Tensor wide = compute({300, 200}, [&](Var, Var j) { return gain(j); }, "wide");
  const Tensor unpacked =
      compute({300, 200}, [&](Var i, Var j) { return cast(f32, bytes(i, j)); }, "unpacked");
  const Tensor y = ops::multiply(ops::multiply(x, wide), unpacked);
  const Function function = lower(auto_schedule({y}), {x, y});
  CHECK(bytes_held(function) == 200 * 4 + 300 * 200);
  CHECK(text_of_call(function).find("exp") == std::string::npos);
}

TEST_CASE("constant: a scatter that starts from one and takes an input stays in the call") {
  const Tensor start = constant(from_doubles({10, 20, 30}, {3}), "start");
  const Tensor x = placeholder({5}, f32, "x");
  const Axis k = reduce_axis(5, "k");
  const Tensor sums = scatter({3}, {k}, {k % 3}, x(k), {.init = [&](Var i) { return start(i); }});
  const Tensor y = ops::relu(sums);
  const Kernel kernel = build(Schedule({y}), {x, y});
  for (int call = 0; call < 2; ++call)
    expect_close(results_of(kernel, {from_doubles({1, 2, 3, 4, 5}, {5})})[0], {15, 27, 33});
}

TEST_CASE("constant: a kernel lets go of the elements that it does not read") {
  std::weak_ptr<void> elements;
  Kernel kernel;
  {
    const Tensor w = constant(from_doubles({1, 4, 9}, {3}), "w"), x = placeholder({3}, f32, "x");
    elements = (*w->elements)->owner;
    kernel = auto_build({x}, {ops::add(x, compute({3}, [&](Var i) { return sqrt(w(i)); }))});
  }
  CHECK(elements.expired());
  expect_close(results_of(kernel, {from_doubles({1, 1, 1}, {3})})[0], {2, 3, 4});
}

TEST_CASE("constant: other weights use the same entries of the cache") {
  const UsingCache cache;
  const Array x = random_array({5, 130});
  size_t entries = 0;
  for (int model = 0; model < 2; ++model) {
    const FoldedLayer layer(5, 130, 190);
    expect_close(results_of(auto_build({layer.x}, {layer.y}), {x})[0], layer.expected(x));
    if (model == 0) entries = cache.entries().size();
  }
  CHECK(cache.entries().size() == entries);
  for (const auto& entry : cache.entries()) CHECK(file_size(entry) < 130 * 190 * 4);
}

TEST_CASE("constant: misuse is refused") {
  const Array values = from_doubles({0, 7}, {2}, i32);
  const Tensor c = constant(values, "c"), table = constant(random_array({3}), "table");
  const Tensor picked = compute({2}, [&](Var i) { return table(c(i)); }, "picked");
  const Tensor y = ops::relu(picked);
  refuses<DefinitionError>([&] { auto_build({c}, {y}); }, {"c is a constant"});
  refuses<ScheduleError>([&] { auto_build({}, {c}); }, {"c is a constant"});
  refuses<ArgumentError>([&] { evaluate({y}, {{c, values}}); }, {"c is a constant"});
  refuses<ArgumentError>([&] { build(Schedule({y}), {y}); }, {"table", "7"});
}

TEST_CASE("results_of: it checks the inputs, and needs them to give every size") {
  const Var n = size("n"), m = size("m");
  const Tensor x = placeholder({n}, f32, "x");
  const Tensor tail = compute({n - 1}, [&](Var i) { return x(i + 1); }, "tail");
  const Kernel kernel = build(Schedule({tail}), {tail, x});
  expect_close(results_of(kernel, {from_doubles({1, 2, 3}, {3})})[0], {2, 3});
  refuses<ArgumentError>([&] { results_of(kernel, {}); }, {"takes 1 argument (x)"});
  refuses<ArgumentError>([&] { results_of(kernel, {Array({3}, i8)}); }, {"wrong dtype"});
  refuses<ArgumentError>([&] { results_of(kernel, {Array({0}, f32)}); }, {"negative"});

  const Tensor counts = compute({m}, [](Var i) { return i; }, "counts");
  refuses<ArgumentError>([&] { results_of(auto_build({}, {counts}), {}); }, {"do not give"});
}

}  // namespace
}  // namespace tenter::testing
