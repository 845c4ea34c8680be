// Recovers a convolution's weights from its output, by gradient descent.
#include <fmt/core.h>
#include <tenter/tenter.h>

#include <cmath>
#include <random>

namespace te = tenter;

namespace {

te::Array noise(const std::vector<int64_t>& shape, unsigned seed) {
  std::mt19937 engine(seed);
  std::uniform_real_distribution<float> draw(-1, 1);
  te::Array array(shape, te::f32);
  for (float& element : array.values<float>()) element = draw(engine);
  return array;
}

}  // namespace

int main() {
  const te::Tensor X = te::placeholder({4, 2, 16, 16}, te::f32, "X");
  const te::Tensor W = te::placeholder({3, 2, 3, 3}, te::f32, "W");
  const te::Tensor Y = te::ops::conv2d(X, W, {.padding = 1});
  const te::Tensor wanted = te::placeholder(Y.shape(), te::f32, "wanted");

  // With the error as the head, this is the gradient of half the squared error.
  const te::Tensor error =
      te::compute(Y.shape(), [&](const te::Tuple& at) { return Y(at) - wanted(at); }, "error");
  const te::Tensor slope = te::gradient(Y, {W}, error)[0];
  const te::Tensor next = te::compute(
      W.shape(), [&](const te::Tuple& at) { return W(at) - 0.001 * slope(at); }, "next");
  const te::Kernel step = te::build(te::auto_schedule({next}), {X, wanted, W, next});

  const te::Array x = noise({4, 2, 16, 16}, 1), truth = noise({3, 2, 3, 3}, 2);
  const te::Array y = te::evaluate({Y}, {{X, x}, {W, truth}})[0];

  const te::GradientCheck check = te::check_gradient(Y, {X, W}, {{X, x}, {W, truth}});
  fmt::print("{}\n", te::to_string(check));

  te::Array weights(truth.shape(), te::f32), updated(truth.shape(), te::f32);
  float distance = 0;
  for (int round = 1; round <= 50; ++round) {
    step(x, y, weights, updated);
    std::swap(weights, updated);
    distance = 0;
    for (int64_t at = 0; at < truth.size(); ++at) {
      distance = std::hypot(distance, weights.values<float>()[at] - truth.values<float>()[at]);
    }
    if (round % 10 == 0) fmt::print("round {}: {:.1e} from the true weights\n", round, distance);
  }
  return check.passed && distance < 1e-3 ? 0 : 1;
}
