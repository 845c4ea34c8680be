// Faults that the fuzzer found, each as small as it gets.
#include "fuzz/fuzzer.h"
#include "tenter/tenter.h"
#include "testing/cuda.h"
#include "testing/data.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

// A program under construction. Its inputs hold whole numbers from 0 to 3.
struct Finding {
  Tensor input(const std::vector<int64_t>& shape, DType dtype = i32) {
    const std::string name = "X" + std::to_string(program.inputs.size());
    const Tensor tensor = placeholder({shape.begin(), shape.end()}, dtype, name);
    program.inputs.emplace_back(
        tensor, from_doubles(to_doubles(random_between(shape, i32, 0, 4)), shape, dtype));
    return tensor;
  }
  Var size_of(int64_t value) {
    const Var n = size("n");
    program.sizes.emplace_back(n, value);
    program.inputs.emplace_back(placeholder({n}, i8, "sized"), Array({value}, i8));
    return n;
  }
  void is_right(const Schedule& schedule, const Tensor& output,
                const Target& target = Target::host()) {
    program.outputs = {output};
    CHECK(fuzz::check(program, schedule, target).reason == "");
  }

  fuzz::Program program;
};

}  // namespace

TEST_CASE_METHOD(Finding, "found: an empty reduce loop hid the tail of a spatial split") {
  const Tensor X = input({5});
  const Axis k = reduce_axis(GENERATE(false, true) ? Expr(size_of(0)) : Expr(0), "k");
  const Tensor Y = compute({5}, [&](Var i) { return sum(X(i), k, {.init = X(i)}); }, "Y");
  Schedule s(Y);
  s[Y].split(s[Y].axes()[0], 3);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: rfactor read a bound from data in the tail of a split") {
  const Tensor X = input({7});
  const Axis row = reduce_axis(7, "row"), k = reduce_axis(X(row), 7, "k");
  const Tensor Y = compute({}, [&] { return sum(X(k), {row, k}); }, "Y");
  Schedule s(Y);
  s.rfactor(Y, s[Y].split(row, 2)[GENERATE(0, 1)]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a prefetch ran over the whole range of an index's type") {
  const Tensor X = input({4, 4}), L = input({4});
  const Tensor gather = compute({4}, [&](Var i) { return X(L(i), 1); }, "gather");
  Schedule s(gather);
  s[gather].prefetch(X, s[gather].axes()[0]);
  refuses<ScheduleError>([&] { lower(s, {X, L, gather}); }, {"X0", "depend on data"});

  const auto head = [&](Var i) {
    const Axis k = reduce_axis(0, L(i), "k");
    return sum(X(k, i), k);
  };
  const Tensor heads = compute({4}, head, "heads");
  Schedule t(heads);
  t[heads].prefetch(X, t[heads].axes()[0]);
  program.outputs = {heads};
  CHECK(fuzz::check(program, t, Target::host()).kind != fuzz::Verdict::Kind::Wrong);
}

TEST_CASE_METHOD(Finding, "found: a prefetch kept a buffer that virtual threads had replaced") {
  const Tensor X = input({8});
  const Tensor Y = compute({8}, [&](Var i) { return X(i) + 1; }, "Y");
  Schedule s(Y);
  const Tensor own = s.cache_read(X, Scope::Local, {Y});
  const auto [lane, thread, rest] = s[Y].split(s[Y].axes()[0], 2, 2);
  s[Y].bind(lane, Gpu::Virtual).bind(thread, Gpu::ThreadX).prefetch(own, rest);
  s[own].compute_at(s[Y], thread);
  is_right(s, Y, cuda_target());
}

TEST_CASE_METHOD(Finding, "found: a barrier went inside a vector loop between two shared buffers") {
  const Var n = size_of(3);
  const Tensor X = input({4, 4});
  const Tensor P = compute({n, 4}, [&](Var i, Var j) { return X(i % 4, j); }, "P");
  const Axis k = reduce_axis(n, "k");
  const Tensor Y = compute({4}, [&](Var j) { return sum(P(k, j), k); }, "Y");
  Schedule s(Y);
  const Tensor copy = s.cache_read(P, Scope::Shared, {Y});
  const auto [block, thread] = s[Y].split(s[Y].axes()[0], 4);
  s[Y].bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
  const auto [row, column] = s[copy].axes<2>();
  s[copy].compute_at(s[Y], block).vectorize(column);
  s[P].compute_at(s[copy], row).set_scope(Scope::Shared);
  is_right(s, Y, cuda_target());
}

TEST_CASE_METHOD(Finding, "found: a region spanned the whole type of an index from data") {
  const Var n = size_of(4);
  const Tensor X = input({4});
  const Tensor P = compute({n}, [&](Var i) { return X(i % 4) + 1; }, "P");
  const Tensor Y = compute({n}, [&](Var i) { return P(X(i % 4)) + P(i); }, "Y");
  Schedule s(Y);
  s[P].compute_at(s[Y], s[Y].axes()[0]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a scatter read a bound from data in the tail of a split") {
  const Tensor X = input({5});
  const Axis row = reduce_axis(5, "row"), k = reduce_axis(X(row), 5, "k");
  const Tensor Y = scatter({5}, {row, k}, {row}, X(k));
  Schedule s(Y);
  s[Y].unroll(s[Y].split(row, 4)[1]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a bound from data was read outside an empty axis") {
  const int64_t count = GENERATE(0, 3);
  const Var n = size_of(count);
  const Tensor X = placeholder({n}, i32, "X");
  program.inputs.emplace_back(X, random_between({count}, i32, 0, 4));
  const Axis row = reduce_axis(5, "row");
  const Axis i = reduce_axis(GENERATE(false, true) ? minimum(n, row) : Expr(n), "i");
  const Axis j = GENERATE(false, true) ? reduce_axis(X(0), "j") : reduce_axis(X(0), 4, "j");
  const auto total = [&](Var x) { return sum(x + i + j, {row, i, j}, {.init = 7}); };
  for (const Tensor& Y : {scatter({3}, {row, i, j}, {(i + j) % 3}, j + 1), compute({3}, total)}) {
    Schedule s(Y);
    s[Y].reorder({j, i});
    is_right(s, Y);
    s[Y].bind(s[Y].split(i, 3)[1], Gpu::ThreadX);
    is_right(s, Y, cuda_target());
  }
}

TEST_CASE_METHOD(Finding, "found: rfactor lost an extent that was fused with the axis in it") {
  const Tensor count = input({1}), X = input({4, 11, 2});
  const Axis i = reduce_axis(count(0), "i"), j = reduce_axis(1, 11, "j");
  const Axis k = reduce_axis(minimum(j + 1, 2), "k");
  const Tensor Y = scatter({4}, {i, j, k}, {i}, X(i, j, k));
  Schedule s(Y);
  s.rfactor(Y, s[Y].split(s[Y].fuse({s[Y].split(i, 2)[1], j, k}), 2)[0]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a scatter's loops could not be fused, as auto_schedule asked") {
  const Tensor X = input({5, 3});
  const Axis row = reduce_axis(5, "row"), k = reduce_axis(3, "k");
  const Tensor Y = scatter({5}, {row, k}, {row}, X(row, k));
  is_right(auto_schedule({Y}, cuda_target()), Y, cuda_target());
  Schedule s(Y);
  const Axis both = s[Y].fuse({row, k});
  refuses<ScheduleError>([&] { s[Y].parallel(both); }, {"would race"});
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: the check of a scatter's index failed in the tail of a split") {
  const Tensor X = input({4}), count = placeholder({}, i32, "count");
  program.inputs.emplace_back(count, from_doubles({4}, {}, i32));
  const Axis k = reduce_axis(0, count(), "k");
  const Tensor Y = scatter({4}, k, {k}, X(k));
  Schedule s(Y);
  s[Y].unroll(s[Y].split(k, 3)[1]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a read was refused for being out of range at one size only") {
  const Var n = size_of(4);
  const Tensor X = input({4});
  const Tensor P = compute({n}, [&](Var i) { return X(i % 4); }, "P");
  const Tensor Y =
      compute({4, n, 4}, [&](Var i, Var j, Var k) { return select(i + j < 4, P(k), 1); }, "Y");
  is_right(Schedule(Y), Y);
}

TEST_CASE_METHOD(Finding, "found: a read was refused though only small sizes reach it") {
  const Var n = size_of(4);
  const Tensor X = input({4});
  const Tensor P = compute({n}, [&](Var i) { return X(i % 4); }, "P");
  const auto tail = [&](Var, Var j) {
    const Axis k = reduce_axis(j, 3, "k");
    return sum(P(k), k);
  };
  const Tensor Y = compute({n, n + 2}, tail, "Y");
  is_right(Schedule(Y), Y);
}

TEST_CASE_METHOD(Finding, "found: a region left out the axis of a reduction inside the body") {
  const Tensor X = input({4});
  const Tensor P = compute({8}, [&](Var i) { return X(i % 4) + 1; }, "P");
  const auto nested = [&](Var i) {
    const Axis outer = reduce_axis(0, X(i), "outer"), inner = reduce_axis(0, X(outer), "inner");
    return sum(sum(P(i + inner), inner), outer);
  };
  const Tensor Y = compute({4}, nested, "Y");
  Schedule s(Y);
  s[P].compute_at(s[Y], s[Y].axes()[0]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a reduction lifted out of an empty one failed its index check") {
  const Tensor X = input({4});
  const Axis none = reduce_axis(size_of(0), "none"), k = reduce_axis(4, "k");
  const Tensor Y = compute({}, [&] { return sum(sum(X(X(k) + 4), k), none); }, "Y");
  is_right(Schedule(Y), Y);
}

TEST_CASE_METHOD(Finding, "found: auto_schedule tiled an empty stage") {
  const Var n = size_of(4);
  const Tensor X = input({4});
  const Axis k = reduce_axis(n, "k");
  const Tensor Y = compute(
      {n, 0, n}, [&](Var i, Var, Var j) { return cast(i32, argmax(X(k % 4) * i + j, k)); }, "Y");
  is_right(auto_schedule({Y}), Y);
}

TEST_CASE_METHOD(Finding, "found: auto_schedule tiled a stage whose only read simplifies away") {
  const Var n = size_of(5);
  const Tensor X = input({5});
  const Axis k = reduce_axis(n, "k");
  const Tensor T = compute({n, n}, [&](Var i, Var j) { return sum(X(k % 5) * i + j, k); }, "T");
  const Tensor Y =
      compute({n, n}, [&](Var i, Var j) { return select(j <= j, X(i % 5), T(i, j / 2)); }, "Y");
  is_right(auto_schedule({Y}), Y);
  is_right(auto_schedule({Y}, cuda_target()), Y, cuda_target());
}

TEST_CASE_METHOD(Finding, "found: LLVM aborted on the mask of a wide load with gaps") {
  const Var n = size_of(71);
  const Tensor X = input({512}, i8);
  const int64_t stride = GENERATE(8, 16);
  const Tensor X_n = compute({n * 4}, [&](Var i) { return X(i % 512); }, "X_n");
  const Tensor Y = compute({n - 4}, [&](Var i) { return X_n(i / 4 * stride + i % 4); }, "Y");
  Schedule s(Y);
  s[Y].vectorize(s[Y].split(s[Y].axes()[0], 64)[1]);
  is_right(s, Y, Target::cpu("znver4", "x86_64-linux-gnu"));
}

TEST_CASE_METHOD(Finding, "found: auto_schedule put a ragged loop outside a loop of one step") {
  const int64_t rows = GENERATE(0, 1);
  const Tensor X = input({rows}), L = input({rows});
  const Axis row = reduce_axis(rows, "row"), k = reduce_axis(cast(i64, L(row)), "k");
  const Axis column = reduce_axis(rows, "column");
  const Tensor Y = scatter({4, 4}, {row, k, column}, {k, column}, X(row));
  is_right(auto_schedule({Y}), Y);
}

TEST_CASE_METHOD(Finding, "found: a box from the whole range of i64 had an extent that wrapped") {
  const Tensor L = input({4}, i64), X = input({4, 2});
  const Tensor Y = compute(
      {4},
      [&](Var i) {
        const Axis row = reduce_axis(L(i), 4, "row"), k = reduce_axis(row, 3, "k");
        return sum(X(row, k / 2), {row, k});
      },
      "Y");
  Schedule s(Y);
  s[s.cache_read(X, Scope::Global, {Y})].compute_at(s[Y], s[Y].axes()[0]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a reduction lifted out of an axis that data left empty failed") {
  const Tensor L = input({5}), X = input({4});
  const Tensor Y = compute(
      {5},
      [&](Var i) {
        const Axis never = reduce_axis(L(i) - 4, "never"), k = reduce_axis(3, "k");
        return sum(sum(X(L(k) + 4), k), never);
      },
      "Y");
  is_right(Schedule(Y), Y);
}

TEST_CASE_METHOD(Finding,
                 "found: an extent fused with the empty axis that it needs was left open") {
  const Tensor L = input({0}), X = input({0, 4});
  const Axis none = reduce_axis(0, "none"), k = reduce_axis(L(none), "k");
  const Tensor Y = compute({}, [&] { return sum(X(none, k), {none, k}); }, "Y");
  Schedule s(Y);
  s.rfactor(Y, s[Y].split(s[Y].fuse({none, k}), 2)[0]);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding,
                 "found: a scatter's axis that began at a reduce axis passed for spatial") {
  const Tensor X = input({16});
  const Axis from = reduce_axis(16, "from"), to = reduce_axis(from, 18, "to");
  const Tensor suffixes = scatter({18}, {from, to}, {to}, X(from));
  Schedule s(suffixes);
  refuses<ScheduleError>([&] { s[suffixes].parallel(to); }, {"to is a reduce axis"});
  is_right(auto_schedule({suffixes}), suffixes);

  const Tensor triangle = scatter({16, 18}, {from, to}, {from, to}, X(from));
  Schedule both(triangle);
  both[triangle].reorder({to, from}).parallel(to);
  is_right(both, triangle);
}

TEST_CASE_METHOD(Finding, "found: a strided load under a partly constant mask passed its array") {
  const Tensor L = input({3}, i16), X = input({11, 3});
  const Reducer at_max({-32768, 0}, [](const Tuple& a, const Tuple& b) {
    return Tuple{maximum(a[0], b[0]),
                 select(b[0] <= a[0], a[1], 0) + select(a[0] <= b[0], b[1], 0)};
  });
  const Axis k = reduce_axis(3, "k");
  const Tensor Y = compute(
      {11, 11},
      [&](Var i, Var j) {
        return at_max({L(k), X(j, k)}, k, {.where = k != 1 && (2 < i || k == i)})[1];
      },
      "Y");
  if (GENERATE(false, true)) input({1});  // moves the guard pages to the other side
  Schedule s(Y);
  const auto [i, j] = s[Y].axes<2>();
  const auto [io, jo, ii, ji] = s[Y].tile(i, j, 6, 16);
  s[Y].reorder({io, jo, k, ii, ji}).vectorize(ji).unroll(ii).unroll(k);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: the identity of an argmax that is always empty was narrowed") {
  const Tensor X = input({4}, f32);
  const Tensor Y = compute(
      {4},
      [&](Var i) {
        const Axis k = reduce_axis(i, 0, "k");
        return argmax(X(k), k);
      },
      "Y");
  is_right(Schedule(Y), Y);
}

TEST_CASE_METHOD(Finding, "found: a layout gave a buffer more dimensions than the limit") {
  const Tensor X = input({4}), Y = compute({4}, [&](Var i) { return X(i); }, "Y");
  Schedule s(Y);
  Stage copy = s[s.cache_read(X, Scope::Global, {Y})];
  const std::vector<Axis> parts = copy.split(copy.axes()[0], std::vector<int64_t>(16, 2));
  refuses<ScheduleError>([&] { copy.store_as(parts); }, {"at most 16 dimensions"});
}

TEST_CASE_METHOD(Finding, "found: an empty inner loop took the guard from a bound from data") {
  const Tensor L = input({13}), X = input({13, 0});
  const Axis row = reduce_axis(13, "row"), k = reduce_axis(L(row), "k");
  const Axis none = reduce_axis(input({0}, i64)(k), 0, "none");
  const Tensor Y = compute({}, [&] { return sum(X(row, none), {row, k, none}); }, "Y");
  program.inputs[0].second = Array({13}, i32);  // so that no bound is read from the empty input
  Schedule s(Y);
  s[Y].split(row, 2);
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: a bound failed the call though data left an earlier axis empty") {
  const int64_t length = GENERATE(0, 3);  // the read fails for certain, or for this data
  const Tensor L = input({}, i64), at = input({}, i64), X = input({5});
  const Axis none = reduce_axis(L(), "none");
  const Axis k = reduce_axis(input({length}, i64)(at()), "k");
  const Tensor Y = compute({}, [&] { return sum(X(none % 5), {none, k}); }, "Y");
  program.inputs[0].second = Array::from<int64_t>({0}, {});
  program.inputs[1].second = Array::from<int64_t>({7}, {});
  Schedule s(Y);
  is_right(s, Y);
  const auto [first, second] = s[Y].reduce_axes<2>();
  s[Y].reorder({second, first});
  is_right(s, Y);
}

TEST_CASE_METHOD(Finding, "found: carry guarded a bound from data with a later axis") {
  const Tensor L = input({}, i64), X = input({4, 15});
  const bool is_reversed = GENERATE(false, true);
  const auto prefix = [&](Var i) {
    const Axis row = reduce_axis(L(), 4, "row");
    const Axis k = is_reversed ? reduce_axis(3 * i, 15, "k") : reduce_axis(3 * i + 2, "k");
    return sum(X(row, k), {row, k});
  };
  const Tensor Y = compute({5}, prefix, "Y");
  Schedule s(Y);
  s.carry(Y, s[Y].axes()[0]);
  is_right(s, Y);
}
