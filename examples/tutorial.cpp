// Takes a matmul from plain loops to the speed of BLAS, a step at a time. See docs/tutorial.md.
#include <tenter/tenter.h>

#include <algorithm>
#include <cmath>

namespace te = tenter;

int main() try {
  constexpr int64_t n = 1024;
  auto A = te::placeholder({n, n}, te::f32, "A");
  auto B = te::placeholder({n, n}, te::f32, "B");
  auto k = te::reduce_axis(n, "k");
  auto C =
      te::compute({n, n}, [&](te::Var i, te::Var j) { return te::sum(A(i, k) * B(k, j), k); }, "C");

  // Small whole numbers, so that every order of summing gives the very same result.
  const te::Array a({n, n}, te::f32), b({n, n}, te::f32), c({n, n}, te::f32);
  for (int64_t at = 0; at < n * n; ++at) {
    a.values<float>()[at] = static_cast<float>(at * at % 11 - 5);
    b.values<float>()[at] = static_cast<float>(at % 7 - 3);
  }
  std::vector<float> first;
  const auto show = [&](const char* step, const te::Schedule& s) {
    std::ranges::fill(c.values<float>(), NAN);
    const double seconds = te::time_kernel(te::build(s, {A, B, C}), {a, b, c});
    if (first.empty()) first.assign(c.values<float>().begin(), c.values<float>().end());
    if (!std::ranges::equal(first, c.values<float>())) throw te::Error("the answer changed");
    fmt::print("{:<16}{:8.1f} GFLOP/s\n", step, 2e-9 * n * n * n / seconds);
  };

  const int threads = te::num_threads();
  te::set_num_threads(1);
  {
    te::Schedule s(C);
    auto [i, j] = s[C].axes<2>();
    s[C].reorder({i, k, j});
    show("rows in order", s);
    s[C].vectorize(s[C].split(j, 16)[1]);
    show("vectors", s);
  }
  {
    te::Schedule s(C);
    auto [i, j] = s[C].axes<2>();
    auto [io, jo, ii, ji] = s[C].tile(i, j, 6, 16);
    s[C].reorder({jo, io, k, ii, ji}).unroll(ii).vectorize(ji);
    show("register tiles", s);

    auto panel = s.cache_read(B, te::Scope::Global, {C});
    s[panel].compute_at(s[C], jo).vectorize(s[panel].axes<2>()[1]);
    show("packed panels", s);
  }
  te::Schedule s(C);
  auto [i, j] = s[C].axes<2>();
  auto [io, ii] = s[C].split(i, 6);
  auto [jo, jm, ji] = s[C].split(j, 8, 16);
  auto [ko, ki] = s[C].split(k, 512);
  s[C].reorder({jo, ko, io, jm, ki, ii, ji}).unroll(ii).vectorize(ji).prefetch(C, jm, 0);

  auto block = s.cache_read(B, te::Scope::Global, {C});
  auto [row, column] = s[block].axes<2>();
  auto [panel, lane] = s[block].split(column, 16);
  s[block].compute_at(s[C], ko).store_as({panel, row, lane}).vectorize(lane);
  show("cache blocks", s);

  show("auto_schedule", te::auto_schedule({C}));

  te::set_num_threads(threads);
  s[C].parallel(jo);
  show("threads", s);
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
