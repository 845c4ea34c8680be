// The short programs of docs/models.md, and the errors that docs/accuracy.md gives for Winograd.
#include <tenter/tenter.h>

#include "testing/data.h"

namespace tenter::testing {

TEST_CASE("models: a layer with constant weights, and a view as an input") {
  const Array weights = from_doubles({1, 2, 3, -1, 0, 0}, {2, 3});
  const Array input = from_doubles({1, 1, 1, -2, 0, 1}, {2, 3});
  const Tensor x = placeholder({size("rows"), 3}, f32, "x");
  const Tensor y = ops::relu(ops::linear(x, constant(weights, "weights")));
  const Kernel layer = auto_build({x}, {y});
  const Array result = results_of(layer, {input})[0];
  expect_close(result, {6, 0, 1, 2});

  const Tensor view = placeholder({size("m"), size("n")}, f32, "view", {.strided = true});
  const Array turned = Array::view({input.data(), {3, 2}, f32, {1, 3}});
  expect_close(results_of(auto_build({view}, {ops::relu(view)}), {turned})[0], {1, 0, 1, 0, 1, 1});
}

TEST_CASE("models: the error of Winograd's method") {
  constexpr int64_t kChannels = 256, kFilters = 16, kSide = 12, kOut = kSide - 2;
  const Array image = random_array({1, kChannels, kSide, kSide});
  const Array filters = random_array({kFilters, kChannels, 3, 3});
  const std::vector<double> x = to_doubles(image), w = to_doubles(filters);
  std::vector<double> want(kFilters * kOut * kOut);
  double squares = 0;
  for (int64_t at = 0; at < std::ssize(want); ++at) {
    for (int64_t term = 0; term < kChannels * 9; ++term) {
      const int64_t row = at / kOut % kOut + term / 3 % 3, column = at % kOut + term % 3;
      want[at] +=
          x[(term / 9 * kSide + row) * kSide + column] * w[at / kOut / kOut * kChannels * 9 + term];
    }
    squares += want[at] * want[at];
  }
  const double typical = std::sqrt(squares / static_cast<double>(want.size()));

  const Tensor input = placeholder({1, kChannels, kSide, kSide}, f32, "image");
  for (const auto& [tile, allowed] : {std::pair{0, 1e-5}, {2, 1e-5}, {4, 1e-4}}) {
    const Tensor y = ops::conv2d(input, constant(filters, "filters"), {.winograd = tile});
    const std::vector<double> got = to_doubles(results_of(auto_build({input}, {y}), {image})[0]);
    double worst = 0;
    for (size_t at = 0; at < got.size(); ++at)
      worst = std::max(worst, std::abs(got[at] - want[at]));
    CHECK(worst / typical < allowed);
  }
}

}  // namespace tenter::testing
