// A search that lanes pass over must still find the first best element.
#include <tenter/tenter.h>

#include <algorithm>
#include <cmath>

#include "support/data.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

// Rows that are random, rising, falling, all alike, and that have their extremes or NaNs last.
Array awkward_rows(int64_t length, DType dtype) {
  constexpr int64_t kRows = 7;
  std::vector<double> values = to_doubles(random_between({kRows, length}, i32, 20, 100));
  const auto row = [&](int64_t r) { return std::span(values).subspan(r * length, length); };
  std::ranges::sort(row(1));
  std::ranges::sort(row(2), std::greater());
  std::ranges::fill(row(3), dtype.is_float() ? -INFINITY : 0);
  row(4).back() = 120;
  row(5).back() = 0;
  if (dtype.is_float()) row(6)[length / 2] = row(6).back() = NAN;
  return from_doubles(values, {kRows, length}, dtype);
}

}  // namespace

TEST_CASE("a sieve finds the first extreme of a row, or its first NaN") {
  const DType dtype = GENERATE(f32, f64, f16, u8, i32);
  const bool is_max = GENERATE(true, false);
  const Var rows = size("rows"), n = size("n");
  const Tensor X = placeholder({rows, n}, dtype, "X");
  const Axis k = reduce_axis(n, "k");
  const Tensor Y =
      compute({rows}, [&](Var i) { return (is_max ? argmax : argmin)(X(i, k), k); }, "Y");
  const Function function = lower(auto_schedule({Y}), {X, Y});
  CHECK(ir_after("sieve", function).find("sieve for") != std::string::npos);

  const Kernel kernel = compile(function);
  for (const int64_t length : {1, 31, 64, 257, 1021}) {
    const Array x = fenced(awkward_rows(length, dtype));
    const Array y = fenced(junk({x.shape()[0]}, i64));
    kernel(x, y);
    const std::vector<double> values = to_doubles(x);
    for (int64_t r = 0; r < y.size(); ++r) {
      const auto row = std::span(values).subspan(r * length, length);
      auto best = std::ranges::find_if(row, [](double value) { return std::isnan(value); });
      if (best == row.end())
        best = is_max ? std::ranges::max_element(row) : std::ranges::min_element(row);
      CHECK(y.values<int64_t>()[r] == best - row.begin());
    }
  }
}

TEST_CASE("a search across memory is left as it is") {
  const Tensor X = placeholder({300, 7}, f32, "X");
  const Tensor Y = ops::reduce(X, ops::Reduction::Argmax, {0});
  CHECK(ir_after("sieve", lower(Schedule(Y), {X, Y})).find("sieve for") == std::string::npos);
}
