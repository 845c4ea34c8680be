// A bf16 matmul with bias and GELU with the steps for Hopper: warpgroups, the tensor copy engine
// and persistent blocks. It checks its result on an sm_90 GPU, or else on the emulator. With --ptx,
// it prints the PTX of a product of 4096^3 instead.
#include <tenter/tenter.h>

#include <cmath>
#include <iostream>
#include <random>

namespace te = tenter;

struct Layer {
  te::Expr m, n, depth;
  te::Tensor a = te::placeholder({m, depth}, te::bf16, "A");
  te::Tensor b = te::placeholder({depth, n}, te::bf16, "B");
  te::Tensor bias = te::placeholder({n}, te::f32, "bias");
  te::Axis k = te::reduce_axis(depth, "k");
  te::Tensor product = te::compute(
      {m, n},
      [&](te::Var i, te::Var j) {
        return te::sum(te::cast(te::f32, a(i, k)) * te::cast(te::f32, b(k, j)), k);
      },
      "product");
  te::Tensor out = te::compute(
      {m, n},
      [&](te::Var i, te::Var j) {
        const te::Expr x = product(i, j) + bias(j);
        return x * 0.5 * (1 + te::erf(x * std::sqrt(0.5)));
      },
      "out");

  // A block has two warpgroups, each with 64 x 256 sums, and a third that loads for them.
  te::Schedule schedule() const {
    using enum te::Gpu;
    te::Schedule s(out);
    const auto [bi, group, i] = s[out].split(s[out].axes()[0], 2, 64);
    const auto [bj, j] = s[out].split(s[out].axes()[1], 256);
    s[out].reorder({bi, bj, group, i, j});
    s[out].bind(bi, BlockY).bind(bj, BlockX).bind(group, ThreadY).persist(16);

    const auto [row, column] = s[product].axes<2>();
    const auto [step, term] = s[product].split(k, 64);
    s[product].compute_at(s[out], group).reorder({step, row, column, term});
    s[product].tensorize_warpgroup(row, column, term);

    for (const te::Tensor& input : {a, b}) {
      te::Stage tile = s[s.cache_read(input, te::Scope::Shared, {product})];
      tile.compute_at(s[product], step).pipeline_bulk(4);
    }
    return s;
  }

  te::Kernel build(const te::Target& target) const {
    return te::build(schedule(), {a, b, bias, out}, target);
  }
};

// Multiples of 1/8, whose sums are exact in any order.
template <class T>
te::Array eighths(const std::vector<int64_t>& shape, std::mt19937& random) {
  const te::Array array(shape, te::dtype_of<T>());
  for (T& x : array.values<T>()) x = T((static_cast<float>(random() % 9) - 4) / 8);
  return array;
}

bool is_right(const Layer& layer, const te::Kernel& kernel, te::Device device,
              const std::array<int64_t, 3>& sizes) {
  const auto [m, n, depth] = sizes;
  std::mt19937 random(1);
  const te::Array a = eighths<te::BFloat16>({m, depth}, random);
  const te::Array b = eighths<te::BFloat16>({depth, n}, random);
  const te::Array bias = eighths<float>({n}, random);
  const te::Array out({m, n}, te::f32, device);
  kernel(a.to(device), b.to(device), bias.to(device), out);

  const te::Array got = out.to(te::Device::Cpu);
  const te::Array wanted =
      te::evaluate({layer.out}, {{layer.a, a}, {layer.b, b}, {layer.bias, bias}}).front();
  return std::ranges::equal(got.values<float>(), wanted.values<float>(),
                            [](float x, float y) { return std::abs(x - y) <= 1e-5F; });
}

int main(int count, char** words) try {
  if (count == 2 && std::string_view(words[1]) == "--ptx") {
    std::cout << Layer{4096, 4096, 4096}.build(te::Target::cuda("sm_90")).source(te::Code::Ptx);
    return 0;
  }
  if (count > 1) {
    std::cerr << "usage: example_cuda_hopper [--ptx]\n";
    return 2;
  }
  const bool has_hopper = te::cuda::device_count() > 0 && te::Target::cuda().name() == "sm_90";
  const auto target = has_hopper ? te::Target::cuda() : te::Target::cuda_emulator("sm_90");
  const Layer layer{te::size("m"), te::size("n"), te::size("depth")};
  std::cout << layer.schedule();
  const te::Kernel kernel = layer.build(target);
  // The engine copies the first. The rows of the second are no multiple of 16 bytes, so threads do.
  const bool passes = is_right(layer, kernel, target.device(), {130, 40, 328}) &&
                      is_right(layer, kernel, target.device(), {19, 259, 67});
  std::cout << (passes ? "right" : "wrong")
            << (has_hopper ? " on the GPU\n" : " on the emulator\n");
  return passes ? 0 : 1;
} catch (const te::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
