// Compiling a graph: what compiles once, and what a kernel then holds in memory.
#include "lower/graph.h"

#include <sys/resource.h>
#include <tenter/tenter.h>

#include "driver/compile.h"
#include "ir/constants.h"
#include "schedule/state.h"
#include "support/deep_stack.h"
#include "testing/cache.h"
#include "testing/data.h"

namespace tenter::testing {
namespace {

// Equal layers, each with weights of its own.
struct Stack {
  explicit Stack(int layers, const Expr& rows = 5, int64_t width = 48)
      : x(placeholder({rows, width}, f32, "x")), y(x) {
    for (int layer = 0; layer < layers; ++layer) {
      const std::string name = "layer" + std::to_string(layer);
      const Tensor weights = constant(random_between({width, width}, f32, -0.2, 0.2), name + ".w");
      y = ops::gelu(ops::linear(y, weights, constant(random_array({width}), name + ".b"), name));
    }
  }

  void expect_right(const Kernel& kernel, int64_t rows = 5) const {
    const Array input = random_array({rows, *x.shape()[1].as_int()}), output = junk(input.shape());
    kernel(input, output);
    expect_close(output, evaluate({y}, {{x, input}})[0]);
  }

  Tensor x, y;
};

lowering::Graph graph_for(const Function& function) {
  return support::on_deep_stack([&] { return lowering::graph_of(ir::call_of(function)); });
}

// As a large graph is compiled.
std::shared_ptr<runtime::Executable> compiled_apart(const Function& function) {
  const target::Machine& cpu = codegen::host_cpu();
  return support::on_deep_stack([&] {
    return codegen::load_for_cpu(driver::compile_to_object(function, cpu, 0), cpu, nullptr);
  });
}

TEST_CASE("graph: more layers add no kernels") {
  const auto kernels_of = [](const Stack& stack) {
    return graph_for(lower(auto_schedule({stack.y}), {stack.x, stack.y})).kernels.size();
  };
  const Stack deep(70);
  CHECK(kernels_of(deep) == kernels_of(Stack(4)));
  deep.expect_right(auto_build({deep.x}, {deep.y}));
}

TEST_CASE("graph: kernels that differ in a size, a number or a message stay apart") {
  const Var m = size("m"), n = size("n");
  const Tensor a = placeholder({m}, f32, "a"), b = placeholder({n}, f32, "b");
  const Tensor at = placeholder({2}, i32, "at");
  const auto plus = [](const Tensor& t, float number) {
    return compute(t.shape(), [&](Var i) { return t(i) + number; });
  };
  const auto gathered = [&](const Tensor& t, const std::string& name) {
    const Tensor copy = compute(t.shape(), [&](Var i) { return t(i); }, name);
    return compute({2}, [&](Var i) { return copy(at(i)); });
  };
  const Tensor left = gathered(plus(plus(plus(plus(a, 1), 1), 1), 2), "left");
  const Tensor right = gathered(plus(plus(b, 1), 1), "right");
  const Function function = lower(Schedule({left, right}), {a, b, at, left, right});
  const lowering::Graph graph = graph_for(function);
  CHECK(graph.kernels.size() + 1 == graph.calls.size());

  const auto code = compiled_apart(function);
  const auto run = [&](double index, int64_t a_size) {
    const std::vector<Array> arrays{from_doubles({1, 2, 3, 4, 5}, {5}),
                                    from_doubles({10, 20, 30}, {3}),
                                    from_doubles({index, 0}, {2}, i32), junk({2}), junk({2})};
    std::vector<void*> data;
    for (const Array& array : arrays) data.push_back(array.data());
    code->run({data, std::vector(5, Device::Cpu), std::vector<int64_t>{a_size, 3}});
    return arrays;
  };
  const std::vector<Array> results = run(2, 5);
  expect_close(results[3], {8, 6});
  expect_close(results[4], {32, 12});
  refuses<ArgumentError>([&] { run(4, 5); }, {"right", "4"});
  refuses<ArgumentError>([&] { run(2, 2); }, {"left", "2"});
}

TEST_CASE("graph: a caller that is cut into parts passes on the strides") {
  const Tensor x = placeholder({3, 5}, f32, "x", {.strided = true});
  Tensor y = x;
  for (int stage = 0; stage < 70; ++stage)
    y = compute({3, 5}, [&](Var i, Var j) { return y(i, j) + x(i, j); });
  const Array wide = random_array({3, 11}), got = junk({3, 5});
  compiled_apart(lower(Schedule(y), {x, y}))
      ->run({std::vector{wide.data(), got.data()}, std::vector(2, Device::Cpu),
             std::vector<int64_t>{11, 2}});
  const std::vector<double> all = to_doubles(wide);
  std::vector<double> want(15);
  for (size_t at = 0; at < want.size(); ++at) want[at] = 71 * all[at / 5 * 11 + at % 5 * 2];
  expect_close(got, from_doubles(want, {3, 5}), 1e-4);
}

TEST_CASE("graph: a refusal on another thread reaches the caller") {
  const Stack stack(3);
  Schedule schedule({stack.y});
  schedule[stack.y].bind(schedule[stack.y].axes()[0], Gpu::BlockX);
  const Function function = ir::call_of(lower(schedule, {stack.x, stack.y}));
  refuses<ScheduleError>([&] { compiled_apart(function); }, {"gelu", "which a CPU does not have"});
}

TEST_CASE("graph: the cache gives the same schedule and code for other weights") {
  const UsingCache cache;
  const auto scheduled = [](const Stack& stack) { return auto_schedule({stack.y}); };
  const Stack first(6, size("rows")), second(6, size("rows"));
  const Schedule made = scheduled(first);
  build(made, {first.x, first.y});
  const size_t entries = cache.entries().size();
  const Schedule kept = scheduled(second);
  CHECK(kept.to_cpp() == made.to_cpp());
  CHECK(kept->expected.size() == made->expected.size());
  CHECK(kept->expected.at(0).bound == made->expected.at(0).bound);
  const Kernel kernel = build(kept, {second.x, second.y});
  for (const int64_t rows : {0, 1, 37}) second.expect_right(kernel, rows);
  CHECK(cache.entries().size() == entries);

  scheduled(Stack(6, size("rows", {.typical = 2})));
  CHECK(cache.entries().size() == entries + 1);
}

TEST_CASE("graph: large weights are held once, whatever the sizes of the calls") {
  constexpr int64_t kWidth = 1024, kLayers = 10;
  const Stack stack(kLayers, size("rows"), kWidth);
  int64_t held = 0;
  for (const ir::Buffer& buffer :
       ir::held_buffers(lower(auto_schedule({stack.y}), {stack.x, stack.y})))
    held += *ir::product(buffer.shape()).as_int();
  CHECK(held < kLayers * kWidth * kWidth * 5 / 4);
}

TEST_CASE("workspace: one of any size is kept between calls") {
  constexpr int64_t kRows = 64, kColumns = 5 << 20;  // 320 MiB
  const Tensor at = placeholder({}, i64, "at");
  const Tensor wide =
      compute({kRows, kColumns}, [&](Var i, Var) { return cast(i8, i + at()); }, "wide");
  const Tensor y = compute({kRows}, [&](Var i) { return wide(i, at()); }, "y");
  Schedule schedule({y});
  schedule[wide].vectorize(schedule[wide].split(schedule[wide].axes()[1], 64)[1]);
  const Kernel kernel = build(schedule, {at, y});
  const Array result = junk({kRows}, i8);
  const auto faults_of_a_call = [&] {
    rusage before{}, after{};
    getrusage(RUSAGE_THREAD, &before);
    kernel(int64_t{3}, result);
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
  };
  const auto first = faults_of_a_call();
  CHECK(faults_of_a_call() < first / 10);
  CHECK(result.values<int8_t>()[kRows - 1] == kRows + 2);
}

}  // namespace
}  // namespace tenter::testing
