// Register tiles whose reduce loop has triangular bounds, or bounds from data.
#include "interpret/interpreter.h"
#include "lower/tiles.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

// A tile of 3 rows by 8 lanes, with or without a loop over blocks of the reduction around it.
Schedule in_register_tiles(const Tensor& output, bool is_blocked) {
  Schedule s(output);
  const auto [i, d] = s[output].axes<2>();
  const auto [io, dout, ii, di] = s[output].tile(i, d, 3, 8);
  const Axis j = s[output].reduce_axes()[0];
  if (is_blocked) {
    const auto [jo, ji] = s[output].split(j, 8);
    s[output].reorder({io, jo, dout, ji, ii, di});
  } else {
    s[output].reorder({j, ii, di});
  }
  s[output].unroll(ii).vectorize(di);
  return s;
}

}  // namespace

TEST_CASE("bounds: a length from an argument leaves no check in the inner loop, and still fails") {
  const DType dtype = GENERATE(i32, i64);
  const bool is_blocked = GENERATE(false, true), is_where = GENERATE(false, true);
  const Tensor P = placeholder({7, 29}, f32, "P"), V = placeholder({29, 16}, f32, "V");
  const Tensor length = placeholder({}, dtype, "length");
  const Axis j = is_where ? reduce_axis(29, "j") : reduce_axis(length(), "j");
  const ReduceOptions options{.where = is_where ? std::optional(j < length()) : std::nullopt};
  const Tensor O =
      compute({7, 16}, [&](Var i, Var d) { return sum(P(i, j) * V(j, d), j, options); }, "O");
  const Schedule s = in_register_tiles(O, is_blocked);
  const Array p = random_array({7, 29}), v = random_array({29, 16});
  std::vector<Feed> feeds;
  for (const double value : {29, 17, 8, 1, 0, -3})
    feeds.push_back({{P, p}, {V, v}, {length, from_doubles({value}, {}, dtype)}});
  CHECK(count_finished(s, O, feeds[0], is_test_free_loop) > 0);
  expect_as_defined(s, O, feeds);
  if (is_where) return;
  const Kernel kernel = build(s, {P, V, length, O});
  refuses<ArgumentError>([&] { kernel(fenced(p), fenced(v), 30, junk({7, 16})); },
                         {"out of range"});
}

TEST_CASE("bounds: a padded row of a triangle fails no check of its own") {
  const Tensor V = placeholder({5, 8}, f32, "V"), rows = placeholder({9}, i32, "rows");
  const Axis j = reduce_axis(9, "j");
  const Tensor O =
      compute({7, 8}, [&](Var i, Var d) { return sum(V(rows(j), d), j, {.where = j <= i}); }, "O");
  const Array table = from_doubles({0, 4, 2, 1, 3, 3, 0, 99, 99}, {9}, i32);
  expect_as_defined(in_register_tiles(O, false), O, {{{V, random_array({5, 8})}, {rows, table}}});
}

TEST_CASE("bounds: a triangle's loops start late or end early") {
  const bool is_upper = GENERATE(false, true), is_blocked = GENERATE(false, true);
  const Var n = size("n");
  const Tensor P = placeholder({n, n}, f32, "P"), V = placeholder({n, 16}, f32, "V");
  const Axis j = reduce_axis(n, "term");
  const Tensor O = compute(
      {n, 16},
      [&](Var i, Var d) {
        return sum(P(i, j) * V(j, d), j, {.init = V(i, d), .where = is_upper ? j >= i : j <= i});
      },
      "O");
  const Schedule s = in_register_tiles(O, is_blocked);
  std::vector<Feed> feeds;
  for (const int64_t side : {29, 24, 1, 0})
    feeds.push_back({{P, random_array({side, side})}, {V, random_array({side, 16})}});
  ir::visit(lower(s, {P, V, O})->body, [](const ir::Stmt& stmt) {
    const auto* loop = ir::as<ir::For>(stmt);
    if (loop != nullptr && loop->variable.name().starts_with("term"))
      CHECK(to_string(loop->extent).find("i.outer") != std::string::npos);
    return true;
  });
  CHECK(count_finished(s, O, feeds[0], is_test_free_loop) > 0);
  expect_as_defined(s, O, feeds);
}

TEST_CASE("bounds: an element that only a condition leads to is not tested before its loop") {
  const Tensor X = placeholder({2}, i64, "X");
  const Tensor T = compute({2}, [&](Var j) { return X(j) + 1; }, "T");
  const Axis k = reduce_axis(5, "k");
  const Tensor O = compute(
      {3}, [&](Var i) { return sum(select(1 <= i, select(k < T(i - 1), k, 7), 9), k); }, "O");
  Schedule s(O);
  s[T].compute_at(s[O], s[O].axes()[0]);
  const Array x = from_doubles({1, 3}, {2}, i64), got = junk({3}, i64);
  const Function finished = lowering::finish(lower(s, {X, O}), target::machine_of(Target::host()));
  interpret::run(finished, std::array{x.data(), got.data()}, {});
  expect_close(got, from_doubles({45, 22, 13}, {3}, i64));
}
