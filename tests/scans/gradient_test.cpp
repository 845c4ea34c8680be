// Gradients through scans, against finite differences.
#include "autodiff/differences.h"
#include "fuzz/program.h"
#include "inspect/work.h"
#include "scans/recurrences.h"

namespace tenter::testing {
namespace {

Differentiated expect_differences(const Tensor& output, const Bindings& values,
                                  size_t samples = 6) {
  Differentiated all(output, values);
  all.expect_matches(evaluate(all.gradients, all.values), samples);
  return all;
}

TEST_CASE("scan gradient: an LSTM, to the third order") {
  const Lstm lstm(3, 1, 2, f64);
  const Differentiated first = expect_differences(lstm.results[0], lstm.values);
  const Differentiated second = expect_differences(first.gradients[1], first.values, 3);
  expect_differences(second.gradients[2], second.values, 1);
  Inputs{first.values}.expect_right(auto_schedule(first.gradients), first.gradients);
}

TEST_CASE("scan gradient: a selective scan, on both targets") {
  const Selective mamba(2, 5, 3, 2, f64);
  const Differentiated all = expect_differences(mamba.y, mamba.values);
  const Inputs inputs{all.values};
  inputs.expect_right(auto_schedule(all.gradients), all.gradients);
  inputs.expect_right(auto_schedule(all.gradients, cuda_target()), all.gradients, true);
}

TEST_CASE("scan gradient: check_gradient widens the states") {
  const Lstm lstm(3, 2, 2);
  const GradientCheck check = check_gradient(lstm.results[1], lstm.arguments({}), lstm.values);
  INFO(to_string(check));
  CHECK(check.passed);
  CHECK(check.checked > 60);
}

TEST_CASE("scan gradient: its work is linear in the steps") {
  const auto operations = [](int64_t steps) {
    const Lstm lstm(steps, 2, 3);
    const Tensor slope = gradient(lstm.results[0], {lstm.w}, lstm.results[1])[0];
    const Tensor curve = gradient(slope, {lstm.x}, lstm.w)[0];
    const Schedule s(curve);
    return inspect::count_work(*s.operator->(), lower(s, lstm.arguments({curve})), {})
        .total(&inspect::StageWork::steps);
  };
  CHECK(operations(400) < 4.2 * operations(100));
}

TEST_CASE("scan gradient: random programs") {
  const uint64_t first = std::getenv("FIRST_SEED") ? std::stoull(std::getenv("FIRST_SEED")) : 0;
  for (uint64_t seed = first; seed < first + 25; ++seed) {
    const fuzz::Program program = fuzz::random_program(seed, {.smooth = true, .scans = true});
    INFO("seed " << seed << "\n" << to_cpp(program));
    expect_differences(program.outputs.back(), program.inputs, 2);
  }
}

}  // namespace
}  // namespace tenter::testing
