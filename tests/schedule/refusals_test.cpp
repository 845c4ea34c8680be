// Every refusal of a schedule names its cause and a way out, and leaves the schedule as it was.
#include <tenter/tenter.h>

#include "schedule/state.h"
#include "testing/data.h"

using namespace tenter;
using testing::refuses;

namespace {

// S[i] = sum of P[i, k], and D doubles that; P = A + 1.
struct Chain {
  explicit Chain(const Expr& columns = 12) : n(columns) {}

  Expr n;
  Tensor A = placeholder({8, n}, f32, "A");
  Tensor P = compute({8, n}, [&](Var y, Var x) { return A(y, x) + 1; }, "P");
  Axis k = reduce_axis(n, "k");
  Tensor S = compute({8}, [&](Var y) { return sum(P(y, k), k); }, "S");
  Tensor D = compute({8}, [&](Var y) { return S(y) * 2; }, "D");
  Schedule s{D};
  Axis i = s[S].axes()[0], row = s[P].axes()[0], column = s[P].axes()[1], out = s[D].axes()[0];

  void refused(const std::function<void()>& step,
               const std::vector<std::string_view>& words) const {
    const std::string before = to_string(s) + s.to_cpp();
    refuses<ScheduleError>(step, words);
    CHECK(to_string(s) + s.to_cpp() == before);
  }
  void refused_later(const std::vector<std::string_view>& words) const {
    refuses<ScheduleError>([&] { build(s, {A, D}); }, words);
  }
};

struct Histogram {
  Tensor data = placeholder({20}, u8, "data");
  Axis n = reduce_axis(20, "n");
  Tensor H = scatter({256}, n, {data(n)}, cast(i32, 1), {.name = "H"});
  Tensor twice = compute({256}, [&](Var b) { return H(b) * 2; }, "twice");
  Schedule s{twice};
};

// B[i] sums the first L[i] elements of a row.
struct Ragged {
  Tensor A = placeholder({8, 9}, f32, "A"), L = placeholder({8}, i32, "L");
  Tensor B = compute(
      {8},
      [&](Var y) {
        const Axis k = reduce_axis(L(y), "k");
        return sum(A(y, k), k);
      },
      "B");
  Schedule s{B};
  Axis i = s[B].axes()[0], k = s[B].reduce_axes()[0];
};

}  // namespace

#define REFUSED(step, ...) refused([&] { step; }, {__VA_ARGS__})

TEST_CASE_METHOD(Chain, "a refusal starts with the user's line, the call and the stage") {
  const std::string start =
      fmt::format("refusals_test.cpp:{}: parallel(k) on stage S: ", __LINE__ + 1);
  REFUSED(s[S].parallel(k), start, "race on S[i]", "rfactor");
  const std::string variadic = fmt::format("refusals_test.cpp:{}: split(k)", __LINE__ + 1);
  REFUSED(s[S].split(k, 2, 0), variadic, "a factor is 0");
}

TEST_CASE_METHOD(Chain, "handles that do not belong are refused") {
  const Tensor stranger = placeholder({2}, f32, "stranger");
  Schedule other = s;
  REFUSED(s[stranger], "stranger", "not in this schedule");
  REFUSED(s[A], "placeholder", "cache_read");
  REFUSED(s.cache_write(A, Scope::Local), "placeholder", "cache_read");
  REFUSED(s[S].split(column, 2), "not an axis of stage S", "loops()");
  REFUSED(s[S].axes<2>(), "axes<2>()", "it has 1");
  REFUSED(s[P].compute_at(other[S], i), "another schedule");
  REFUSED(s.reduction(D, k), "no stage of its body");
  refuses<ScheduleError>([&] { Schedule{A}; }, {"A is a placeholder", "compute"});
  refuses<ScheduleError>([] { Schedule(std::vector<Tensor>{}); }, {"at least one output"});
  const Tensor spread =
      compute({8}, [&](Var y) { return max(P(y, k), k) - min(P(y, k), k); }, "spread");
  refuses<ScheduleError>([&] { Schedule(spread).reduction(spread, k); }, {"an axis of its own"});
}

TEST_CASE_METHOD(Chain, "a saved step is checked like any other") {
  using scheduling::Primitive;
  scheduling::State& state = *s.operator->();
  REFUSED(apply(state, {Primitive::Unroll, 99}), "does not fit");
  REFUSED(apply(state, {Primitive::Unroll, 1, {99}}), "no axis number 99");
  REFUSED(apply(state, {Primitive::Split, 1, {0}}), "a factor is missing");
  REFUSED(apply(state, {Primitive::Prefetch, 1, {0}}), "one more tensor");
  REFUSED(apply(state, {Primitive::Bind, 1, {0}, {77}}), "is 77");
}

TEST_CASE_METHOD(Chain, "loops are reshaped only where nothing is lost") {
  REFUSED(s[P].split(row, -1), "from 1 to");
  REFUSED(s[P].split(row, int64_t{1} << 30, int64_t{1} << 30), "from 1 to 1024");
  REFUSED(s[P].split_parts(row, 0), "from 1 to");
  REFUSED(s[P].split(row, std::vector<int64_t>(300, 1)), "at most 256 loops");
  REFUSED(s[P].tile(row, column, 2, 0), "a factor is 0");
  REFUSED(s[P].tile(row, row, 2, 2), "no longer a loop");
  REFUSED(s[P].fuse({}), "at least 1");
  REFUSED(s[P].fuse({column, row}), "directly inside", "Reorder");
  REFUSED(s[S].fuse({i, k}), "k is a reduce axis", "one kind");
  REFUSED(s[S].skew(i, k), "one kind");
  REFUSED(s[P].skew(row, row), "by itself");
  REFUSED(s[P].skew(row, column, 0), "changes nothing");
  REFUSED(s[P].reorder({row, row}), "listed twice");
  const auto [outer, inner] = s[S].split(k, 4);
  REFUSED(s[S].unroll(k), "no longer a loop", "loops()", "i, k.outer, k.inner");
  s[S].unroll(inner).auto_unroll(outer, 4).prefetch(P, i);
  REFUSED(s[S].split(s[S].loops()[2], 2), "k.inner is unrolled", "Reshape the loops first");
  REFUSED(s[S].split(s[S].loops()[1], 2), "auto_unroll");
  REFUSED(s[S].split(i, 2), "prefetch");
  s[S].compute_at(s[D], out);
  REFUSED(s[D].split(out, 2), "S is computed at i");
  const Axis tall = s[P].split(row, int64_t{1} << 40)[1];
  const Axis wide = s[P].split_parts(column, int64_t{1} << 40)[0];
  REFUSED(s[P].fuse({tall, wide}), "would pass");
}

TEST_CASE_METHOD(Chain, "the factors of nested splits cannot wrap an index") {
  Axis outer = row;
  for (int round = 0; round < 40; ++round) outer = s[P].split(outer, 2)[0];
  REFUSED(s[P].split(outer, 2), "the factors that i is split by", "smaller");
}

TEST_CASE_METHOD(Chain, "a reduce axis that moved to a cache is refused with where it went") {
  s.cache_write(S, Scope::Local);
  REFUSED(s[S].split(k, 2), "k is not an axis of stage S", "belong to the new stage");
}

TEST_CASE_METHOD(Chain, "an argument that auto_schedule inlined is refused with the way out") {
  refuses<ScheduleError>([&] { lower(auto_schedule({D}), {A, P, D}); },
                         {"P is an argument", "auto_schedule's outputs"});
}

TEST_CASE_METHOD(Chain, "a loop has one kind, and never races") {
  REFUSED(s[S].vectorize(k), "rfactor", "vector lanes");
  REFUSED(s[S].bind(k, Gpu::BlockX), "rfactor");
  REFUSED(s[S].bind(k, Gpu::Virtual), "rfactor");
  REFUSED(s[S].auto_unroll(k, -1), "max_steps");
  s[P].vectorize(column);
  REFUSED(s[P].parallel(column), "vectorized already", "Split");
  REFUSED(s[P].vectorize(row), "one vector loop");
  s[S].bind(i, Gpu::ThreadX);
  REFUSED(s[S].bind(k, Gpu::ThreadX), "ThreadX already", "another index");
  Histogram h;
  refuses<ScheduleError>([&] { h.s[h.H].parallel(h.n); }, {"rfactor"});
}

TEST_CASE_METHOD(Chain, "stages are placed and stored only where they can be") {
  REFUSED(s[D].compute_at(s[S], i), "is an output", "cache_write");
  REFUSED(s[D].compute_inline(), "must be stored");
  REFUSED(s[D].set_scope(Scope::Local), "cache_write");
  REFUSED(s[S].compute_at(s[P], row), "P does not read S");
  REFUSED(s[S].compute_inline(), "is a reduction", "compute_at");
  REFUSED(s[P].stream_stores(), "only an output");
  REFUSED(s[P].store_as({row}), "exactly once");
  REFUSED(s[P].store_as({row, column, row}), "exactly once");
  s[P].compute_inline();
  REFUSED(s[P].unroll(row), "inlined", "compute_root");
  REFUSED(s[P].pad_rows(1), "inlined", "compute_root");
  REFUSED(s.cache_write(P, Scope::Local), "inlined");
  s[P].compute_root().reorder({column, row});
  REFUSED(s[P].compute_inline(), "reordered", "not both");
  Histogram h;
  refuses<ScheduleError>([&] { h.s[h.H].compute_at(h.s[h.twice], h.s[h.twice].axes()[0]); },
                         {"at the root"});
  refuses<ScheduleError>([&] { h.s[h.H].store_as({}); }, {"cache_read"});
  refuses<ScheduleError>([&] { h.s[h.H].pipeline(2); }, {"cannot run ahead", "a cache"});
  const Tensor total = compute({}, [&] { return sum(P(0, k), k); }, "total");
  Schedule scalar(total);
  refuses<ScheduleError>([&] { scalar[scalar.cache_write(total, Scope::Local)].pad_rows(1); },
                         {"rank 0"});
}

TEST_CASE_METHOD(Chain, "the dataflow is rewritten only where nothing is lost") {
  REFUSED(s.cache_read(A, Scope::Global, {}), "at least one reader");
  REFUSED(s.cache_read(A, Scope::Global, {S}), "S does not read A", "it reads: P");
  REFUSED(s.widen(A, f16, {P}), "no wider type", "cache_read");
  REFUSED(s.widen(A, i64, {P}), "no wider type");
  REFUSED(s.rfactor(S, i), "spatial", "reduce loop");
  REFUSED(s.rfactor(S, k, 2), "position is 2");
  s[S].unroll(k);
  REFUSED(s.rfactor(S, k), "Call rfactor first");
  REFUSED(s.cache_write(S, Scope::Local), "Call cache_write first");
  Ragged r;
  refuses<ScheduleError>([&] { r.s.rfactor(r.B, r.k); }, {"only as the kernel runs", "inner part"});
  const Tensor tall =
      compute(Shape(16, 1), [&](const std::vector<Expr>&) { return sum(P(0, k), k); }, "tall");
  refuses<ScheduleError>([&] { Schedule(tall).rfactor(tall, k); }, {"at most 16 dimensions"});
}

TEST_CASE_METHOD(Chain, "a cache_read that one reader refuses leaves the others alone") {
  s[P].compute_inline();
  REFUSED(s.cache_read(A, Scope::Global, {S, D}), "D does not read A");
}

TEST_CASE("a refusal names the place that a binding gives") {
  const Tensor ones = compute({8}, [](Var) { return Expr(1.0f); }, "ones");
  Schedule s(ones);
  CallSite moved;
  moved.location = std::source_location::current();
  refuses<ScheduleError>([&] { s[ones].compute_inline(moved); },
                         {"refusals_test.cpp:" + std::to_string(moved.location.line())});
  static_assert(std::is_same_v<decltype(Target::host().operator->()), const ir::Machine*>);
  refuses<ScheduleError>([&] { s[ones].compute_inline(CallSite("scripts/model.py", 12)); },
                         {"model.py:12: compute_inline"});
}

TEST_CASE("what depends on regions is refused by lowering") {
  Chain c(size("n"));
  SECTION("a reader outside the attachment") {
    const Tensor E = compute({8}, [&](Var y) { return c.S(y) + c.P(y, 0); }, "E");
    Schedule s(E);
    s[c.S].compute_at(s[E], s[E].axes()[0]);
    s[c.P].compute_at(s[c.S], c.k);
    refuses<ScheduleError>(
        [&] { lower(s, {c.A, E}); },
        {"compute_at(S, k) on stage P", "E reads it outside", "at: i of E, the root"});
  }
  SECTION("a reader that is a reduction inside an expression") {
    const Tensor E = compute({8}, [&](Var y) { return sum(c.P(y, c.k), c.k) / 4; }, "E");
    Schedule s(E);
    s[c.P].compute_at(s[E], s[E].axes()[0]);
    refuses<ScheduleError>([&] { lower(s, {c.A, E}); }, {"E.reduce reads", "Schedule::reduction"});
    s[s.reduction(E, c.k)].compute_at(s[E], s[E].axes()[0]);
    CHECK_NOTHROW(lower(s, {c.A, E}));
  }
  SECTION("an init that reads inside the reduction") {
    const Tensor E =
        compute({8}, [&](Var y) { return sum(c.P(y, c.k), c.k, {.init = c.P(y, 0)}); }, "E");
    Schedule s(E);
    s[c.P].compute_at(s[E], c.k);
    refuses<ScheduleError>([&] { lower(s, {c.A, E}); }, {"its init or its bounds", "i of E"});
  }
  SECTION("an extent that is not constant") {
    c.s[c.P].vectorize(c.column);
    c.refused_later({"vectorize(j) on stage P", "extent is n", "Split it"});
  }
  SECTION("a stage inside lanes") {
    c.s[c.S].vectorize(c.i);
    c.s[c.P].compute_at(c.s[c.S], c.k);
    c.refused_later({"P is computed inside it", "outer loop"});
  }
  SECTION("a prefetch inside lanes") {
    c.s[c.S].vectorize(c.i).prefetch(c.P, c.k);
    c.refused_later({"prefetch inside it"});
  }
  SECTION("a prefetch of what is not there") {
    c.s[c.D].prefetch(c.A, c.out);
    c.refused_later({"A is not touched inside"});
  }
  SECTION("Shared at the root") {
    c.s[c.P].set_scope(Scope::Shared);
    c.refused_later({"set_scope", "compute_at"});
  }
  SECTION("Shared on a CPU") {
    c.s[c.P].set_scope(Scope::Shared).compute_at(c.s[c.S], c.i);
    c.refused_later({"a CPU does not have", "Scope::Global"});
  }
  SECTION("a binding on a CPU") {
    c.s[c.D].bind(c.out, Gpu::BlockX);
    c.refused_later({"stage D binds i to BlockX", "parallel"});
  }
  SECTION("blocks inside another stage") {
    c.s[c.P].compute_at(c.s[c.S], c.i).bind(c.row, Gpu::BlockX);
    c.refused_later({"cannot start blocks"});
  }
  SECTION("threads of a Local stage") {
    c.s[c.P].compute_at(c.s[c.S], c.i).set_scope(Scope::Local).bind(c.row, Gpu::ThreadX);
    c.refused_later({"set_scope(Scope::Shared)"});
  }
  SECTION("a collective across threads that differ") {
    c.s[c.D].bind(c.out, Gpu::ThreadX);
    c.s[c.S].compute_at(c.s[c.D], c.out).bind(c.s[c.S].split(c.k, 32)[1], Gpu::ThreadX);
    c.refused_later({"bound to ThreadX too", "another index"});
  }
  SECTION("a bound loop inside a collective") {
    const Axis lanes = c.s[c.S].split(c.k, 32)[1];
    c.s[c.S].reorder({lanes, c.i}).bind(lanes, Gpu::ThreadX).bind(c.i, Gpu::ThreadY);
    c.refused_later({"Reorder it outside"});
  }
  SECTION("too much unrolling") {
    c.s[c.S].unroll(c.s[c.S].split(c.k, 100'000)[1]);
    c.refused_later({"16384 copies", "Split it"});
  }
  SECTION("too many loops around an attached stage") {
    const std::vector<int64_t> factors(150, 1);
    c.s[c.S].compute_at(c.s[c.D], c.s[c.D].split(c.out, factors).back()).split(c.i, factors);
    c.refused_later({"stage S", "256 loops deep", "further out"});
  }
  SECTION("too many lanes") {
    c.s[c.P].vectorize(c.s[c.P].split(c.column, 1 << 25)[1]);
    c.refused_later({"at most 16777216 lanes", "Split it"});
  }
  SECTION("too large a buffer") {
    const auto [outer, inner] = c.s[c.P].split(c.row, int64_t{1} << 40);
    const auto [left, right] = c.s[c.P].split(c.column, int64_t{1} << 40);
    c.s[c.P].compute_at(c.s[c.S], c.i).store_as({outer, inner, left, right});
    c.refused_later({"smaller factors"});
  }
}

TEST_CASE_METHOD(Ragged, "bounds from data keep their loops in order") {
  const auto refused = [&](const std::vector<std::string_view>& words) {
    refuses<ScheduleError>([&] { lower(s, {A, L, B}); }, words);
  };
  SECTION("reordered") {
    s[B].reorder({k, i});
    refused({"known only inside loop i", "Keep that loop outside"});
  }
  SECTION("vectorized") {
    s[B].vectorize(i);
    refused({"not vectorized"});
  }
  SECTION("prefetched") {
    s[B].prefetch(A, i);
    const Tensor picked =
        compute({8}, [&](Var y) { return A(y, cast(i64, L(y)) * L(y)); }, "picked");
    Schedule gather(picked);
    gather[picked].prefetch(A, gather[picked].axes()[0]);
    refuses<ScheduleError>([&] { lower(gather, {A, L, picked}); }, {"depend on data"});
  }
}

TEST_CASE_METHOD(Ragged, "what depends on bounds from data stays serial") {
  const Axis upto = reduce_axis(L(0), "upto"), column = reduce_axis(9, "column");
  const Tensor H = scatter({9}, upto, {upto}, A(0, upto), {.name = "H"});
  Schedule bound(H);
  bound[H].bind(upto, Gpu::BlockX);
  refuses<ScheduleError>([&] { lower(bound, {A, L, H}); }, {"comes from data", "inner part"});

  const Tensor nested =
      compute({8}, [&](Var y) { return sum(max(A(y, upto) * A(y, column), column), upto); }, "N");
  Schedule lanes(nested);
  lanes[nested].vectorize(lanes[nested].axes()[0]);
  refuses<ScheduleError>([&] { lower(lanes, {A, L, nested}); }, {"cannot run in lanes", "serial"});

  const Axis row = reduce_axis(8, "row"), inner = reduce_axis(min(L(row) + upto, row), "inner");
  const Tensor deep = compute({}, [&] { return sum(A(upto, inner), {upto, inner}); }, "deep");
  refuses<DefinitionError>([&] { lower(Schedule(deep), {A, L, deep}); },
                           {"tensor deep", "Compute that bound as a tensor"});
}

TEST_CASE_METHOD(Chain, "accumulate_in_blocks needs a reduction, and is not lost") {
  refused([&] { s[P].accumulate_in_blocks(4); }, {"P is not a reduction", "Schedule::reduction"});
  refused([&] { s[S].accumulate_in_blocks(0); }, {"the number of terms is 0"});
  s[S].accumulate_in_blocks(4);
  refused([&] { s.rfactor(S, k); }, {"accumulates in blocks", "Call rfactor first"});
  refused([&] { s.cache_write(S, Scope::Local); }, {"in blocks", "Call cache_write first"});
  CHECK(s.to_cpp().find("s[S_t].accumulate_in_blocks(4);") != std::string::npos);

  Histogram counts;
  refuses<ScheduleError>([&] { counts.s[counts.H].accumulate_in_blocks(4); },
                         {"a scatter has no accumulators", "rfactor"});
}

TEST_CASE("a tensorized tile needs an instruction, and stays innermost") {
  const Tensor A = placeholder({16, 16}, f16, "A");
  const Axis k = reduce_axis(16, "k");
  const Tensor C = compute(
      {16, 16}, [&](Var y, Var x) { return sum(cast(f32, A(y, k)) * cast(f32, A(x, k)), k); }, "C");
  Schedule s(C);
  const Axis i = s[C].axes()[0], j = s[C].axes()[1];
  s[C].tensorize(i, j, k);
  refuses<ScheduleError>([&] { build(s, {A, C}); }, {"stage C is tensorized", "CUDA target"});
  Schedule blocked = s;
  blocked[C].accumulate_in_blocks(8);
  refuses<ScheduleError>([&] { lower(blocked, {A, C}); }, {"is tensorized", "rfactor"});
  s[C].reorder({k, j});
  refuses<ScheduleError>([&] { lower(s, {A, C}); }, {"stay innermost", "Move the rest"});
}

TEST_CASE_METHOD(Chain, "the arguments must be what the schedule needs") {
  const Tensor stranger = compute({2}, [](Var x) { return x; }, "stranger");
  refuses<DefinitionError>([&] { lower(s, {D}); }, {"placeholder A", "Add it"});
  refuses<DefinitionError>([&] { lower(s, {A}); }, {"output D", "Add it"});
  refuses<DefinitionError>([&] { lower(s, {A, A, D}); }, {"listed twice"});
  refuses<DefinitionError>([&] { lower(s, {A, D, stranger}); }, {"stranger is not computed"});
  s[P].compute_inline();
  refuses<ScheduleError>([&] { lower(s, {A, P, D}); }, {"P is an argument", "at the root"});
  const Var m = size("m");
  const Tensor scaled = compute({8}, [&](Var y) { return A(y, 0) * m; }, "scaled");
  refuses<DefinitionError>([&] { lower(Schedule(scaled), {A, scaled}); },
                           {"size m", "no argument's shape"});
}

TEST_CASE_METHOD(Chain, "handles may start empty, and say so if they are used that way") {
  std::map<std::string, Tensor> named;
  named["D"] = D;
  Kernel kernel;
  refuses<ArgumentError>([&] { named["missing"].name(); }, {"never assigned"});
  refuses<ArgumentError>([&] { kernel.source(Code::LoopIr); }, {"never assigned"});
  refuses<ArgumentError>([&] { Stage().loops(); }, {"never assigned"});
  const Schedule taken = std::move(s);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  refuses<ArgumentError>([&] { s.tensors(); }, {"moved from"});
  kernel = build(taken, {A, named["D"]}, Target());
  CHECK(kernel.source(Code::LoopIr).starts_with("func"));
  CHECK(DType() == f32);
  CHECK(to_string(Function("f", {}, ir::Stmt())) == "func f() {\n}\n");
}

#undef REFUSED

TEST_CASE_METHOD(Chain, "refusals: vectorize_reduce") {
  refused([&] { s[S].vectorize_reduce(i); }, {"is spatial", "Use vectorize"});
  Histogram scatter;
  refuses<ScheduleError>([&] { scatter.s[scatter.H].vectorize_reduce(scatter.n); },
                         {"a scatter has no accumulators", "rfactor"});
  s[S].vectorize_reduce(k);
  refused([&] { s[S].vectorize(i); }, {"one vector loop"});
  refused_later({"its extent is 12", "power of two"});
}

TEST_CASE_METHOD(Chain, "refusals: rebase") {
  refused([&] { s[S].rebase(k); }, {"does not rise or fall", "Leave the step out"});
  refused([&] { s[S].rebase(i); }, {"not an axis of a reduction"});
  Ragged ragged;
  Schedule other(ragged.B);
  refuses<ScheduleError>([&] { other[ragged.B].rebase(other[ragged.B].reduce_axes()[0]); },
                         {"bounds from data"});
  s[S].split(i, 2);
  refused([&] { s[S].rebase(k); }, {"Call rebase first"});
}

TEST_CASE_METHOD(Chain, "refusals: tighten") {
  refused([&] { s[S].tighten(k); }, {"no condition such as", "Leave the step out"});
  refused([&] { s[S].tighten(i); }, {"not an axis of a reduction"});
  s[S].split(i, 2);
  refused([&] { s[S].tighten(k); }, {"Call tighten first"});
}

TEST_CASE("refusals: tighten, before an axis whose bounds come from data") {
  const Tensor starts = placeholder({6}, i32, "starts"), V = placeholder({9}, f32, "V");
  const Axis k = reduce_axis(5, "k"), p = reduce_axis(starts(k), starts(k + 1), "p");
  const Tensor Y = compute(
      {4}, [&](Var i) { return sum(V(p), {k, p}, {.where = (i - k) % 2 == 0 && V(p) > 0}); });
  Schedule s(Y);
  refuses<ScheduleError>([&] { s[Y].tighten(k); }, {"a bound comes from data"});
}

TEST_CASE("refusals: separate, where the part holds the guard of its index") {
  const Tensor A = placeholder({66}, f32, "A");
  const Tensor F = compute({64, 1000}, [&](Var i, Var j) {
    return select(j < 2, exp(A(i + j)), 0) + select(j < 2, exp(A(i + j + 1)), 0);
  });
  Schedule s(F);
  refuses<ScheduleError>([&] { s.separate(F, s[F].axes()[0]); }, {"need a guard"});
}

TEST_CASE_METHOD(Chain, "refusals: hoist and separate") {
  refused([&] { s.hoist(S, {i}); }, {"is a reduction", "compute of its own"});
  refused([&] { s.separate(S, i); }, {"is a reduction"});
  refused([&] { s.hoist(P, {row}); }, {"no part of its formula uses just these axes"});
  refused([&] { s.hoist(P, {row, row}); }, {"named twice"});
  refused([&] { s.separate(P, column); }, {"at two indices", "leave the step out"});
  const Axis part = s[P].split(column, 2)[0];
  refused([&] { s.hoist(P, {part}); }, {"no dimension of the stage", "axes()"});
}

TEST_CASE_METHOD(Chain, "refusals: inline_reduction") {
  refused([&] { s[D].inline_reduction(P); }, {"not just a reduction", "compute_inline"});
  refused([&] { s[S].inline_reduction(S); }, {"is not a map"});
  refused([&] { s[P].inline_reduction(S); }, {"does not read S", "Inline the stages between"});
  const auto with_reader = [&](const Body<Expr>& body, const std::vector<std::string_view>& words) {
    const Tensor reader = compute({7}, body, "reader");
    refuses<ScheduleError>([&] { Schedule(reader)[reader].inline_reduction(S); }, words);
  };
  with_reader([&](Var y) { return S(y) + S(y + 1); }, {"several elements", "compute_at"});
  with_reader([&](Var y) { return select(y > 0, S(y - 1), 0); }, {"needs a guard", "compute_at"});
  s[S].unroll(k);
  refused([&] { s[D].inline_reduction(S); }, {"k is unrolled", "Merge the stages first"});
}

TEST_CASE_METHOD(Chain, "refusals: compute_with") {
  refused([&] { s[D].compute_with(D); }, {"one stage already"});
  refused([&] { s[D].compute_with(S); }, {"S is not a map"});
  refused([&] { s[D].compute_with(P); }, {"another shape"});
  const Tensor flipped = compute({8, n}, [&](Var y, Var x) { return P(7 - y, x); }, "flipped");
  const Tensor scaled = compute({8, n}, [&](Var y, Var x) { return P(y, x) / S(y); }, "scaled");
  const Tensor twice = compute({8, n}, [&](Var y, Var x) { return A(y, x) * 2; }, "twice");
  Schedule all({flipped, scaled, twice});
  refuses<ScheduleError>([&] { all[flipped].compute_with(P); }, {"other elements of P"});
  refuses<ScheduleError>([&] { all[scaled].compute_with(P); },
                         {"S must run after P and before scaled"});
  Stage stale = all[twice];
  all[P].compute_with(twice);
  refuses<ScheduleError>([&] { stale.compute_root(); },
                         {"merged stage twice into P", "Get the stage"});
}

TEST_CASE("refusals: specialize") {
  Chain chain(size("n"));
  Schedule& s = chain.s;
  chain.refused([&] { s.specialize(chain.A, 0, 4); }, {"always 8", "symbolic"});
  chain.refused([&] { s.specialize(chain.A, 2, 4); }, {"the dimension is 2"});
  chain.refused([&] { s.specialize(chain.A, 1, -1); }, {"the largest extent is -1"});
  Stage stale = s[s.cache_write(chain.D, Scope::Local)];
  for (int64_t most = 0; most < 8; ++most) s.specialize(chain.A, 1, most);
  chain.refused([&] { s.specialize(chain.A, 1, 9); }, {"at most 8 times"});
  refuses<ScheduleError>([&] { stale.loops(); }, {"made before specialize"});
  s[chain.D].bind(chain.out, Gpu::BlockX);
  chain.refused_later({"only a CPU schedule can be specialized"});
}
