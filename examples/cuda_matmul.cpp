// A tiled f32 matmul, on a GPU, or on the emulator if there is none.
#include <tenter/tenter.h>

#include <iostream>
#include <random>

namespace te = tenter;

// A block computes 128 x 128 elements. Each of its 256 threads has 2 x 2 patches of 4 x 4.
te::Schedule tiled(const te::Tensor& a, const te::Tensor& b, const te::Tensor& c) {
  using enum te::Gpu;
  te::Schedule s(c);
  const te::Tensor sums = s.cache_write(c, te::Scope::Local);
  const auto [bi, vi, ti, i] = s[c].split(s[c].axes()[0], 2, 16, 4);
  const auto [bj, vj, tj, j] = s[c].split(s[c].axes()[1], 2, 16, 4);
  s[c].reorder({bi, bj, vi, vj, ti, tj, i, j}).unroll(i).vectorize(j);
  s[c].bind(bi, BlockY).bind(vi, Virtual).bind(ti, ThreadY);
  s[c].bind(bj, BlockX).bind(vj, Virtual).bind(tj, ThreadX);

  const auto [row, column] = s[sums].axes<2>();
  const auto [step, k] = s[sums].split(s[sums].reduce_axes()[0], 16);
  s[sums]
      .compute_at(s[c], tj)
      .reorder({step, k, row, column})
      .unroll(k)
      .unroll(row)
      .vectorize(column);

  for (const te::Tensor& input : {a, b}) {  // the threads fetch each tile together
    te::Stage tile = s[s.cache_read(input, te::Scope::Shared, {sums})];
    const auto [turn, y, x, lane] = tile.split(tile.fuse(tile.loops()), 16, 16, 4);
    tile.compute_at(s[sums], step).unroll(turn).bind(y, ThreadY).bind(x, ThreadX).vectorize(lane);
  }
  return s;
}

te::Array whole_numbers(int64_t rows, int64_t columns, std::mt19937& random) {
  const te::Array array({rows, columns}, te::f32);
  for (float& x : array.values<float>()) x = static_cast<float>(random() % 9) - 4;
  return array;
}

int main() {
  constexpr int64_t kM = 120, kN = 128, kK = 32;
  const te::Tensor a = te::placeholder({kM, kK}, te::f32, "A");
  const te::Tensor b = te::placeholder({kK, kN}, te::f32, "B");
  const te::Axis k = te::reduce_axis(kK, "k");
  const te::Tensor c = te::compute(
      {kM, kN}, [&](te::Var i, te::Var j) { return te::sum(a(i, k) * b(k, j), k); }, "C");

  const auto target =
      te::cuda::device_count() > 0 ? te::Target::cuda() : te::Target::cuda_emulator("sm_90");
  const te::Kernel matmul = te::build(tiled(a, b, c), {a, b, c}, target);
  if (te::cuda::has_nvrtc()) {
    const te::cuda::Resources used = te::cuda::resources(matmul).front();
    std::cout << used.registers << " registers, " << used.spill_bytes << " bytes spilled\n";
    if (used.local_bytes != 0) return 1;
  }

  std::mt19937 random(1);
  const te::Array left = whole_numbers(kM, kK, random), right = whole_numbers(kK, kN, random);
  const te::Array output({kM, kN}, te::f32, target.device());
  matmul(left.to(target.device()), right.to(target.device()), output);

  const te::Array got = output.to(te::Device::Cpu);
  const te::Array wanted = te::evaluate({c}, {{a, left}, {b, right}}).front();
  return std::ranges::equal(got.values<float>(), wanted.values<float>()) ? 0 : 1;
}
