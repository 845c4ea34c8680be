// The other operators against plain loops, and the refusals of them all.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ops/harness.h"

namespace tenter::ops {
namespace {

template <class F>
void refused(const F& action, const std::vector<std::string_view>& words) {
  testing::refuses<DefinitionError>(action, words);
}

}  // namespace

TEST_CASE("pooling counts the right taps") {
  const Array image = random_array({2, 3, 7, 11});
  const Elements x(image);
  for (const bool counts_padding : {false, true}) {
    const PoolOptions options{.layout = "NHWC",
                              .stride = {2, 3},
                              .padding = {1, 2, 1, 0},
                              .dilation = {1, 2},
                              .ceil_mode = true,
                              .count_include_pad = counts_padding};
    expect(through("NHWC", [&](const Tensors& in) { return avg_pool2d(in[0], {2, 3}, options); },
                   {image}),
           {2, 3, 4, 4}, [&](const Dims& at) {
             double count = 0;
             const double total = total_over({2, 3}, [&](const Dims& tap) {
               const int64_t row = at[2] * 2 - 1 + tap[0], column = at[3] * 3 - 2 + tap[1] * 2;
               count +=
                   column < 11 && (counts_padding ? row < 8 : row >= 0 && row < 7 && column >= 0);
               return x({at[0], at[1], row, column});
             });
             return total / count;
           });
  }
  CHECK(avg_pool2d(input({1, 3, 17, 17}), 2, {.stride = 2, .padding = 1, .ceil_mode = true})
            .shape()[2]
            .as_int() == 9);
  expect_close(run(
                   [](const Tensors& in) {
                     return avg_pool2d(in[0], {1, 2}, {.stride = {1, 2}, .ceil_mode = true});
                   },
                   {counting({1, 1, 1, 9}, 1)}),
               Values{1.5, 3.5, 5.5, 7.5, 9});
  expect_close(run([](const Tensors& in) { return max_pool2d(in[0], {1, 2}, {.padding = {0, 1}}); },
                   {from_doubles({-9, -5}, {1, 1, 1, 2}, i8)}),
               Values{-9, -5, -5});
}

TEST_CASE("conv2d has strides, dilation and groups in every layout") {
  const Array data = random_array({2, 4, 7, 9}), weight = random_array({6, 2, 3, 2});
  const Elements x(data), w(weight);
  for (const std::string layout : {"NCHW", "NHWC", "NCHW2c"}) {
    const ConvOptions options{.layout = layout,
                              .stride = {2, 1},
                              .padding = Dims{1, 0, 2, 1},
                              .dilation = {1, 3},
                              .groups = 2};
    expect(through(layout, [&](const Tensors& in) { return conv2d(in[0], in[1], options); },
                   {data, weight}),
           {2, 6, 4, 7}, [&](const Dims& at) {
             return total_over({2, 3, 2}, [&](const Dims& r) {
               return x({at[0], at[1] / 3 * 2 + r[0], at[2] * 2 - 1 + r[1], at[3] + r[2] * 3}) *
                      w({at[1], r[0], r[1], r[2]});
             });
           });
  }
}

TEST_CASE("correlation compares whole patches") {
  const Array first = random_array({2, 3, 7, 9}), second = random_array({2, 3, 7, 9});
  const Elements a(first), b(second);
  for (const bool multiply : {true, false}) {
    const CorrelationOptions options{.kernel_size = 3,
                                     .max_displacement = 3,
                                     .stride1 = 2,
                                     .stride2 = 2,
                                     .padding = {3, 2},
                                     .multiply = multiply};
    expect(
        run([&](const Tensors& in) { return correlation(in[0], in[1], options); }, {first, second}),
        {2, 9, 3, 3}, [&](const Dims& at) {
          return total_over({3, 3, 3}, [&](const Dims& r) {
            const int64_t y = at[2] * 2 + r[1], x = at[3] * 2 + 1 + r[2];
            const double here = a({at[0], r[0], y, x}),
                         there = b({at[0], r[0], y + (at[1] / 3 - 1) * 2, x + (at[1] % 3 - 1) * 2});
            return (multiply ? here * there : std::abs(here - there)) / 27;
          });
        });
  }
  const Array ones = from_doubles(Values(9, 1), {1, 1, 3, 3});
  expect_close(run(
                   [](const Tensors& in) {
                     return correlation(in[0], in[1], {.kernel_size = 3, .max_displacement = 0});
                   },
                   {ones, ones}),
               Values{1});
  const Tensor image = input({1, 4, 10, 10});
  CHECK(fmt::format("{}", fmt::join(correlation(image, image,
                                                {.max_displacement = 5, .stride2 = 2, .padding = 5})
                                        .shape(),
                                    " ")) == "1 25 10 10");
}

TEST_CASE("matmul broadcasts, and sums narrow floats in f32") {
  const Array left = random_array({2, 1, 3, 7}), right = random_array({5, 7, 4});
  const Elements a(left), b(right);
  const Definition product = [](const Tensors& in) { return matmul(in[0], in[1]); };
  expect(run(product, {left, right}), {2, 5, 3, 4}, [&](const Dims& at) {
    return total_over(
        {7}, [&](const Dims& k) { return a({at[0], 0, at[2], k[0]}) * b({at[1], k[0], at[3]}); });
  });
  expect_close(run(product, {random_array({2, 0}), random_array({0, 3})}), Values(6, 0));
  const Values ones(1024, 1);
  expect_close(
      run(product, {from_doubles(ones, {1, 1024}, bf16), from_doubles(ones, {1024, 1}, bf16)}),
      from_doubles({1024}, {1, 1}, bf16), 0);
}

TEST_CASE("softmax and layer_norm stay accurate far from zero") {
  const Array data = testing::random_between({3, 13}, f32, 995, 1005), gamma = random_array({13}),
              beta = random_array({13});
  const Elements x(data), g(gamma), b(beta);
  expect(run([](const Tensors& in) { return softmax(in[0], 0); }, {data}), x.dims,
         [&](const Dims& at) {
           return 1 / total_over({3},
                                 [&](const Dims& r) { return std::exp(x({r[0], at[1]}) - x(at)); });
         });
  expect(
      run([](const Tensors& in) { return layer_norm(in[0], in[1], in[2], 0.01); },
          {data, gamma, beta}),
      x.dims,
      [&](const Dims& at) {
        const double mean = total_over({13}, [&](const Dims& r) { return x({at[0], r[0]}) / 13; });
        const double variance = total_over(
            {13}, [&](const Dims& r) { return std::pow(x({at[0], r[0]}) - mean, 2) / 13; });
        return (x(at) - mean) / std::sqrt(variance + 0.01) * g({at[1]}) + b({at[1]});
      },
      2e-4);
}

TEST_CASE("reduce has every kind") {
  const Array data = random_array({3, 4, 5});
  const Elements x(data);
  const auto reduced = [&](Reduction kind, const Dims& axes, bool keepdims) {
    return run([&](const Tensors& in) { return reduce(in[0], kind, axes, keepdims); }, {data});
  };
  const auto slab = [&](int64_t j) {
    return tabulate({3, 5}, [&](const Dims& r) { return x({r[0], j, r[1]}); });
  };
  const auto fold = [&](int64_t j, double first, auto step) {
    const Values values = slab(j);
    return std::accumulate(values.begin(), values.end(), first, step);
  };
  expect(reduced(Reduction::Sum, {-1, 0}, true), {1, 4, 1},
         [&](const Dims& at) { return fold(at[1], 0, std::plus()); });
  expect(reduced(Reduction::Mean, {0, 2}, false), {4},
         [&](const Dims& at) { return fold(at[0], 0, std::plus()) / 15; });
  expect(reduced(Reduction::Prod, {2}, false), {3, 4}, [&](const Dims& at) {
    const Values row = tabulate({5}, [&](const Dims& r) { return x({at[0], at[1], r[0]}); });
    return std::accumulate(row.begin(), row.end(), 1.0, std::multiplies());
  });
  expect(reduced(Reduction::Max, {0, 2}, false), {4},
         [&](const Dims& at) { return std::ranges::max(slab(at[0])); });
  expect(reduced(Reduction::Min, {0, 1, 2}, false), {},
         [&](const Dims&) { return std::ranges::min(x.values); });
  expect(reduced(Reduction::Sum, {}, false), x.dims, x);
  for (const double sign : {1, -1}) {
    expect(reduced(sign > 0 ? Reduction::Argmax : Reduction::Argmin, {1}, false), {3, 5},
           [&](const Dims& at) {
             const Values row =
                 tabulate({4}, [&](const Dims& r) { return sign * x({at[0], r[0], at[1]}); });
             return static_cast<double>(std::ranges::max_element(row) - row.begin());
           });
  }
}

TEST_CASE("elementwise operators broadcast") {
  const Array left = random_array({3, 1, 5}), right = testing::random_between({2, 1}, f32, 1, 2);
  const Elements a(left), b(right);
  const Definition chain = [](const Tensors& in) {
    const Tensor larger = broadcast(in[0], in[1], [](Expr x, Expr y) { return maximum(x * 3, y); });
    return add(gelu(multiply(in[0], in[1])), relu(divide(subtract(larger, in[1]), in[1])));
  };
  expect(run(chain, {left, right}), {3, 2, 5}, [&](const Dims& at) {
    const double x = a({at[0], 0, at[2]}), y = b({at[1], 0});
    return x * y * std::erfc(-x * y / std::sqrt(2)) / 2 + std::max(x * 3 - y, 0.0) / y;
  });
  expect(run([](const Tensors& in) { return relu(in[0]); }, {left}), a.dims,
         [&](const Dims& at) { return std::max(a(at), 0.0); });
}

TEST_CASE("pad, transpose, reshape and concatenate move elements") {
  const auto padded = [](const PadOptions& options) {
    return run([&](const Tensors& in) { return pad(in[0], {0, 2}, {0, 1}, options); },
               {counting({1, 3}, 1)});
  };
  expect_close(padded({.value = 9}), Values{9, 9, 1, 2, 3, 9});
  expect_close(padded({.mode = PadMode::Edge}), Values{1, 1, 1, 2, 3, 3});
  expect_close(padded({.mode = PadMode::Reflect}), Values{3, 2, 1, 2, 3, 2});

  const Array data = random_array({2, 3, 4}), more = random_array({2, 5, 4});
  const Elements x(data), y(more);
  expect(run([](const Tensors& in) { return transpose(in[0], {2, 0, 1}); }, {data}), {4, 2, 3},
         [&](const Dims& at) { return x({at[1], at[2], at[0]}); });
  expect_close(run([](const Tensors& in) { return reshape(in[0], {4, -1, 2}); }, {data}),
               from_doubles(x.values, {4, 3, 2}));
  const Tensor batch = input({size("n"), size("c"), 4});
  expect_close(Program(reshape(batch, {batch.shape()[0], -1}), {batch})({data}),
               from_doubles(x.values, {2, 12}));
  expect_close(Program(reshape(batch, {-1, batch.shape()[1] * 2}), {batch})({data}),
               from_doubles(x.values, {4, 6}));
  expect(run([](const Tensors& in) { return concatenate({in[0], in[1], in[2], in[0]}, -2); },
             {data, random_array({2, 0, 4}), more}),
         {2, 11, 4}, [&](const Dims& at) {
           return x(at) + y({at[0], at[1] - 3, at[2]}) + x({at[0], at[1] - 8, at[2]});
         });
}

TEST_CASE("concatenate takes dozens of parts") {
  const auto joined = [](const Tensors& in) {
    Tensors parts;
    for (size_t part = 0; part < 41; ++part) parts.push_back(in[part % 2]);
    return concatenate(parts, 0);
  };
  expect(run(joined, {counting({2}, 0), counting({3}, 2)}), {102},
         [](const Dims& at) { return static_cast<double>(at[0] % 5); });
}

TEST_CASE("the operators' reads are proved in range, so they carry no checks") {
  for (const Shape& shape : {Shape{2, 4, 9, 7}, Shape{size("n"), 4, size("h"), size("w")}}) {
    const Tensor x = input(shape), weight = input({6, 2, 3, 3});
    for (const Tensor& output :
         {resize(x, 5, 12, {.method = Interpolation::Cubic}), upsample(x, 2, 3),
          avg_pool2d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}),
          conv2d(x, weight, {.stride = 2, .padding = 1, .groups = 2}),
          correlation(x, x, {.max_displacement = 4, .stride2 = 2, .padding = 4}),
          pad(x, {0, 0, 2, 1}, {0, 0, 1, 3}, {.mode = PadMode::Reflect}),
          convert_layout(x, "NCHW", "NCHW2c"), concatenate({x, x}, 2),
          reshape(x, {shape[0], -1})}) {
      const std::string program = to_string(lower(Schedule(output), {x, weight, output}));
      INFO(program);
      CHECK(program.find("fail(") == std::string::npos);
    }
  }
}

TEST_CASE("the reads of many parts of symbolic lengths are proved in range") {
  Tensors parts;
  std::vector<Array> arrays;
  int64_t total = 0;
  for (int part = 0; part < 60; total += part++ % 3) {
    parts.push_back(input({size("n")}));
    arrays.push_back(counting({part % 3}, static_cast<double>(total)));
  }
  const Tensor joined = concatenate(parts, 0);
  parts.push_back(joined);
  arrays.push_back(testing::junk({total}, f32));
  const Function function = lower(Schedule(joined), parts);
  CHECK(to_string(function).find("range") == std::string::npos);
  compile(function).call(arrays);
  expect(arrays.back(), {total}, [](const Dims& at) { return static_cast<double>(at[0]); });
}

TEST_CASE("a refusal says when two sizes only look alike") {
  const auto fresh = [] { return input({size("n"), 4}); };
  const auto namesakes = [](const std::function<void()>& define) {
    refused(define, {"sizes are called n", "each call of size()"});
  };
  namesakes([&] { add(fresh(), fresh()); });
  namesakes([&] { matmul(transpose(fresh(), {1, 0}), fresh()); });
  namesakes([&] { concatenate({fresh(), fresh()}, 1); });
  namesakes([&] { reshape(fresh(), {size("n"), 2, 2}); });
  namesakes([&] { gradient(fresh(), {}, fresh()); });
}

TEST_CASE("bad attributes are refused, with the operator and the values") {
  const Tensor image = input({1, 4, 8, 8}), matrix = input({3, 4}), whole = input({3, 4}, i32);
  refused([&] { correlation(image, image, {.kernel_size = 28}); }, {"correlation", "28", "odd"});
  refused([&] { correlation(image, image, {.max_displacement = 4}); },
          {"correlation", "empty", "8 x 8"});
  refused([&] { correlation(image, image, {.stride2 = 0}); }, {"correlation", "stride2 is 0"});
  refused([&] { correlation(image, input({1, 4, 8, 9})); }, {"correlation", "1, 4, 8, 9"});
  refused([&] { Padding(Dims{1, 2, 3}); }, {"padding", "1, 2, 3"});
  for (const std::string layout : {"", "NCH", "NCHWW", "NCHW0c", "NCHW-2c", "NCHW4", "NCHWc",
                                   "NCHW2c2c", "NCHW99999999999c"}) {
    refused([&] { resize(image, 2, 2, {.layout = layout}); }, {"resize", "not a layout"});
  }
  refused([&] { resize(image, 2, 2, {.layout = "NCHW4c"}); }, {"resize", "NCHW4c", "rank 5"});
  refused([&] { resize(input({1, 1, 2, 2, 8}), 2, 2, {.layout = "NCHW4c"}); },
          {"resize", "dimension 4"});
  refused([&] { convert_layout(image, "NCHW", "NCHW3c"); }, {"convert_layout", "multiple of 3"});
  refused([&] { resize(image, 0, 2); }, {"resize", "0 x 2"});
  refused([&] { resize(input({1, 1, 0, 3}), 2, 2); }, {"resize", "no pixel"});
  refused([&] { resize(image, 2, 2, {.cubic_a = NAN}); }, {"resize", "cubic_a"});
  refused([&] { upsample(image, -1, NAN); }, {"upsample", "-1"});
  refused([&] { upsample(image, 0.01, 1); }, {"upsample", "0 x 8"});
  refused([&] { crop_and_resize(image, matrix, input({2}, i32), 2, 2); },
          {"crop_and_resize", "i32[2]"});
  refused([&] { max_pool2d(image, 9); }, {"max_pool2d", "empty", "9 x 9"});
  refused([&] { avg_pool2d(image, 2, {.padding = -1}); }, {"avg_pool2d", "padding is -1"});
  refused([&] { avg_pool2d(image, {0, 2}); }, {"avg_pool2d", "kernel is 0, 2"});
  refused([&] { conv2d(image, input({3, 2, 1, 1}), {.groups = 2}); },
          {"conv2d", "2 groups", "3, 2, 1, 1"});
  refused([&] { matmul(matrix, matrix); }, {"matmul", "f32[3, 4]", "same K"});
  refused([&] { matmul(matrix, whole); }, {"matmul", "one type"});
  refused([&] { softmax(matrix, 2); }, {"softmax", "no axis 2"});
  refused([&] { softmax(whole); }, {"softmax", "floats"});
  refused([&] { layer_norm(matrix, input({3}), input({4})); }, {"layer_norm", "[4]"});
  refused([&] { layer_norm(matrix, input({4}), input({4}), -1); }, {"layer_norm", "epsilon"});
  refused([&] { reduce(matrix, Reduction::Sum, {1, -1}); }, {"reduce", "twice"});
  refused([&] { reduce(matrix, Reduction::Argmax, {0, 1}); }, {"reduce", "one axis"});
  refused([&] { pad(matrix, {1}, {1, 1}); }, {"pad", "[1]", "every dimension"});
  refused([&] { pad(matrix, {3, 0}, {0, 0}, {.mode = PadMode::Reflect}); }, {"pad", "border of 3"});
  refused([&] { add(matrix, input({3})); }, {"add", "[3, 4] and [3]"});
  refused([&] { transpose(matrix, {1}); }, {"transpose", "every axis"});
  refused([&] { reshape(matrix, {5, -1}); }, {"reshape", "[5, -1]"});
  refused([&] { reshape(matrix, {-1, -1}); }, {"reshape", "more than one -1"});
  refused([&] { broadcast(matrix, matrix, {}); }, {"broadcast", "function is empty"});
  refused([&] { concatenate({}, 0); }, {"concatenate", "at least one"});
  refused([&] { concatenate({matrix, input({3, 5})}, 0); }, {"concatenate", "f32[3, 5]"});
}

}  // namespace tenter::ops
