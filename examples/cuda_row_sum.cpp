// Sums each row across a warp, on a GPU, or on the emulator if there is none.
#include <tenter/tenter.h>

#include <iostream>
#include <numeric>

namespace te = tenter;

int main() {
  const te::Var rows = te::size("rows"), columns = te::size("columns");
  const te::Tensor a = te::placeholder({rows, columns}, te::f32, "a");
  const te::Axis k = te::reduce_axis(columns, "k");
  const te::Tensor sums =
      te::compute({rows}, [&](te::Var i) { return te::sum(a(i, k), k, {.init = 10}); }, "sums");

  te::Schedule s(sums);
  const auto [block, row] = s[sums].split(s[sums].axes()[0], 4);
  const auto [step, lane] = s[sums].split(k, 32);
  s[sums].bind(block, te::Gpu::BlockX).bind(row, te::Gpu::ThreadY).bind(lane, te::Gpu::ThreadX);

  const auto target =
      te::cuda::device_count() > 0 ? te::Target::cuda() : te::Target::cuda_emulator();
  const te::Kernel kernel = te::build(s, {a, sums}, target);
  std::cout << kernel.source(te::Code::Cuda);

  constexpr int64_t kRows = 7, kColumns = 101;
  std::vector<float> values(kRows * kColumns);
  std::iota(values.begin(), values.end(), 0.0F);
  const te::Array output({kRows}, te::f32, target.device());
  kernel(te::Array::from(values, {kRows, kColumns}).to(target.device()), output);

  const te::Array result = output.to(te::Device::Cpu);
  for (int64_t i = 0; i < kRows; ++i) {
    const auto first = values.begin() + i * kColumns;
    if (result.values<float>()[i] != std::accumulate(first, first + kColumns, 10.0F)) return 1;
  }
}
