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

TEST_CASE("scan gradient: a backward pass of one's own serves each step") {
  Inputs inputs;
  const Tensor x = inputs.input({4, 3}, "x", f64), w = inputs.input({3}, "w", f64);
  // Only its own backward pass gives a rounded product a slope.
  const auto recurrence = [&](bool is_own) {
    const auto product = [&](const Tensor& h) {
      const Tensor exact = compute({3}, [&](Var i) { return h(i) * w(i); });
      if (!is_own) return exact;
      const Tensor rounded =
          compute({3}, [&](Var i) { return round(exact(i) * 0x1p40) * 0x1p-40; });
      return with_gradient(rounded, {h, w}, [=](const Tensor& head) {
        return Tensors{compute({3}, [&](Var i) { return head(i) * w(i); }),
                       compute({3}, [&](Var i) { return head(i) * h(i); })};
      });
    };
    return scan(4, {zeros({3}, f64)}, [&](Var t, const Tensors& outer) {
      const Tensor scaled = product(outer[0]);
      const Tensor inner =
          scan(2, {scaled}, [&](Var, const Tensors& h) { return Tensors{product(h[0])}; })[0];
      return Tensors{compute({3}, [&](Var i) { return sin(inner(1, i) + x(t, i)); })};
    })[0];
  };
  const std::vector<Array> want = evaluate(gradient(recurrence(false), {x, w}, x), inputs.values);
  const std::vector<Array> got = evaluate(gradient(recurrence(true), {x, w}, x), inputs.values);
  for (const size_t i : {0, 1}) expect_close(got[i], want[i], 1e-9);
}

TEST_CASE("scan gradient: attention in a step") {
  Inputs inputs;
  const Tensor keys = inputs.input({1, 1, 3, 2}, "keys", f64);
  const Tensor queries =
      scan(2, {inputs.input({1, 1, 2, 2}, "start", f64)},
           [&](Var, const Tensors& q) { return Tensors{ops::attention(q[0], keys, keys)}; })[0];
  expect_differences(queries, inputs.values, 3);
  inputs.expect_right(auto_schedule({queries}), {queries});
  inputs.expect_right(auto_schedule({queries}, cuda_target()), {queries}, true);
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
