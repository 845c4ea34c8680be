// Prefixes: the step that carries them, their automatic schedules, and their gradients.
#include <tenter/tenter.h>

#include <algorithm>
#include <numeric>
#include <set>

#include "cuda/gpu_check.h"
#include "schedule/trace.h"
#include "testing/work.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

using Form = std::function<Expr(const Tensor& x, const Expr& i)>;

Tensor prefix_of(const Tensor& x, const Form& form) {
  return compute(x.shape(), [&](Var i) { return form(x, i); }, "Y");
}

Expr sum_between(const Tensor& x, const Expr& begin, const Expr& end) {
  const Axis k = reduce_axis(begin, end, "k");
  return sum(x(k), k);
}

// h = h * a + b, as pairs (a, b). It is associative, but not commutative.
Reducer composition() {
  return Reducer({1, 0}, [](const Tuple& p, const Tuple& q) {
    return Tuple{p[0] * q[0], p[1] * q[0] + q[1]};
  });
}

// The ways in which people write a prefix of a vector.
std::vector<std::pair<std::string, Form>> forms() {
  const auto upto = [](const Expr& i) { return reduce_axis(i + 1, "k"); };
  const auto whole = [](const Tensor& x) { return reduce_axis(x.shape()[0], "k"); };
  return {
      {"inclusive", [](auto& x, auto& i) { return sum_between(x, 0, i + 1); }},
      {"exclusive", [](auto& x, auto& i) { return sum_between(x, 0, i); }},
      {"suffix", [](auto& x, auto& i) { return sum_between(x, i, x.shape()[0]); }},
      {"shrinking", [](auto& x, auto& i) { return sum_between(x, 0, x.shape()[0] - i); }},
      {"two at a time",
       [](auto& x, auto& i) { return sum_between(x, 0, minimum(2 * i + 3, x.shape()[0])); }},
      {"where",
       [=](auto& x, auto& i) {
         const Axis k = whole(x);
         return sum(x(k), k, {.where = k <= i});
       }},
      {"select",
       [=](auto& x, auto& i) {
         const Axis k = whole(x);
         return sum(select(k > i, x(k), 0), k);
       }},
      {"counted backwards",
       [=](auto& x, auto& i) {
         const Axis k = upto(i);
         return sum(x(i - k), k);
       }},
      {"mean", [](auto& x, auto& i) { return sum_between(x, 0, i + 1) / cast(x.dtype(), i + 1); }},
      {"max with an init",
       [=](auto& x, auto& i) {
         const Axis k = upto(i);
         return max(x(k) * 2, k, {.init = x(i) * 3});
       }},
      {"recurrence",
       [=](auto& x, auto& i) {
         const Axis k = upto(i);
         return composition()({x(k) * 0.5, x(k)}, k)[1];
       }},
  };
}

struct Running {
  Tensor X = placeholder({6, 20}, f32, "X");
  Tensor Y = compute(
      {6, 20},
      [&](Var i, Var j) {
        const Axis k = reduce_axis(j + 1, "k");
        return sum(X(i, k), k);
      },
      "Y");
  Schedule s{Y};
  Axis row = s[Y].axes()[0], column = s[Y].axes()[1];

  void refused(const std::function<void()>& step,
               const std::vector<std::string_view>& words) const {
    const std::string before = to_string(s) + s.to_cpp();
    refuses<ScheduleError>(step, words);
    CHECK(to_string(s) + s.to_cpp() == before);
  }
};

}  // namespace

TEST_CASE("each form of prefix is right at any length, in linear time") {
  for (const auto& [name, form] : forms()) {
    INFO(name);
    const Tensor x = placeholder({size("n")}, f32, "X"), y = prefix_of(x, form);
    const Kernel kernel = build(auto_schedule({y}), {x, y});
    for (const int64_t n : {0, 1, 17, 211}) {
      const Array values = random_array({n}), result = fenced(junk({n}));
      kernel(fenced(values), result);
      expect_close(result, evaluate({y}, {{x, values}})[0]);
    }
    const Tensor large = placeholder({1 << 20}, f32, "X");
    CHECK(operations_in(automatic_work({large}, {prefix_of(large, form)})) < 100 << 20);
  }
}

TEST_CASE("cumsum matches plain loops along any axis, on the CPU and for CUDA") {
  const std::vector<int64_t> shape{3, 71, 5};
  const Tensor x = placeholder({3, 71, 5}, i16, "X");
  const Array values = random_array(shape, i16);
  const std::vector<double> terms = to_doubles(values);
  for (const int64_t axis : {0, 1, 2}) {
    const bool reverse = axis != 0, exclusive = axis != 2;
    const Tensor y =
        ops::cumsum(x, axis - 3, {.exclusive = exclusive, .reverse = reverse, .dtype = i32});
    const int64_t stride = std::array{71 * 5, 5, 1}[axis];
    std::vector<double> want(terms.size());
    for (int64_t at = 0; at < std::ssize(want); ++at) {
      const int64_t i = at / stride % shape[axis];
      for (int64_t k = 0; k < shape[axis]; ++k) {
        if (k == i ? !exclusive : (k > i) == reverse) want[at] += terms[at + (k - i) * stride];
      }
    }
    const Array on_cpu = junk(shape, i32), on_cuda = junk(shape, i32);
    build(auto_schedule({y}), {x, y})(values, on_cpu);
    run_cuda(build(auto_schedule({y}, cuda_target()), {x, y}, cuda_target()), {values, on_cuda});
    expect_close(on_cpu, want, 0);
    expect_close(on_cuda, want, 0);
  }
  refuses<DefinitionError>([&] { ops::cumsum(x, 3); }, {"cumsum", "3"});
  refuses<DefinitionError>([&] { ops::cumsum(x, 0, {.dtype = i8}); }, {"cumsum", "i8"});
}

TEST_CASE("a long running sum runs in lanes and on threads, and stays accurate") {
  const int64_t n = 3'000'017;
  const Tensor x = placeholder({n}, f32, "X"), y = ops::cumsum(x, 0);
  const Schedule s = auto_schedule({y}, Target::cpu("x86-64-v3"));
  CHECK_THAT(to_string(s), Catch::Matchers::Matches("[^]*parallel for[^]*vectorize carry[^]*"));
  const Array values({n}, f32), result = junk({n});
  std::ranges::fill(values.values<float>(), 1.1F);
  build(s, {x, y})(values, result);
  for (int64_t i = n - 1; i >= 0; i -= 9973)
    REQUIRE(is_close(result.values<float>()[i], double{1.1F} * static_cast<double>(i + 1), 2e-5));
}

TEST_CASE("a running sum spreads over GPU blocks") {
  const int64_t n = 9001;
  const Tensor x = placeholder({n}, i32, "X"), y = ops::cumsum(x, 0);
  const Array values = random_array({n}, i32), result = junk({n}, i32);
  run_cuda(build(auto_schedule({y}, cuda_target()), {x, y}, cuda_target()), {values, result});
  std::vector<double> want = to_doubles(values);
  std::partial_sum(want.begin(), want.end(), want.begin());
  expect_close(result, want, 0);
}

TEST_CASE("the gradient of a running sum is right, and takes linear time") {
  auto all = forms();
  const std::set<std::string> quadratic{"suffix", "counted backwards", "max with an init",
                                        "recurrence"};
  std::erase_if(all, [&](const auto& form) { return quadratic.contains(form.first); });
  for (const bool reverse : {false, true}) {
    all.emplace_back("cumsum", [=](const Tensor& x, const Expr& i) {
      return ops::cumsum(x, 0, {.exclusive = true, .reverse = reverse})(i);
    });
  }
  for (const auto& [name, form] : all) {
    INFO(name);
    const Tensor x = placeholder({67}, f64, "X");
    const GradientCheck check =
        check_gradient(prefix_of(x, form), {x}, {{x, random_array({67}, f64)}}, {.samples = 12});
    INFO(to_string(check));
    CHECK(check.passed);
    const Tensor large = placeholder({1 << 20}, f32, "X"), head = placeholder({1 << 20}, f32, "H");
    const auto slopes = gradient(prefix_of(large, form), {large}, head);
    CHECK(operations_in(automatic_work({large, head}, slopes)) < 200 << 20);
  }
}

TEST_CASE_METHOD(Running, "a carried schedule is saved and replayed") {
  const auto [block, within] = s[Y].split(column, 8);
  const std::vector<Tensor> added = s.carry(Y, within);
  REQUIRE(added.size() == 2);
  s[Y].parallel(block).vectorize(s[Y].split(within, 4)[1]);
  s.carry(added[1], s[added[1]].axes()[1]);
  const Schedule again = scheduling::replay(scheduling::write_trace(s, {X, Y}), {X, Y});
  CHECK(to_string(lower(again, {X, Y})) == to_string(lower(s, {X, Y})));
  CHECK(s.to_cpp().find("s.carry(") != std::string::npos);
  const Array values = random_array({6, 20}), result = junk({6, 20});
  build(again, {X, Y})(values, result);
  expect_close(result, evaluate({Y}, {{X, values}})[0]);
}

TEST_CASE_METHOD(Running, "carry refuses what is no prefix, and steps that it would lose") {
  refused([&] { s.carry(Y, row); }, {"no prefix along i", "later stage"});
  refused([&] { s.carry(Y, s[Y].reduce_axes()[0]); }, {"neither one of axes()"});
  SECTION("work on the reduce loop") {
    s[Y].unroll(s[Y].split(s[Y].reduce_axes()[0], 2)[1]);
    refused([&] { s.carry(Y, column); }, {"would be lost", "carry first"});
  }
  SECTION("blocks") {
    s[Y].accumulate_in_blocks(4);
    refused([&] { s.carry(Y, column); }, {"accumulates in blocks"});
  }
  SECTION("a parallel loop") {
    s[Y].parallel(column);
    refused([&] { s.carry(Y, column); }, {"cannot run at once", "outer part"});
  }
  SECTION("twice") {
    s.carry(Y, column);
    refused([&] { s.carry(Y, column); }, {"already carried"});
  }
}

TEST_CASE_METHOD(Running, "later steps cannot break a carried order") {
  s.carry(Y, column);
  refused([&] { s[Y].parallel(column); }, {"cannot run at once"});
  refused([&] { s[Y].bind(column, Gpu::ThreadX); }, {"cannot run at once"});
  refused([&] { s[Y].fuse({row, column}); }, {"can only be split"});
  refused([&] { s[Y].skew(row, column); }, {"can only be split"});
  refused([&] { s[Y].accumulate_in_blocks(4); }, {"no blocks"});
  refused([&] { s.recompute(Y, {Y}); }, {"recompute first"});
  const std::array<Axis, 2> parts = s[Y].split(column, 4);
  refused([&] { s[Y].reorder({parts[1], parts[0]}); }, {"must run in order"});
  refused([&] { s[Y].vectorize(parts[0]); }, {"only the innermost"});
  s[Y].reorder({parts[0], row});
  refused([&] { s[Y].bind(row, Gpu::BlockX); }, {"must lie outside"});
}

TEST_CASE("a fold that keeps no law is carried in order, and no other way") {
  const Tensor x = placeholder({50}, f32, "X");
  const Reducer smooth({0},
                       [](const Tuple& a, const Tuple& b) { return Tuple{a[0] * 0.5 + b[0]}; });
  const Tensor y = prefix_of(x, [&](const Tensor&, const Expr& i) {
    const Axis k = reduce_axis(i + 1, "k");
    return smooth({x(k)}, k)[0];
  });
  const Array values = random_array({50}), result = junk({50});
  build(auto_schedule({y}), {x, y})(values, result);
  std::vector<double> want = to_doubles(values);
  for (size_t i = 1; i < want.size(); ++i) want[i] += want[i - 1] * 0.5;
  expect_close(result, want);

  Schedule blocks(y), lanes(y);
  refuses<ScheduleError>([&] { blocks.carry(y, blocks[y].split(blocks[y].axes()[0], 8)[1]); },
                         {"associative"});
  lanes.carry(y, lanes[y].axes()[0]);
  refuses<ScheduleError>([&] { lanes[y].vectorize(lanes[y].axes()[0]); }, {"associative"});
}

TEST_CASE_METHOD(Running, "recompute needs readers that read the stage") {
  const Tensor A = compute({6, 20}, [&](Var i, Var j) { return X(i, j) + 1; }, "A");
  const Tensor B = compute({6, 20}, [&](Var i, Var j) { return A(i, j) * Y(i, j); }, "B");
  s = Schedule(B);
  refused([&] { s.recompute(A, {}); }, {"at least one reader"});
  refused([&] { s.recompute(A, {Y}); }, {"Y does not read it"});
  s[A].compute_inline();
  refused([&] { s.recompute(A, {B}); }, {"inlined"});
}
