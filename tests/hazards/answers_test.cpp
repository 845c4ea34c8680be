// Small programs on which other tensor compilers have given a wrong answer or crashed.
#include <algorithm>
#include <cmath>

#include "hazards/scenario.h"
#include "interpret/interpreter.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

struct Product {
  Product(const Expr& m, const Expr& depth, const Expr& n)
      : A(placeholder({m, depth}, f32, "A")),
        B(placeholder({depth, n}, f32, "B")),
        k(reduce_axis(depth, "k")),
        C(compute({m, n}, [&](Var i, Var j) { return sum(A(i, k) * B(k, j), k); }, "C")) {}
  Tensor A, B;
  Axis k;
  Tensor C;
};

// Ways to schedule the one reduce axis of `tensor`.
std::vector<Schedule> reduction_schedules(const Tensor& tensor) {
  std::vector<Schedule> all(5, Schedule(tensor));
  const auto [k] = all[0][tensor].reduce_axes<1>();
  const Tensor parts = all[1].rfactor(tensor, all[1][tensor].split_parts(k, 4)[0]);
  all[1][parts].parallel(all[1][parts].axes()[0]);
  const Tensor lanes = all[2].rfactor(tensor, all[2][tensor].split(k, 8)[1], tensor.shape().size());
  const Axis lane = all[2][lanes].axes().back();
  all[2][lanes].reorder({all[2][lanes].reduce_axes()[0], lane}).vectorize(lane);
  all[3].cache_write(tensor, Scope::Local);
  const auto [outer, inner] = all[4][tensor].split(k, 3);
  all[4][tensor].reorder({inner, outer});
  return all;
}

// How many times the stores to the buffer `name` run, counted by the interpreter.
int64_t stores_to(const std::string& name, const Function& function, std::vector<void*> data) {
  const ir::Buffer count("count", {}, i64);
  ir::FunctionNode counting = *function.operator->();
  counting.parameters.push_back({count, true});
  counting.body = ir::rewrite(function->body, [&](const ir::Stmt& stmt) {
    const auto* store = ir::as<ir::Store>(stmt);
    if (store == nullptr || store->writes[0].buffer.name() != name) return stmt;
    return ir::sequence({stmt, ir::store(count, {}, count() + 1)});
  });
  int64_t stores = 0;
  data.push_back(&stores);
  interpret::run(ir::make_function(counting), data, {});
  return stores;
}

}  // namespace

TEST_CASE("hazard: a ragged split stops vectorization") {
  const auto [A, B, k, C] = Product(127, 127, 127);
  Schedule s(C);
  const auto [i, j] = s[C].axes<2>();
  const auto [jo, ji] = s[C].split(j, 32);
  s[C].reorder({i, k, jo, ji}).vectorize(ji);
  const Array a = random_array({127, 127}), b = random_array({127, 127});
  const Array c = fenced(junk({127, 127}));
  const Kernel kernel = build(s, {A, B, C});
  kernel(fenced(a), fenced(b), c);
  std::vector<double> want(127 * 127);
  const float *left = a.values<float>().data(), *right = b.values<float>().data();
  for (size_t at = 0; at < want.size(); ++at) {
    for (size_t p = 0; p < 127; ++p)
      want[at] += left[at / 127 * 127 + p] * right[p * 127 + at % 127];
  }
  expect_close(c, want);
  CHECK(kernel.source(Code::LlvmIr).find(" x float>") != std::string::npos);
  CHECK(kernel.source(Code::LlvmIr).find("extractelement") == std::string::npos);

  const Tensor X = placeholder({255}, f32, "X");
  const Tensor Y = compute({255}, [&](Var x) { return X(x) + 1; }, "Y");
  Schedule add(Y);
  add[Y].vectorize(add[Y].split(add[Y].axes()[0], 64)[1]);
  expect_close(run_fenced(add, {{X, ramp({255}, 0)}}, Y), ramp({255}, 1));
}

TEST_CASE("hazard: a second rfactor keeps a stale guard") {
  const Tensor A = placeholder({129}, f32, "A");
  const Axis k = reduce_axis(129, "k");
  const Tensor B = compute({}, [&] { return sum(A(k), k); }, "B");
  Schedule s(B);
  const Tensor partial = s.rfactor(B, s[B].split(k, 8)[1]);
  s.rfactor(partial, s[partial].split(s[partial].reduce_axes()[0], 2)[GENERATE(0, 1)]);
  CHECK(ir::free_variables(lower(s, {A, B})->body).empty());
  expect_close(run_fenced(s, {{A, ramp({129}, 0)}}, B), {8256}, 0);
}

TEST_CASE("hazard: rfactor after splitting a spatial axis") {
  const Tensor A = placeholder({4, 64, 32, 16}, f16, "A");
  const Axis p = reduce_axis(64, "p"), q = reduce_axis(16, "q");
  const Tensor B = compute(
      {4, 1, 32, 1}, [&](Var a, Var, Var c, Var) { return sum(A(a, p, c, q), {p, q}); }, "B");
  Schedule s(B);
  s.cache_read(A, Scope::Global, {B});
  s[B].split(s[B].axes()[0], 2);
  s.rfactor(B, q);
  const Array b = run_fenced(s, {{A, ones({4, 64, 32, 16}, f16)}}, B);
  expect_close(b, std::vector<double>(128, 1024), 0);
}

TEST_CASE("hazard: a producer attached to a ragged reduce split computes too much") {
  const Tensor A = placeholder({10}, f32, "A");
  const Tensor P = compute({10}, [&](Var i) { return 2 * A(i); }, "P");
  const Axis k = reduce_axis(10, "k");
  const Tensor S = compute({}, [&] { return sum(P(k), k); }, "S");
  Schedule s(S);
  s[P].compute_at(s[S], s[S].split(k, 3)[0]);
  const Array a = ones({10}), total = run_fenced(s, {{A, a}}, S);
  expect_close(total, {20}, 0);
  expect_close(run_fenced(s, {{A, ramp({10}, 1)}}, S), {110}, 0);
  CHECK(stores_to("P", lower(s, {A, S}), {a.data(), total.data()}) == 10);
}

TEST_CASE("hazard: a bad range for mod removes a needed guard") {
  const Var n = size("n");
  const Tensor A = placeholder({320 * n}, f32, "A");
  const Tensor B = compute({320 * n}, [&](Var i) { return A(i) + 1; }, "B");
  Schedule s(B);
  const auto [outer, inner] = s[B].split(s[B].axes()[0], 256);
  s[B].parallel(outer).vectorize(s[B].split(inner, 8)[1]);
  for (int64_t count = 1; count <= 5; ++count) {
    expect_close(run_fenced(s, {{A, ramp({320 * count}, 0)}}, B), ramp({320 * count}, 1));
  }
  for (const int rest : {63, 127, 191, 255}) {
    CHECK_FALSE(ir::is_false(simplify((320 * n + 255) % 256 == rest, {{n, 1, 6}})));
  }
}

TEST_CASE("hazard: a reduce range that starts at the output index, or ends where data says") {
  const Tensor A = placeholder({10}, f32, "A"), L = placeholder({10}, i32, "L");
  const auto over = [&](const Axis& k) { return sum(A(k), k); };
  const Tensor tails = compute({10}, [&](Var i) { return over(reduce_axis(i, 10, "k")); }, "B");
  const Tensor heads = compute({10}, [&](Var i) { return over(reduce_axis(0, L(i), "k")); }, "B");
  const Inputs inputs = {{A, ramp({10}, 1)},
                         {L, from_doubles({3, 0, 10, 1, 2, 4, 0, 9, 6, 7}, {10}, i32)}};
  const int64_t factor = GENERATE(1, 3);
  const auto run = [&](const Tensor& B) {
    Schedule s(B);
    s[B].parallel(s[B].split(s[B].axes()[0], 256)[0]);
    s[B].split(s[B].reduce_axes()[0], factor);
    return run_fenced(s, inputs, B);
  };
  expect_close(run(tails), {55, 54, 52, 49, 45, 40, 34, 27, 19, 10}, 0);
  expect_close(run(heads), {6, 0, 55, 1, 3, 10, 0, 45, 21, 28}, 0);
}

TEST_CASE("hazard: a zero-length reduction leaves the output unwritten") {
  const bool is_symbolic = GENERATE(false, true);
  const Expr none = is_symbolic ? Expr(size("n")) : Expr(0);
  const auto [A, B, k, C] = Product(2, none, 3);
  for (const Schedule& s : reduction_schedules(C)) {
    expect_close(run_fenced(s, {{A, ones({2, 0})}, {B, ones({0, 3})}}, C), ramp({2, 3}, 0, 0));
  }

  const Tensor X = placeholder({2, none, 4}, f32, "X");
  const Axis r = reduce_axis(none, "r");
  const Tensor Y =
      compute({2, 4}, [&](Var i, Var j) { return sum(X(i, r, j), r, {.init = i * 4 + j}); }, "Y");
  for (const Schedule& s : reduction_schedules(Y)) {
    expect_close(run_fenced(s, {{X, ones({2, 0, 4})}}, Y), ramp({2, 4}, 0));
  }

  const Product empty(none, 5, 3);
  const Inputs inputs = {{empty.A, ones({0, 5})}, {empty.B, ones({5, 3})}};
  CHECK(run_fenced(Schedule(empty.C), inputs, empty.C).shape() == std::vector<int64_t>{0, 3});
}

TEST_CASE("hazard: floor rules meet truncating division") {
  const DType dtype = GENERATE(i8, i32);
  const Tensor X = placeholder({25}, dtype, "X"), D = placeholder({23}, dtype, "D");
  const Inputs inputs = {{X, ramp({25}, -12, 1, dtype)}, {D, ramp({23}, -11, 1, dtype)}};
  // Row d divides by d - 11; the four planes are / and %, by a loaded and by a constant divisor.
  const auto body = [&](Var plane, Var d, Var x) {
    Expr value = select(plane == 0, X(x) / D(d), X(x) % D(d));
    for (int by = -11; by <= 11; ++by)
      value = select(plane >= 2 && d == by + 11, select(plane == 2, X(x) / by, X(x) % by), value);
    return value;
  };
  const Tensor Q = compute({4, 23, 25}, body, "Q");
  std::vector<double> want;
  for (int plane = 0; plane < 4; ++plane) {
    for (int by = -11; by <= 11; ++by) {
      for (int x = -12; x <= 12; ++x) {
        const double quotient = by == 0 ? 0 : std::floor(1.0 * x / by);
        want.push_back(plane % 2 == 0 || by == 0 ? quotient : x - quotient * by);
      }
    }
  }
  Schedule s(Q);
  expect_close(run_fenced(s, inputs, Q), want, 0);
  s[Q].vectorize(s[Q].split(s[Q].axes()[2], 8)[1]);
  expect_close(run_fenced(s, inputs, Q), want, 0);
}

TEST_CASE("hazard: inlining loses a rounding or a narrowing cast") {
  const Tensor A = placeholder({11}, i32, "A");
  const Tensor Z = compute({14}, [](Var) { return cast(f16, 0); }, "Z");
  const Tensor Y = compute({11}, [&](Var i) { return cast(f16, 65535) * Z(i); }, "Y");
  const Tensor narrow = compute({11}, [&](Var i) { return cast(i8, A(i)); }, "narrow");
  const Tensor wide = compute({11}, [&](Var i) { return cast(i32, narrow(i)); }, "wide");
  Schedule floats(Y), integers(wide);
  if (GENERATE(false, true)) {
    floats[Z].compute_inline();
    integers[narrow].compute_inline();
  }
  expect_close(run_fenced(floats, {}, Y), std::vector<double>(11, NAN));
  expect_close(run_fenced(integers, {{A, ramp({11}, 200, 1, i32)}}, wide), ramp({11}, -56, 1, i32));
}

TEST_CASE("hazard: a guarded load is evaluated anyway") {
  const Tensor A = placeholder({128}, f32, "A");
  const bool is_nested = GENERATE(false, true);
  const auto padded = [&](Var i) {
    const Expr j = i - 4;
    return is_nested ? select(j >= 0, select(j < 128, A(j), 0), 0)
                     : select(j >= 0 && j < 128, A(j), 0);
  };
  const Tensor B = compute({136}, padded, "B");
  const Tensor taps = compute({134}, [&](Var i) { return B(i) + B(i + 1) + B(i + 2); }, "taps");
  const Array a = random_array({128});
  std::vector<double> want(136), sums(134);
  std::ranges::copy(to_doubles(a), want.begin() + 4);
  for (size_t at = 0; at < sums.size(); ++at) sums[at] = want[at] + want[at + 1] + want[at + 2];

  Schedule alone(B), inlined(taps);
  alone[B].vectorize(alone[B].split(alone[B].axes()[0], 8)[1]);
  expect_close(run_fenced(alone, {{A, a}}, B), want, 0);
  inlined[B].compute_inline();
  inlined[taps].vectorize(inlined[taps].split(inlined[taps].axes()[0], 8)[1]);
  expect_close(run_fenced(inlined, {{A, a}}, taps), sums);
}

TEST_CASE("hazard: a reducer's init works under some schedules only") {
  const Tensor A = placeholder({1027}, f32, "A");
  const auto [end, want] = GENERATE(table<int, double>({{1027, 1037}, {1000, 1010}, {0, 10}}));
  const Axis k = reduce_axis(1027, "k");
  const Expr total = sum(A(k), k, {.init = 10, .where = k < end});
  const Tensor B = compute({1}, [&](Var) { return total; }, "B");
  for (const Schedule& s : reduction_schedules(B)) {
    expect_close(run_fenced(s, {{A, ones({1027})}}, B), {want}, 0);
    run_fenced(s, {{A, random_array({1027})}}, B);
  }
}

TEST_CASE("hazard: argmax with NaN and ties") {
  const Var n = size("n");
  const Tensor A = placeholder({n}, f32, "A");
  const Axis k = reduce_axis(n, "k");
  const Tensor B = compute({1}, [&](Var) { return argmax(A(k), k); }, "B");
  std::vector<double> tied = to_doubles(random_array({100}));
  tied[5] = tied[66] = 2;
  const std::vector<std::pair<std::vector<double>, double>> cases = {
      {{2, NAN, 7, 4, 1}, 1},
      {{NAN, 2, 7, 4, 1}, 0},
      {{2, 4, 7, 1, NAN}, 4},
      {tied, 5},
      {std::vector<double>(11, -INFINITY), 0}};
  for (const Schedule& s : reduction_schedules(B)) {
    const Kernel kernel = build(s, {A, B});
    for (const auto& [values, want] : cases) {
      const Array b = junk({1}, i64);
      kernel(fenced(from_doubles(values, {std::ssize(values)})), b);
      expect_close(b, {want}, 0);
    }
  }
}

TEST_CASE("hazard: max and min drop NaN in vector code") {
  std::vector<double> values = to_doubles(random_array({4, 100}));
  values[0] = values[150] = values[299] = NAN;
  std::fill(values.begin() + 300, values.end(), -INFINITY);
  const Tensor A = placeholder({4, 100}, f32, "A");
  const Axis k = reduce_axis(100, "k");
  for (const auto extreme : {tenter::max, tenter::min}) {
    const Tensor B = compute({4}, [&](Var i) { return extreme(A(i, k), k, {}); }, "B");
    for (const Schedule& s : reduction_schedules(B)) {
      expect_close(run_fenced(s, {{A, from_doubles(values, {4, 100})}}, B),
                   {NAN, NAN, NAN, -INFINITY});
    }
  }
}

TEST_CASE("hazard: parallel or vectorize on a reduce axis is accepted") {
  const Product op(2, 4096, 2);
  Schedule s(op.C);
  const Axis loop = GENERATE(false, true) ? s[op.C].split(op.k, 16)[GENERATE(0, 1)] : op.k;
  const std::vector<std::string_view> words = {"stage C", loop.name(), "rfactor"};
  refuses<ScheduleError>([&] { s[op.C].parallel(loop); }, words);
  refuses<ScheduleError>([&] { s[op.C].vectorize(loop); }, words);
  refuses<ScheduleError>([&] { s[op.C].bind(loop, Gpu::BlockX); }, words);
}

TEST_CASE("hazard: views from another framework") {
  const auto doubling = [](int64_t rows, int64_t columns) {
    const Tensor A = placeholder({rows, columns}, f32, "A");
    const Tensor B = compute({rows, columns}, [&](Var i, Var j) { return 2 * A(i, j); }, "B");
    Schedule s(B);
    s[B].vectorize(s[B].split(s[B].axes()[1], 8)[1]);
    return build(s, {A, B});
  };
  const Array memory = fenced(ramp({78}, 0)), row = junk({1, 77}), block = junk({4, 6});
  auto* first = static_cast<float*>(memory.data());
  const Kernel on_row = doubling(1, 77), on_block = doubling(4, 6);
  on_row(Array::view({first, {1, 77}, f32, {1, 1}}), row);
  expect_close(row, ramp({1, 77}, 0, 2));
  on_row(Array::view(first + 1, {1, 77}), row);
  expect_close(row, ramp({1, 77}, 2, 2));
  for (const std::vector<int64_t>& strides : {std::vector<int64_t>{1, 4}, {12, 2}}) {
    refuses<ArgumentError>([&] { on_block(Array::view({first, {4, 6}, f32, strides}), block); },
                           {"A", "strides", "dense"});
  }
}
