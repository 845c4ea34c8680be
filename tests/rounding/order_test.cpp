// A Reducer that breaks its promise keeps its order, and an honest one keeps its freedom.
#include <cmath>

#include "ir/walk.h"
#include "rounding/targets.h"
#include "tenter/tenter.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

// A Reducer, and its sources at a point that has a position and two values.
struct Folding {
  const char* name;
  Reducer reducer;
  std::function<Tuple(const Expr& a, const Expr& b, const Expr& position)> sources;

  // The last component for each row of `X`, over its other dimensions but the last.
  Tensor of(const Tensor& X) const {
    const Axis p = reduce_axis(X.shape()[1], "p"), q = reduce_axis(X.shape()[2], "q");
    const auto row = [&](Var i) {
      const Tuple terms = sources(X(i, p, q, 0), X(i, p, q, 1), p * X.shape()[2] + q);
      return (X.shape()[1].as_int() == 1 ? reducer(ir::substitute(terms, {{p, cast(i64, 0)}}), q)
                                         : reducer(terms, {p, q}))
          .back();
    };
    return compute({X.shape()[0]}, row, "Y");
  }
};

Tuple both_values(const Expr& a, const Expr& b, const Expr&) { return {a, b}; }
Tuple first_value(const Expr& a, const Expr&, const Expr&) { return {a}; }
Tuple with_position(const Expr& a, const Expr&, const Expr& at) { return {floor(a * 2), at}; }

const Folding kRecurrence{
    "recurrence",
    Reducer({1, 0}, [](auto& x, auto& y) { return Tuple{x[0] * y[0], x[1] * y[0] + y[1]}; }),
    both_values};
const Folding kAverage{"moving average",
                       Reducer({0}, [](auto& x, auto& y) { return Tuple{x[0] * 0.9 + y[0]}; }),
                       first_value};
const Folding kSquares{"squares",
                       Reducer({0}, [](auto& x, auto& y) { return Tuple{x[0] + y[0] * y[0]}; }),
                       first_value};
const Folding kLeftOnTies{"left on ties",
                          Reducer({-INFINITY, 0},
                                  [](auto& x, auto& y) {
                                    return Tuple{maximum(x[0], y[0]),
                                                 select(x[0] >= y[0], x[1], y[1])};
                                  }),
                          with_position};

Tuple welford(const Tuple& x, const Tuple& y) {
  const Expr count = x[0] + y[0], gap = y[1] - x[1];
  return {count, x[1] + gap * y[0] / count, x[2] + y[2] + gap * gap * x[0] * y[0] / count};
}

Tuple online_softmax(const Tuple& x, const Tuple& y) {
  const Expr top = maximum(x[0], y[0]);
  return {top, x[1] * exp(x[0] - top) + y[1] * exp(y[0] - top)};
}

Tuple log_sum_exp(const Tuple& x, const Tuple& y) {
  return {maximum(x[0], y[0]) + log(1 + exp(-abs(x[0] - y[0])))};
}

Tuple complex_product(const Tuple& x, const Tuple& y) {
  return {x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]};
}

Tuple first_largest(const Tuple& x, const Tuple& y) {
  const Expr wins = x[0] > y[0] || (x[0] == y[0] && x[1] < y[1]);
  return {select(wins, x[0], y[0]), select(wins, x[1], y[1])};
}

Tuple two_largest(const Tuple& x, const Tuple& y) {
  return {maximum(x[0], y[0]), select(x[0] > y[0], maximum(x[1], y[0]), maximum(y[1], x[0]))};
}

std::vector<Folding> honest_foldings() {
  return {{"Welford", Reducer({0, 0, 0}, welford),
           [](auto& a, auto&...) { return Tuple{1.0, a, 0.0}; }},
          {"online softmax", Reducer({-INFINITY, 0}, online_softmax),
           [](auto& a, auto&...) { return Tuple{a, 1.0}; }},
          {"log-sum-exp", Reducer({-INFINITY}, log_sum_exp), first_value},
          {"complex product", Reducer({1, 0}, complex_product),
           [](auto& a, auto&...) { return Tuple{cos(a), sin(a)}; }},
          {"argmax", Reducer({-INFINITY, INFINITY}, first_largest), with_position},
          {"two largest", Reducer({-INFINITY, -INFINITY}, two_largest),
           [](auto& a, auto&...) { return Tuple{a, -INFINITY}; }}};
}

void expect_evaluated_answer(const Schedule& schedule, const Tensor& X, const Target& target) {
  std::vector<int64_t> shape;
  for (const Expr& extent : X.shape()) shape.push_back(*extent.as_int());
  const Array x = random_array(shape);
  expect_close(result_of(schedule, X, x, target), evaluate(schedule->outputs, {{X, x}})[0]);
}

}  // namespace

TEST_CASE("order: a step that would reorder a recurrence is refused") {
  const Tensor X = placeholder({5, 3, 8, 2}, f32, "X"), Y = kRecurrence.of(X);
  Schedule s(Y);
  const auto [p, q] = s[Y].reduce_axes<2>();
  const std::vector<std::string_view> words = {"stage Y", "not commutative",
                                               "needs its order kept"};
  refuses<ScheduleError>([&] { s[Y].reorder({q, p}); }, words);
  refuses<ScheduleError>([&] { s[Y].skew(p, q); }, words);
  refuses<ScheduleError>([&] { s[Y].bind(p, Gpu::ThreadX); }, words);
  refuses<ScheduleError>([&] { s.rfactor(Y, q); }, words);

  // What keeps the order stays allowed, partial results of whole runs included.
  const auto [outer, inner] = s[Y].split(s[Y].fuse({p, s[Y].skew(q, p)}), 7);
  s[Y].reorder({outer, s[Y].axes()[0], inner});
  expect_evaluated_answer(s, X, Target::host());
  const Tensor partial = s.rfactor(Y, outer);
  expect_evaluated_answer(s, X, Target::host());
  refuses<ScheduleError>([&] { s.rfactor(partial, s[partial].split(inner, 2)[1]); }, words);
}

TEST_CASE("order: a tile that would reorder a recurrence leaves no split behind") {
  const Tensor X = placeholder({5, 3, 8, 2}, f32, "X"), Y = kRecurrence.of(X);
  Schedule s(Y);
  const std::vector<Axis> terms = s[Y].reduce_axes();
  const std::string before = to_string(s);
  refuses<ScheduleError>([&] { s[Y].tile(terms[0], terms[1], 2, 2); }, {"not commutative"});
  CHECK(to_string(s) == before);
  CHECK(s.to_cpp().empty());
}

TEST_CASE("order: a function that is not associative gets no partial results") {
  const Tensor X = placeholder({5, 3, 8, 2}, f32, "X");
  for (const Folding& folding : {kAverage, kSquares}) {
    const Tensor Y = folding.of(X);
    Schedule s(Y);
    const auto [p, q] = s[Y].reduce_axes<2>();
    refuses<ScheduleError>([&] { s.rfactor(Y, p); }, {"not associative"});
    s[Y].reorder({p, s[Y].axes()[0], q});
    expect_evaluated_answer(s, X, Target::host());
  }
}

TEST_CASE("order: automatic schedules give the plain answer for a broken promise") {
  const Folding folding = GENERATE(kRecurrence, kAverage, kSquares, kLeftOnTies);
  for (const Shape& shape : {Shape{1, 1, 700, 2}, Shape{37, 1, 70, 2}, Shape{5, 3, 40, 2}}) {
    const Tensor X = placeholder(shape, f32, "X"), Y = folding.of(X);
    for (const Target& target : {Target::host(), cuda_target()}) {
      INFO(folding.name << " on " << target.name());
      expect_evaluated_answer(auto_schedule({Y}, target), X, target);
    }
  }
}

TEST_CASE("order: automatic schedules keep the order of a scatter's updates") {
  const Tensor X = placeholder({3, 50}, f32, "X");
  const Axis p = reduce_axis(3, "p"), q = reduce_axis(50, "q");
  const Tensor Y = scatter({7}, {p, q}, {(p + q) % 7}, X(p, q), {.combine = kAverage.reducer});
  for (const Target& target : {Target::host(), cuda_target()}) {
    expect_evaluated_answer(auto_schedule({Y}, target), X, target);
  }
}

TEST_CASE("order: honest reducers are trusted, even where a partial result has no terms") {
  const Tensor X = placeholder({3, 1, 21, 2}, f32, "X");
  for (const Folding& folding : honest_foldings()) {
    INFO(folding.name);
    const Tensor Y = folding.of(X);
    Schedule s(Y);
    CHECK(s->stages[0].definition.laws().is_trusted);
    const auto [outer, inner] = s[Y].split(s[Y].reduce_axes()[0], 64);
    s[Y].reorder({inner, outer});
    Schedule threads(Y);
    threads[Y].bind(threads[Y].split(threads[Y].reduce_axes()[0], 64)[1], Gpu::ThreadX);
    expect_evaluated_answer(threads, X, cuda_target());
    s.rfactor(Y, inner);
    expect_evaluated_answer(s, X, Target::host());
    expect_evaluated_answer(auto_schedule({Y}), X, Target::host());
  }
}

TEST_CASE("order: argmax, and the reductions that gradients make, are trusted") {
  const DType dtype = GENERATE(f16, f32);
  const Tensor X = placeholder({4, 30, 5}, dtype, "X"), head = placeholder({4}, dtype, "head");
  const Axis p = reduce_axis(30, "p"), q = reduce_axis(p % 5, 5, "q");
  const auto row = [&](Var i) {
    return max(X(i, p, q), {p, q}) + prod(X(i, p, 0), p) + min(X(i, p, 1), p, {.where = p != 2}) +
           Reducer({1, 0}, complex_product)({X(i, p, 2), X(i, p, 3)}, p)[1];
  };
  std::vector<Tensor> outputs = gradient(compute({4}, row, "Y"), {X}, head);
  outputs.push_back(compute({4}, [&](Var i) { return argmin(cast(u8, X(i, p, 0)), p); }, "at"));
  const Schedule s(outputs);
  for (const scheduling::StageState& stage : s->stages) {
    INFO(stage.name);
    CHECK(stage.definition.laws().is_trusted);
  }
}

TEST_CASE("order: one that is wrong on ties alone is not refused") {
  const Tensor X = placeholder({3, 2, 8, 2}, f32, "X");
  Folding folding = kLeftOnTies;
  folding.sources = [](auto& a, auto&, auto& at) { return Tuple{a, at}; };
  const Tensor Y = folding.of(X);
  Schedule s(Y);
  s.rfactor(Y, s[Y].reduce_axes()[1]);
  expect_evaluated_answer(s, X, Target::host());
}
