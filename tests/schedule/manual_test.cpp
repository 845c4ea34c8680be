// The manual's pages are the golden files: each listing in them is what its schedule lowers to.
#include <tenter/tenter.h>

#include <cmath>

#include "testing/data.h"
#include "testing/files.h"

namespace te = tenter;
using namespace tenter::testing;

namespace {

void is_in_manual(const te::Function& function) {
  const std::string listing = te::to_string(function);
  INFO("docs/schedules.md lacks:\n" << listing);
  CHECK(read_file(std::filesystem::path(TENTER_SOURCE_DIR) / "docs/schedules.md").find(listing) !=
        std::string::npos);
}

struct Manual {
  te::Tensor A = te::placeholder({6, 20}, te::f32, "A");
  te::Tensor B = te::compute({6, 20}, [&](te::Var i, te::Var j) { return A(i, j) * 2; }, "B");
  te::Tensor C =
      te::compute({6, 19}, [&](te::Var i, te::Var j) { return B(i, j) + B(i, j + 1); }, "C");
  te::Axis k = te::reduce_axis(20, "k");
  te::Tensor S = te::compute({6}, [&](te::Var i) { return te::sum(A(i, k), k); }, "S");

  void is_listed(const te::Schedule& s, const te::Tensor& output) const {
    is_listed(s, std::vector{output});
  }
  void is_listed(const te::Schedule& s, const std::vector<te::Tensor>& outputs) const {
    std::vector<te::Tensor> arguments{A};
    arguments.insert(arguments.end(), outputs.begin(), outputs.end());
    is_in_manual(te::lower(s, arguments));
    std::vector<te::Array> arrays{random_array({6, 20})};
    const std::vector<te::Array> want = te::evaluate(outputs, {{A, arrays[0]}});
    for (const te::Array& array : want) arrays.push_back(junk(array.shape()));
    te::build(s, arguments).call(arrays);
    for (size_t r = 0; r < want.size(); ++r) expect_close(arrays[1 + r], want[r]);
  }
};

}  // namespace

TEST_CASE_METHOD(Manual, "manual: one map") {
  te::Schedule s(B);
  auto [i, j] = s[B].axes<2>();
  SECTION("plain") {}
  SECTION("split") { s[B].split(j, 8); }
  SECTION("tile") { s[B].tile(i, j, 2, 4); }
  SECTION("fuse") { s[B].fuse({i, j}); }
  SECTION("reorder") { s[B].reorder({j, i}); }
  SECTION("skew") { s[B].skew(j, i); }
  SECTION("kinds") {
    auto [outer, inner] = s[B].split(j, 8);
    s[B].parallel(i).unroll(outer).vectorize(inner);
  }
  SECTION("auto_unroll") { s[B].auto_unroll(i, 32); }
  SECTION("prefetch") { s[B].prefetch(A, i, 2).stream_stores(); }
  SECTION("store_as") {
    auto copy = s.cache_read(A, te::Scope::Global, {B});
    auto [row, column] = s[copy].axes<2>();
    auto [panel, lane] = s[copy].split(column, 4);
    s[copy].store_as({panel, row, lane}).pad_rows(1);
  }
  SECTION("widen") { s.widen(A, te::f64, {B}); }
  is_listed(s, B);
}

TEST_CASE_METHOD(Manual, "manual: two maps") {
  te::Schedule s(C);
  auto [i, j] = s[C].axes<2>();
  SECTION("plain") {}
  SECTION("compute_at") { s[B].compute_at(s[C], s[C].split(j, 4)[0]); }
  SECTION("compute_inline") { s[B].compute_inline(); }
  is_listed(s, C);
}

TEST_CASE_METHOD(Manual, "manual: a reduction") {
  te::Schedule s(S);
  auto [i] = s[S].axes<1>();
  SECTION("plain") {}
  SECTION("cache_write") {
    auto tile = s.cache_write(S, te::Scope::Local);
    s[tile].compute_at(s[S], s[S].split(i, 3)[0]);
    s[tile].reorder({k, i}).unroll(i);
  }
  SECTION("accumulate_in_blocks") { s[S].accumulate_in_blocks(8); }
  SECTION("vectorize_reduce") { s[S].vectorize_reduce(s[S].split(k, 4)[1]); }
  SECTION("rfactor") {
    auto lane = s[S].split(k, 4)[1];
    auto partial = s.rfactor(S, lane, 1);
    s[partial].compute_at(s[S], i).set_scope(te::Scope::Local).vectorize(lane);
  }
  is_listed(s, S);
}

TEST_CASE_METHOD(Manual, "manual: an epilogue") {
  te::Tensor M = te::compute({6}, [&](te::Var i) { return S(i) / 20; }, "M");
  te::Schedule s(M);
  s[M].inline_reduction(S);
  is_listed(s, M);
}

TEST_CASE_METHOD(Manual, "manual: siblings") {
  te::Tensor D = te::compute({6, 20}, [&](te::Var i, te::Var j) { return B(i, j) - A(i, j); }, "D");
  te::Schedule s({B, D});
  s[D].compute_with(B);
  is_listed(s, {B, D});
}

TEST_CASE_METHOD(Manual, "manual: a triangle") {
  te::Tensor U = te::compute(
      {6},
      [&](te::Var i) {
        te::Axis j = te::reduce_axis(i, 20, "j");
        return te::sum(A(0, j), j);
      },
      "U");
  te::Schedule s(U);
  s[U].rebase(s[U].reduce_axes()[0]);
  is_listed(s, U);
}

TEST_CASE_METHOD(Manual, "manual: a prefix") {
  te::Tensor R = te::compute(
      {20},
      [&](te::Var i) {
        te::Axis j = te::reduce_axis(i + 1, "j");
        return te::sum(A(0, j), j);
      },
      "R");
  te::Schedule s(R);
  SECTION("whole") { s.carry(R, s[R].axes()[0]); }
  SECTION("in blocks") {
    auto [block, within] = s[R].split(s[R].axes()[0], 5);
    s.carry(R, within);
    s[R].parallel(block);
  }
  is_listed(s, R);
}

TEST_CASE_METHOD(Manual, "manual: computing twice") {
  te::Tensor T = te::compute({6}, [&](te::Var i) { return B(i, 0) + C(i, 0); }, "T");
  te::Schedule s(T);
  te::Tensor again = s.recompute(B, {T});
  s[again].compute_at(s[T], s[T].axes()[0]);
  is_listed(s, T);
}

TEST_CASE_METHOD(Manual, "manual: every other term") {
  te::Tensor T = te::compute(
      {6}, [&](te::Var i) { return te::sum(A(i, k), k, {.where = (i - k) % 2 == 0}); }, "T");
  te::Schedule s(T);
  s[T].tighten(k);
  is_listed(s, T);
}

TEST_CASE_METHOD(Manual, "manual: a table") {
  te::Tensor E =
      te::compute({6, 20}, [&](te::Var i, te::Var j) { return A(i, j) * te::exp(A(0, j)); }, "E");
  te::Schedule s(E);
  s.hoist(E, {s[E].axes()[1]});
  is_listed(s, E);
}

TEST_CASE_METHOD(Manual, "manual: a separate pass") {
  auto across = [&](te::Expr i, te::Expr j) { return A(i, j) + A(i, j + 1); };
  te::Tensor F = te::compute(
      {5, 19}, [&](te::Var i, te::Var j) { return across(i, j) + across(i + 1, j); }, "F");
  te::Schedule s(F);
  s.separate(F, s[F].axes()[0]);
  is_listed(s, F);
}

TEST_CASE("manual: versions") {
  te::Tensor X = te::placeholder({te::size("n")}, te::f32, "X");
  te::Tensor Y = te::compute(X.shape(), [&](te::Var i) { return X(i) + 1; }, "Y");
  te::Schedule s(Y);
  s.specialize(X, 0, 1000);  // up to 1,000 elements, the plain schedule
  s[Y].parallel(s[Y].axes()[0]);
  is_in_manual(te::lower(s, {X, Y}));
}

TEST_CASE_METHOD(Manual, "manual: a maximum with its index, checked against evaluate") {
  const te::Reducer best({-INFINITY, INFINITY}, [](const te::Tuple& x, const te::Tuple& y) {
    const te::Expr wins = x[0] > y[0] || (x[0] == y[0] && x[1] < y[1]);
    return te::Tuple{te::select(wins, x[0], y[0]), te::select(wins, x[1], y[1])};
  });
  auto top = te::compute_tuple({6}, [&](te::Var i) { return best({A(i, k), k}, k); }, "top");
  const te::Array a = random_between({6, 20}, te::f32, -9, -1);
  const te::Array values = junk({6}), places = junk({6}, te::i64);
  te::build(te::auto_schedule(top), {A, top[0], top[1]})(a, values, places);
  const std::vector<te::Array> want = te::evaluate(top, {{A, a}});
  expect_close(values, want[0], 0);
  const auto at = te::compute({6}, [&](te::Var i) { return te::argmax(A(i, k), k); });
  expect_close(places, te::evaluate({at}, {{A, a}})[0]);
}

TEST_CASE_METHOD(Manual, "a schedule prints the stages at one loop in the order that they run") {
  const te::Tensor D = te::compute({6}, [&](te::Var i) { return C(i, 0); }, "D");
  te::Schedule s(D);
  for (const te::Tensor& stage : {C, B}) s[stage].compute_at(s[D], s[D].axes()[0]);
  const std::string tree = te::to_string(s);
  CHECK(tree.find('B') < tree.find('C'));
}

TEST_CASE_METHOD(Manual, "a copy of a schedule is independent, and a stage keeps its own alive") {
  te::Schedule s(C);
  const te::Schedule copy = s;
  const std::string plain = te::to_string(copy);
  te::Stage stage = s[B];
  stage.compute_inline();
  CHECK(te::to_string(copy) == plain);
  CHECK(te::to_string(s) != plain);
  s = copy;
  CHECK(stage.compute_root().loops().size() == 2);
  CHECK(te::to_string(s) == plain);
}

TEST_CASE_METHOD(Manual, "a schedule prints as the C++ that repeats it") {
  te::Schedule first(S), s(S);
  const te::Tensor partial = first.rfactor(S, first[S].split(k, 4)[1], 1);
  first[partial].compute_at(first[S], first[S].axes()[0]);
  first[S].unroll(first[S].reduce_axes()[0]);
#define TEXT_AND_EFFECT(...) __VA_ARGS__ std::string text = #__VA_ARGS__
  TEXT_AND_EFFECT(auto S_t = s.tensor("S"); auto [S_k_] = s[S_t].reduce_axes<1>();
                  auto [S_k_outer_, S_k_inner_] = s[S_t].split(S_k_, 4);
                  auto S_partial_t = s.rfactor(S_t, S_k_inner_, 1); auto [S_i_] = s[S_t].axes<1>();
                  s[S_partial_t].compute_at(s[S_t], S_i_);
                  auto [S_k_inner_2] = s[S_t].reduce_axes<1>(); s[S_t].unroll(S_k_inner_2););
#undef TEXT_AND_EFFECT
  std::string printed = first.to_cpp();
  for (std::string* code : {&text, &printed})
    std::erase_if(*code, [](char c) { return c == ' ' || c == '\n'; });
  CHECK(printed == text);
  CHECK(te::to_string(te::lower(s, {A, S})) == te::to_string(te::lower(first, {A, S})));
}
