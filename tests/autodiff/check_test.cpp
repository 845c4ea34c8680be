// Compiled gradients against finite differences: the public check, and the fuzzer's programs.
#include <cstdlib>

#include "autodiff/differences.h"
#include "fuzz/program.h"
#include "tenter/tenter.h"

namespace tenter::testing {
namespace {

/// The values of the gradients, from a kernel with the automatic schedule.
std::vector<Array> compiled(const Differentiated& backward) {
  std::vector<Tensor> arguments;
  std::vector<Array> arrays, results;
  for (const auto& [tensor, array] : backward.values) {
    arguments.push_back(tensor);
    arrays.push_back(fenced(array));
    if (std::ranges::count(backward.inputs, tensor) != 0)
      results.push_back(junk(array.shape(), f64));
  }
  arguments.insert(arguments.end(), backward.gradients.begin(), backward.gradients.end());
  arrays.insert(arrays.end(), results.begin(), results.end());
  build(auto_schedule(backward.gradients), arguments).call(arrays);
  return results;
}

TEST_CASE("gradient check: random programs") {
  const char* asked = std::getenv("TENTER_GRADIENT_PROGRAMS");
  const char* first = std::getenv("TENTER_GRADIENT_SEED");
  uint64_t seed = first != nullptr ? std::stoull(first) : 0;
  for (int64_t left = asked != nullptr ? std::stoll(asked) : 64; left > 0; ++seed) {
    const fuzz::Program program = fuzz::random_program(seed, {.smooth = true});
    if (program.outputs.back().dtype() != f64) continue;
    INFO("seed " << seed << "\n" << fuzz::to_cpp(program));
    const Differentiated backward(program.outputs.back(), program.inputs);
    if (backward.inputs.empty()) continue;
    const bool compiles = left % 8 == 0;  // which takes most of the time
    backward.expect_matches(
        compiles ? compiled(backward) : evaluate(backward.gradients, backward.values), 6);
    --left;
  }
}

TEST_CASE("gradient check: correlation in both modes") {
  for (const Shape& shape : {Shape{1, 1, 10, 10}, {1, 3, 50, 50}, {1, 1, 100, 100}}) {
    const Tensor a = placeholder(shape, f32, "a"), b = placeholder(shape, f32, "b");
    for (const bool multiply : {true, false}) {
      const Tensor cost = ops::correlation(a, b,
                                           {.kernel_size = 3,
                                            .max_displacement = 2,
                                            .stride1 = 2,
                                            .stride2 = 2,
                                            .padding = 1,
                                            .multiply = multiply});
      const GradientCheck check = check_gradient(cost, {a, b}, random_bindings({a, b}),
                                                 {.tolerance = 1e-5, .samples = 100});
      INFO(to_string(check));
      CHECK(check.passed);
      CHECK(check.checked == 200);
    }
  }
}

TEST_CASE("gradient check: the hazards that need a kernel") {
  const Tensor image = placeholder({32, 3, 32, 32}, f32, "image");
  const Tensor resized = ops::resize(image, 64, 32, {.method = ops::Interpolation::Cubic});
  CHECK(check_gradient(resized, {image}, random_bindings({image}), {.samples = 20}).passed);

  const Tensor x = placeholder({4, 4}, f32, "x"), head = placeholder({4}, f32, "head");
  const Tensor dx = gradient(compute({4}, [&](Var i) { return x(i, i); }), {x}, head)[0];
  const Array got = junk({4, 4});
  build(Schedule(dx), {head, dx})(from_doubles({2, 3, 5, 7}, {4}), got);
  expect_close(got, {2, 0, 0, 0, 0, 3, 0, 0, 0, 0, 5, 0, 0, 0, 0, 7}, 0);
}

TEST_CASE("gradient check: reductions that are not sums, compiled, in each float type") {
  const Var n = size("n");
  const Axis k = reduce_axis(n, "k");
  for (const DType dtype : {f16, f32, f64}) {
    const Tensor x = placeholder({2, n}, dtype, "x");
    auto body = [&](Var i) { return prod(x(i, k), k) + max(x(i, k), k); };
    const GradientCheck check =
        check_gradient(compute({2}, body), {x}, {{x, random_between({2, 21}, dtype, 0.8, 1.2)}});
    INFO(to_string(check));
    CHECK(check.passed);
  }
}

TEST_CASE("gradient check: it names the wrong element of a hand-written gradient") {
  const Tensor x = placeholder({3, 5}, f32, "x");
  const Tensor y = compute({3, 5}, [&](Var i, Var j) { return x(i, j) * x(i, j); }, "y");
  for (const double fault : {0.0, 0.25, static_cast<double>(NAN)}) {
    auto by_hand = [&](const Tensor& head) {
      return std::vector{compute({3, 5}, [&](Var i, Var j) {
        return 2 * x(i, j) * head(i, j) + select(i == 1 && j == 3, fault, 0);
      })};
    };
    const GradientCheck check = check_gradient(y, {x}, random_bindings({x}), {.backward = by_hand});
    CHECK(check.passed == (fault == 0));
    CHECK(check.checked == 15);
    if (fault == 0) continue;
    CHECK(check.index == std::vector<int64_t>{1, 3});
    CHECK(to_string(check).starts_with("failed: the worst of 15 elements is x[1, 3]"));
  }
  // The head itself is the gradient of both terms of a sum.
  const Tensor z = placeholder(x.shape(), x.dtype(), "z");
  const auto both = [](const Tensor& head) { return std::vector{head, head}; };
  CHECK(check_gradient(ops::add(x, z), {x, z}, random_bindings({x, z}), {.backward = both}).passed);
}

TEST_CASE("gradient check: refusals") {
  const Tensor x = placeholder({3}, f32, "x"), z = placeholder({3}, f32, "z");
  const Tensor y = compute({3}, [&](Var i) { return x(i) * z(i); }, "y");
  const Bindings values = random_bindings({x, z});
  auto none = [](const Tensor&) { return std::vector<Tensor>{}; };
  refuses<ArgumentError>([&] { check_gradient(y, {y}, values); }, {"y must be a placeholder"});
  refuses<ArgumentError>([&] { check_gradient(y, {x}, {values[0]}); }, {"z"});
  refuses<ArgumentError>([&] { check_gradient(y, {x, x}, values); }, {"x", "twice"});
  refuses<ArgumentError>([&] { check_gradient(y, {x}, values, {.step = 0}); }, {"positive step"});
  refuses<DefinitionError>([&] { check_gradient(y, {x}, values, {.backward = none}); },
                           {"0 tensors for 1"});
  auto misshapen = [](const Tensor&) { return std::vector{placeholder({7, 7}, f16, "g")}; };
  refuses<DefinitionError>([&] { check_gradient(y, {x}, values, {.backward = misshapen}); },
                           {"f16[7, 7] for x"});
}

}  // namespace
}  // namespace tenter::testing
