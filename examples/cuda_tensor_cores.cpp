// A half-precision matmul with bias and ReLU on the matrix units, on a GPU or on the emulator.
#include <tenter/tenter.h>

#include <iostream>
#include <random>

namespace te = tenter;

struct Layer {
  int64_t m, n, depth;
  te::Tensor a = te::placeholder({m, depth}, te::f16, "A");
  te::Tensor b = te::placeholder({depth, n}, te::f16, "B");
  te::Tensor bias = te::placeholder({n}, te::f32, "bias");
  te::Axis k = te::reduce_axis(depth, "k");
  te::Tensor product = te::compute(
      {m, n},
      [&](te::Var i, te::Var j) {
        return te::sum(te::cast(te::f32, a(i, k)) * te::cast(te::f32, b(k, j)), k);
      },
      "product");
  te::Tensor out = te::compute(
      {m, n}, [&](te::Var i, te::Var j) { return te::maximum(product(i, j) + bias(j), 0); }, "out");

  // A block has 2 x 2 warps, and each warp computes 64 x 64 elements.
  te::Schedule schedule() const {
    using enum te::Gpu;
    te::Schedule s(out);
    const auto [bi, wi, i] = s[out].split(s[out].axes()[0], 2, 64);
    const auto [bj, wj, j] = s[out].split(s[out].axes()[1], 2, 64);
    s[out].reorder({bi, bj, wi, wj, i, j});
    s[out].bind(bi, BlockY).bind(bj, BlockX).bind(wi, ThreadZ).bind(wj, ThreadY);

    const auto [row, column] = s[product].axes<2>();
    const auto [step, term] = s[product].split(k, 64);
    s[product].compute_at(s[out], wj).reorder({step, row, column, term});
    s[product].tensorize(row, column, term);

    for (const te::Tensor& input : {a, b}) {
      te::Stage tile = s[s.cache_read(input, te::Scope::Shared, {product})];
      const auto [turn, z, y, x, lane] = tile.split(tile.fuse(tile.loops()), 2, 2, 32, 8);
      tile.unroll(turn).bind(z, ThreadZ).bind(y, ThreadY).bind(x, ThreadX).vectorize(lane);
      tile.compute_at(s[product], step).pipeline(3);
    }
    return s;
  }
};

template <class T>
te::Array whole_numbers(const std::vector<int64_t>& shape, std::mt19937& random) {
  const te::Array array(shape, te::dtype_of<T>());
  for (T& x : array.values<T>()) x = T(static_cast<float>(random() % 9) - 4);
  return array;
}

bool is_right(const Layer& layer, const te::Target& target) {
  const te::Kernel kernel =
      te::build(layer.schedule(), {layer.a, layer.b, layer.bias, layer.out}, target);
  std::mt19937 random(1);
  const te::Array a = whole_numbers<te::Half>({layer.m, layer.depth}, random);
  const te::Array b = whole_numbers<te::Half>({layer.depth, layer.n}, random);
  const te::Array bias = whole_numbers<float>({layer.n}, random);
  const te::Array out({layer.m, layer.n}, te::f32, target.device());
  kernel(a.to(target.device()), b.to(target.device()), bias.to(target.device()), out);

  const te::Array got = out.to(te::Device::Cpu);
  const te::Array wanted =
      te::evaluate({layer.out}, {{layer.a, a}, {layer.b, b}, {layer.bias, bias}}).front();
  return std::ranges::equal(got.values<float>(), wanted.values<float>());
}

int main() {
  const auto target =
      te::cuda::device_count() > 0 ? te::Target::cuda() : te::Target::cuda_emulator();
  const bool passes = is_right({128, 128, 128}, target) && is_right({131, 77, 259}, target);
  std::cout << (passes ? "right" : "wrong") << " on " << target.name() << '\n';
  return passes ? 0 : 1;
}
