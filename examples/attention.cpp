// Attention with a soft cap and a distance bias, from plain stages. Its automatic schedule computes
// the scores a block of rows at a time, and skips those above the diagonal.
#include <tenter/tenter.h>

#include <cmath>
#include <iostream>
#include <random>

namespace te = tenter;

namespace {

constexpr int64_t kHeads = 4, kDepth = 32;
constexpr double kCap = 5;

te::Tensor capped_attention(const te::Tensor& Q, const te::Tensor& K, const te::Tensor& V) {
  const te::Expr n = Q.shape()[1];
  const te::Axis d = te::reduce_axis(kDepth, "d");
  const te::Tensor S = te::compute(
      {kHeads, n, n},
      [&](te::Var h, te::Var i, te::Var j) {
        const te::Expr score = te::sum(Q(h, i, d) * K(h, j, d), d) / std::sqrt(kDepth);
        const te::Expr slope = 1 / te::cast(te::f32, 4 << (2 * h));
        return kCap * te::tanh(score / kCap) - slope * te::cast(te::f32, i - j);
      },
      "S");
  // The cap bounds each score, so the softmax needs no maximum.
  const te::Tensor P =
      te::compute(S.shape(), [&](const te::Tuple& at) { return te::exp(S(at)); }, "P");
  return te::compute(
      V.shape(),
      [&](te::Var h, te::Var i, te::Var e) {
        const te::Axis j = te::reduce_axis(i + 1, "j");
        return te::sum(P(h, i, j) * V(h, j, e), j) / te::sum(P(h, i, j), j);
      },
      "O");
}

// The first feature of one row of the result, by plain loops.
double by_loops(const float* q, const float* k, const float* v, int64_t h, int64_t i) {
  double mixed = 0, mass = 0;
  for (int64_t j = 0; j <= i; ++j) {
    double score = 0;
    for (int64_t d = 0; d < kDepth; ++d) score += q[i * kDepth + d] * k[j * kDepth + d];
    const double bias = static_cast<double>(i - j) / static_cast<double>(4 << (2 * h));
    const double weight = std::exp(kCap * std::tanh(score / std::sqrt(kDepth) / kCap) - bias);
    mixed += weight * v[j * kDepth];
    mass += weight;
  }
  return mixed / mass;
}

}  // namespace

int main() {
  const te::Shape shape{kHeads, te::size("n"), kDepth};
  const te::Tensor Q = te::placeholder(shape, te::f32, "Q"),
                   K = te::placeholder(shape, te::f32, "K"),
                   V = te::placeholder(shape, te::f32, "V"), O = capped_attention(Q, K, V);
  const te::Schedule s = te::auto_schedule({O});
  std::cout << te::to_string(s);

  const int64_t n = 211;
  std::mt19937 engine(1);
  std::normal_distribution<float> normal;
  std::vector<te::Array> arrays;
  for (int count = 0; count < 4; ++count) {
    for (float& x : arrays.emplace_back(te::Array({kHeads, n, kDepth}, te::f32)).values<float>())
      x = normal(engine);
  }
  te::build(s, {Q, K, V, O}).call(arrays);

  bool is_right = true;
  for (int64_t h = 0; h < kHeads; ++h) {
    const auto head = [&](size_t array) { return &arrays[array].values<float>()[h * n * kDepth]; };
    for (int64_t i = 0; i < n; ++i) {
      const double want = by_loops(head(0), head(1), head(2), h, i);
      is_right = is_right && std::abs(head(3)[i * kDepth] - want) < 1e-4;
    }
  }
  std::cout << (is_right ? "It matches plain loops.\n" : "It is WRONG.\n");
  return is_right ? 0 : 1;
}
