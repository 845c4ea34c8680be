// The layers of models against plain loops.
#include <cmath>

#include "ops/harness.h"

// A program's own functions win over those that were added later.
namespace program {
using namespace tenter;
using namespace tenter::ops;
int silu(const Tensor&) { return 1; }
int linear(const Tensor&, const Tensor&) { return 2; }
int update(const Tensor&, const std::vector<Expr>&, const Tensor&) { return 3; }
int in_place(const Tensor&, const Tensor&) { return 4; }
int own_functions(const Tensor& x) {
  return silu(x) + linear(x, x) + update(x, {0}, x) + in_place(x, x);
}
}  // namespace program

namespace tenter::ops {

TEST_CASE("a program's own silu, linear, update and in_place are the ones called") {
  CHECK(program::own_functions(input({3})) == 10);
}

TEST_CASE("linear, and matmul with vectors") {
  const Array data = random_array({2, 3, 7}), weights = random_array({5, 7}),
              bias = random_array({5}), vector = random_array({7});
  const Elements x(data), w(weights), b(bias), v(vector);
  expect(run([](const Tensors& in) { return linear(in[0], in[1], in[2]); }, {data, weights, bias}),
         {2, 3, 5}, [&](const Dims& at) {
           return b({at[2]}) + total_over({7}, [&](const Dims& k) {
                    return x({at[0], at[1], k[0]}) * w({at[2], k[0]});
                  });
         });
  const auto row_times_vector = [&](const Dims& at) {
    return total_over({7}, [&](const Dims& k) { return x({at[0], at[1], k[0]}) * v(k); });
  };
  const Definition product = [](const Tensors& in) { return matmul(in[0], in[1]); };
  expect(run(product, {data, vector}), {2, 3}, row_times_vector);
  expect(run([](const Tensors& in) { return matmul(in[1], transpose(in[0], {0, 2, 1})); },
             {data, vector}),
         {2, 3}, row_times_vector);
  expect(run(product, {vector, vector}), {},
         [&](const Dims&) { return total_over({7}, [&](const Dims& k) { return v(k) * v(k); }); });
}

TEST_CASE("conv2d adds a bias, and gives the same by Winograd's method") {
  const Array image = random_array({2, 5, 7, 10}), weights = random_array({3, 5, 3, 3}),
              bias = random_array({3});
  const Elements x(image), w(weights), b(bias);
  for (const int64_t winograd : {0, 2, 4}) {
    const std::string layout = winograd == 2 ? "NHWC" : "NCHW";
    const Definition define = [&](const Tensors& in) {
      return conv2d(
          in[0], in[1],
          {.layout = layout, .padding = {1, 0, 1, 1}, .bias = in[2], .winograd = winograd});
    };
    expect(
        through(layout, define, {image, weights, bias}), {2, 3, 7, 9},
        [&](const Dims& at) {
          return b({at[1]}) + total_over({5, 3, 3}, [&](const Dims& r) {
                   return x({at[0], r[0], at[2] + r[1] - 1, at[3] + r[2]}) *
                          w({at[1], r[0], r[1], r[2]});
                 });
        },
        5e-5);
  }
}

TEST_CASE("conv_transpose2d spreads each pixel") {
  const Array image = random_array({2, 4, 3, 5}), weights = random_array({4, 3, 3, 2});
  const Elements x(image), w(weights);
  for (const int64_t groups : {1, 2}) {
    const Array bias = random_array({3 * groups});
    const Definition define = [&](const Tensors& in) {
      return conv_transpose2d(in[0], in[1],
                              {.stride = {2, 3},
                               .padding = {1, 0},
                               .output_padding = {1, 0},
                               .dilation = {1, 2},
                               .groups = groups,
                               .bias = in[2]});
    };
    expect(run(define, {image, weights, bias}), {2, 3 * groups, 6, 15}, [&](const Dims& at) {
      return Elements(bias)({at[1]}) + total_over({4, 3, 5, 3, 2}, [&](const Dims& r) {
               const bool lands = r[0] / (4 / groups) == at[1] / 3 &&
                                  2 * r[1] + r[3] - 1 == at[2] && 3 * r[2] + 2 * r[4] == at[3];
               return lands ? x({at[0], r[0], r[1], r[2]}) * w({r[0], at[1] % 3, r[3], r[4]}) : 0;
             });
    });
  }
}

TEST_CASE("rms_norm, batch_norm and silu") {
  const Array data = random_array({2, 5, 5}), gamma = random_array({5}), beta = random_array({5}),
              mean = random_array({5}), variance = testing::random_between({5}, f32, 0.1, 2);
  const Elements x(data), g(gamma), b(beta), m(mean), v(variance);
  expect(run([](const Tensors& in) { return rms_norm(in[0], in[1], 0.25); }, {data, gamma}), x.dims,
         [&](const Dims& at) {
           const double squares =
               total_over({5}, [&](const Dims& r) { return std::pow(x({at[0], at[1], r[0]}), 2); });
           return x(at) / std::sqrt(squares / 5 + 0.25) * g({at[2]});
         });
  expect(run([](const Tensors& in) { return batch_norm(in[0], in[1], in[2], in[3], in[4]); },
             {data, gamma, beta, mean, variance}),
         x.dims, [&](const Dims& at) {
           const Dims c{at[1]};
           return (x(at) - m(c)) / std::sqrt(v(c) + 1e-5) * g(c) + b(c);
         });
  const Values far{-200, -3, 0, 0.5, 200};
  expect(run([](const Tensors& in) { return silu(in[0]); }, {from_doubles(far, {5})}), {5},
         [&](const Dims& at) { return far[at[0]] / (1 + std::exp(-far[at[0]])); });
}

TEST_CASE("slice and embedding pick elements") {
  const Array table = counting({7, 3}), ids = from_doubles({6, 0, 2, 2}, {2, 2}, i32);
  expect_close(run([](const Tensors& in) { return slice(in[0], 0, 1, -1, 2); }, {table}),
               from_doubles({3, 4, 5, 9, 10, 11, 15, 16, 17}, {3, 3}), 0);
  expect_close(run(
                   [](const Tensors& in) {
                     return slice(in[0], -2, in[1](1, 0), cast(i64, in[1](1, 0)) + 1);
                   },
                   {table, ids}),
               from_doubles({6, 7, 8}, {1, 3}), 0);
  const Tensors in{input({2, 2}, i32), input({7, 3})};
  const Program lookup(embedding(in[0], in[1]), in);
  expect_close(lookup({ids, table}),
               from_doubles({18, 19, 20, 0, 1, 2, 6, 7, 8, 6, 7, 8}, {2, 2, 3}), 0);
  testing::refuses<ArgumentError>(
      [&] { lookup.kernel(from_doubles({6, 7, 2, 2}, {2, 2}, i32), table, Array({2, 2, 3}, f32)); },
      {"embedding", "is 7"});
}

TEST_CASE("layers refuse what does not fit") {
  const auto rejects = [](const auto& action, const std::vector<std::string_view>& words) {
    testing::refuses<DefinitionError>(action, words);
  };
  const Tensor matrix = input({3, 4}), three = input({3}), image = input({1, 3, 8, 8});
  const Tensor filters = input({4, 3, 3, 3}), at = input({}, i64);
  rejects([&] { linear(three, matrix); }, {"linear", "same K"});
  rejects([&] { linear(matrix, matrix, input({3}, f64)); }, {"bias", "must be f32"});
  rejects([&] { matmul(matrix, three); }, {"matmul", "same K"});
  rejects([&] { conv2d(image, filters, {.bias = three}); }, {"conv2d", "shape [4]"});
  rejects([&] { conv2d(image, filters, {.winograd = 3}); }, {"winograd is 3"});
  rejects([&] { conv2d(image, filters, {.stride = 2, .winograd = 2}); }, {"winograd", "stride"});
  rejects([&] { conv_transpose2d(image, filters); }, {"[C, O / groups, KH, KW]"});
  rejects([&] { conv_transpose2d(image, input({3, 1, 1, 1}), {.padding = 4}); }, {"less padding"});
  rejects([&] { rms_norm(matrix, three); }, {"rms_norm", "shape [4]"});
  rejects([&] { batch_norm(image, three, three, three, three, {.epsilon = -1}); }, {"epsilon"});
  rejects([&] { embedding(three, matrix); }, {"embedding", "integers"});
  rejects([&] { slice(matrix, 1, 2, 5); }, {"slice", "2 to 5"});
  rejects([&] { slice(matrix, 1, 0, at()); }, {"slice", "depends on data"});
  rejects([&] { silu(at); }, {"silu", "floats"});
}

}  // namespace tenter::ops
