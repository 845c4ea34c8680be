// The main job: declare, schedule, lower, inspect, compile and run.
// With no arguments it multiplies random matrices. `matmul a.npy b.npy c.npy` writes a times b to
// c.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "matmul_schedule.h"

namespace te = tenter;

namespace {

te::Array random_matrix(int64_t rows, int64_t columns) {
  static std::mt19937 engine(1);
  te::Array matrix({rows, columns}, te::f32);
  for (float& value : matrix.values<float>())
    value = std::uniform_real_distribution<float>(-1, 1)(engine);
  return matrix;
}

// A file of any type of number, as f32.
te::Array load_matrix(const char* path) {
  te::Array given = te::load_npy(path);
  const auto shape = given.shape();
  if (shape.size() != 2)
    throw te::ArgumentError(
        fmt::format("{} has {} dimensions, but a matrix has 2", path, shape.size()));
  if (given.dtype() == te::f32) return given;
  fmt::print("{} holds {}: converting it to f32\n", path, given.dtype());
  auto from = te::placeholder({shape[0], shape[1]}, given.dtype(), "from");
  auto to = te::compute(
      from.shape(), [&](te::Var i, te::Var j) { return te::cast(te::f32, from(i, j)); }, "to");
  te::Array converted(shape, te::f32);
  te::build(te::Schedule(to), {from, to})(given, converted);
  return converted;
}

double best_seconds(int rounds, const auto& run) {
  std::chrono::duration<double> best = std::chrono::hours(24);
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    run();
    best = std::min<decltype(best)>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

// Compares some rows with plain loops in double precision.
bool is_product(const te::Array& a, const te::Array& b, const te::Array& c) {
  const int64_t m = c.shape()[0], n = c.shape()[1], depth = a.shape()[1];
  const auto av = a.values<float>(), bv = b.values<float>(), cv = c.values<float>();
  for (int64_t i = m - 1; i >= 0; i -= 1 + m / 13) {
    for (int64_t j = 0; j < n; ++j) {
      double want = 0, scale = 0;
      for (int64_t k = 0; k < depth; ++k) {
        const double term = double{av[i * depth + k]} * bv[k * n + j];
        want += term;
        scale += std::abs(term);
      }
      const bool fits_f32 = scale < 1e38;  // false for NaN and infinity too
      if (fits_f32 && !(std::abs(cv[i * n + j] - want) <= 1e-4 * scale + 1e-37)) return false;
    }
  }
  return true;
}

int multiply(const te::Array& a, const te::Array& b, const char* result_path) {
  const int64_t m = a.shape()[0], depth = a.shape()[1], n = b.shape()[1];
  if (b.shape()[0] != depth) {
    throw te::ArgumentError(fmt::format(
        "the first matrix has {} columns, but the second has {} rows", depth, b.shape()[0]));
  }
  const example::Matmul op{m, n, depth};
  const te::Schedule schedule = op.schedule();
  const te::Function loops = te::lower(schedule, {op.A, op.B, op.C}, "matmul");
  fmt::print("The schedule:\n\n{}\nThe loop IR:\n\n{}\n", te::to_string(schedule), loops);

  const te::Array c({m, n}, te::f32);
  const double flops = 2.0 * static_cast<double>(m * n) * static_cast<double>(depth);
  const auto show = [&](const char* name, int rounds, const te::Kernel& kernel) {
    const double seconds = best_seconds(rounds, [&] { kernel(a, b, c); });
    fmt::print("{:>12}: {:9.3f} ms, {:6.1f} GFLOP/s\n", name, seconds * 1e3, flops / seconds / 1e9);
  };
  if (flops < 4e9) show("unscheduled", 1, te::build(te::Schedule(op.C), {op.A, op.B, op.C}));
  std::ranges::fill(c.values<float>(), NAN);
  show("scheduled", flops < 1e11 ? 5 : 1, te::compile(loops));

  if (!is_product(a, b, c)) throw te::Error("the result is wrong");
  fmt::print("The {} x {} result agrees with plain loops.\n", m, n);
  if (result_path != nullptr) te::save_npy(result_path, c);
  return 0;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc == 1) return multiply(random_matrix(1000, 1000), random_matrix(1000, 1000), nullptr);
  if (argc == 4) return multiply(load_matrix(argv[1]), load_matrix(argv[2]), argv[3]);
  fmt::print(stderr, "usage: matmul [a.npy b.npy c.npy]\n");
  return 2;
} catch (const std::exception& error) {
  std::fputs("error: ", stderr);
  std::fputs(error.what(), stderr);
  std::fputs("\n", stderr);
  return 1;
}
