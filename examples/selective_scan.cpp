// Mamba's selective scan, and its gradient, for sequences of any length.
#include <tenter/tenter.h>

#include <cmath>
#include <random>

namespace te = tenter;

namespace {

constexpr int64_t kBatch = 2, kChannels = 24, kStates = 16;

te::Array uniform(const std::vector<int64_t>& shape, float low, float high) {
  static std::mt19937 engine(1);
  te::Array array(shape, te::f32);
  for (float& value : array.values<float>())
    value = std::uniform_real_distribution(low, high)(engine);
  return array;
}

// The largest distance of the last array from what plain loops make of the others.
double largest_error(const std::vector<te::Array>& arrays, int64_t length) {
  const auto at = [&](size_t array, int64_t index) { return arrays[array].values<float>()[index]; };
  double largest = 0;
  for (int64_t b = 0; b < kBatch; ++b) {
    for (int64_t d = 0; d < kChannels; ++d) {
      std::vector<double> h(kStates);
      for (int64_t t = b * length; t < (b + 1) * length; ++t) {
        const double u = at(0, t * kChannels + d), dt = at(1, t * kChannels + d);
        double y = at(5, d) * u;
        for (int64_t n = 0; n < kStates; ++n) {
          h[n] = std::exp(dt * at(2, d * kStates + n)) * h[n] + dt * u * at(3, t * kStates + n);
          y += h[n] * at(4, t * kStates + n);
        }
        const double error = std::abs(y - at(6, t * kChannels + d));
        if (!(error <= largest)) largest = std::isnan(error) ? INFINITY : error;
      }
    }
  }
  return largest;
}

}  // namespace

int main() {
  const te::Var length = te::size("length", {.typical = 256});
  const te::Tensor u = te::placeholder({kBatch, length, kChannels}, te::f32, "u");
  const te::Tensor dt = te::placeholder(u.shape(), te::f32, "dt");
  const te::Tensor A = te::placeholder({kChannels, kStates}, te::f32, "A");
  const te::Tensor B = te::placeholder({kBatch, length, kStates}, te::f32, "B");
  const te::Tensor C = te::placeholder(B.shape(), te::f32, "C");
  const te::Tensor D = te::placeholder({kChannels}, te::f32, "D");

  const te::Shape state{kBatch, kChannels, kStates};
  const te::Tensor start =
      te::compute(state, [](const te::Tuple&) { return te::cast(te::f32, 0); });
  const auto step = [&](te::Var t, const std::vector<te::Tensor>& h) {
    return std::vector{te::compute(state, [&](te::Var b, te::Var d, te::Var n) {
      return te::exp(dt(b, t, d) * A(d, n)) * h[0](b, d, n) + dt(b, t, d) * u(b, t, d) * B(b, t, n);
    })};
  };
  const te::Tensor H = te::scan(length, {start}, step, {.name = "H", .position = 1})[0];
  const te::Axis n = te::reduce_axis(kStates, "n");
  const te::Tensor y = te::compute(
      u.shape(),
      [&](te::Var b, te::Var t, te::Var d) {
        return te::sum(H(b, t, d, n) * C(b, t, n), n) + D(d) * u(b, t, d);
      },
      "y");

  // The schedule computes y within the steps, so H is never stored.
  const te::Schedule schedule = te::auto_schedule({y});
  fmt::print("{}\n", te::to_string(schedule));

  constexpr int64_t kLength = 19;
  const std::vector<int64_t> wide{kBatch, kLength, kChannels}, narrow{kBatch, kLength, kStates};
  const std::vector<te::Array> arrays{
      uniform(wide, -1, 1),   uniform(wide, 0, 0.5),  uniform({kChannels, kStates}, -4, 0),
      uniform(narrow, -1, 1), uniform(narrow, -1, 1), uniform({kChannels}, -1, 1),
      uniform(wide, 9, 10)};
  te::build(schedule, {u, dt, A, B, C, D, y}).call(arrays);
  const double error = largest_error(arrays, kLength);
  fmt::print("largest error: {:.1e}\n", error);

  // The gradient is a scan the other way. This compiles it, and compares it with differences.
  const std::vector<te::Tensor> inputs{u, dt, A, B, C, D};
  std::vector<std::pair<te::Tensor, te::Array>> values;
  for (const te::Tensor& input : inputs) values.emplace_back(input, arrays[values.size()]);
  const te::GradientCheck check = te::check_gradient(y, inputs, values, {.samples = 20});
  fmt::print("{}\n", te::to_string(check));
  return error < 1e-4 && check.passed ? 0 : 1;
}
