// Adds two vectors of any length on a GPU, or on the emulator if there is none.
#include <tenter/tenter.h>

#include <iostream>
#include <numeric>

namespace te = tenter;

int main() {
  const te::Var n = te::size("n");
  const te::Tensor a = te::placeholder({n}, te::f32, "a");
  const te::Tensor b = te::placeholder({n}, te::f32, "b");
  const te::Tensor c = te::compute({n}, [&](te::Var i) { return a(i) + b(i); }, "c");

  te::Schedule s(c);
  const auto [block, thread, lane] = s[c].split(s[c].axes()[0], 256, 4);
  s[c].bind(block, te::Gpu::BlockX).bind(thread, te::Gpu::ThreadX).vectorize(lane);

  const auto target =
      te::cuda::device_count() > 0 ? te::Target::cuda() : te::Target::cuda_emulator();
  const te::Kernel add = te::build(s, {a, b, c}, target);
  std::cout << add.source(te::Code::Cuda);

  constexpr int64_t kLength = 1027;
  std::vector<float> values(kLength);
  std::iota(values.begin(), values.end(), 0.0F);
  const te::Array input = te::Array::from(values, {kLength}).to(target.device());
  const te::Array output({kLength}, te::f32, target.device());
  add(input, input, output);

  const te::Array result = output.to(te::Device::Cpu);
  const auto is_double = [](float x, float sum) { return sum == 2 * x; };
  return std::ranges::equal(values, result.values<float>(), is_double) ? 0 : 1;
}
