// Tunes a matmul from a template, and finds the winner again from its records.
#include <fmt/core.h>
#include <tenter/tenter.h>
#include <unistd.h>

namespace te = tenter;

int main() {
  const int64_t n = 120;
  const te::Tensor A = te::placeholder({n, n}, te::f32, "A");
  const te::Tensor B = te::placeholder({n, n}, te::f32, "B");
  const te::Axis k = te::reduce_axis(n, "k");
  const te::Tensor C =
      te::compute({n, n}, [&](te::Var i, te::Var j) { return te::sum(A(i, k) * B(k, j), k); }, "C");
  const auto records = std::filesystem::temp_directory_path() / fmt::format("{}.jsonl", getpid());

  const auto tiles = [&](te::Trial& trial) {
    te::Schedule s(C);
    auto [i, j] = s[C].axes<2>();
    auto [io, ii] = s[C].split(i, trial.factors<1>("rows", i, 8));
    auto [jo, ji] = s[C].split(j, trial.choose("columns", {8, 16, 24, 32}));
    s[C].reorder({io, jo, k, ii, ji}).unroll(ii).vectorize(ji);
    return s;
  };
  const te::Tuned tuned =
      te::tune(tiles, {A, B, C}, te::Target::host(), {.trials = 10, .records = records});
  fmt::print("{:.1f} microseconds with\n{}", tuned.seconds * 1e6, tuned.schedule.to_cpp());

  const te::Tuned again =
      te::tune(tiles, {A, B, C}, te::Target::host(), {.trials = 0, .records = records});
  const te::Kernel kernel = te::build(again.schedule, {A, B, C});

  const std::vector<float> halves(n * n, 0.5);
  const te::Array a = te::Array::from(halves, {n, n}), c({n, n}, te::f32);
  fmt::print("{:.1f} microseconds when timed again\n", te::time_kernel(kernel, {a, a, c}) * 1e6);
  std::filesystem::remove(records);
  return again.knobs == tuned.knobs && c.values<float>().back() == n / 4.0 ? 0 : 1;
}
