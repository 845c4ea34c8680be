// GPU schedules: blocks, threads, virtual threads, shared memory, reductions and refusals.
#include "cuda/gpu_check.h"
#include "driver/compile.h"
#include "driver/kernel_node.h"
#include "ir/stmt_walk.h"
#include "lower/passes.h"
#include "target/machine.h"

namespace tenter::testing {
namespace {

using enum Gpu;

Tensor plus_one(const Tensor& a, const std::string& name = "B") {
  return compute(a.shape(), [&](const std::vector<Expr>& at) { return a(at) + 1; }, name);
}

Tensor row_sums(const Tensor& a, const Axis& k) {
  return compute({a.shape()[0]}, [&](Var i) { return sum(a(i, k), k); }, "B");
}

void expect_refused(const Schedule& s, const std::vector<Tensor>& arguments,
                    const std::vector<std::string_view>& words) {
  refuses<ScheduleError>([&] { build(s, arguments, cuda_target()); }, words);
}

// A matmul with 16 x 16 threads that fetch both inputs together.
struct SharedMatmul {
  explicit SharedMatmul(int64_t n) : n(n) {
    const Tensor local = s.cache_write(c, Scope::Local);
    const auto [bi, bj, ti, tj] = s[c].tile(s[c].axes()[0], s[c].axes()[1], 16, 16);
    s[c].bind(bi, BlockY).bind(bj, BlockX).bind(ti, ThreadY).bind(tj, ThreadX);
    const auto [outer, inner] = s[local].compute_at(s[c], tj).split(s[local].reduce_axes()[0], 16);
    for (const Tensor& input : {a, b}) {
      Stage tile = s[s.cache_read(input, Scope::Shared, {local})];
      tile.compute_at(s[local], outer).bind(tile.axes()[0], ThreadY).bind(tile.axes()[1], ThreadX);
    }
  }

  int64_t n;
  Tensor a = placeholder({n, n}, f32, "A"), b = placeholder({n, n}, f32, "B");
  Axis k = reduce_axis(n, "k");
  Tensor c = compute({n, n}, [&](Var i, Var j) { return sum(a(i, k) * b(k, j), k); }, "C");
  Schedule s{c};
};

TEST_CASE("threads past a ragged edge still fetch, and two barriers are enough") {
  const SharedMatmul m(100);
  const Kernel kernel = expect_right(m.s, random_inputs({m.a, m.b}), {m.c});
  CHECK(occurrences(kernel.source(Code::Cuda), "__syncthreads") == 2);
}

TEST_CASE("removing either barrier is caught") {
  const SharedMatmul m(32);
  const Target emulator = Target::cuda_emulator();
  const Function right =
      lowering::finish(lower(m.s, {m.a, m.b, m.c}), target::machine_of(emulator));
  int countdown = GENERATE(0, 1);
  const Function wrong = ir::with_body(
      right, ir::rewrite(right->body, [&](const ir::Stmt& stmt) {
        return ir::as<ir::Barrier>(stmt) != nullptr && countdown-- == 0 ? ir::nothing() : stmt;
      }));
  const Kernel kernel = driver::make_kernel(
      wrong, [&] { return driver::compile_cuda(wrong, target::machine_of(emulator)); });
  refuses<DeviceError>(
      [&] { kernel(random_array({32, 32}), random_array({32, 32}), junk({32, 32})); }, {"race"});
}

TEST_CASE("shared stages may use more threads than their consumer, fewer, or one") {
  const Tensor a = placeholder({101}, f32, "A");
  const Tensor first = plus_one(a, "first");
  const Tensor second = compute({100}, [&](Var i) { return first(i) * first(i + 1); }, "second");
  const Tensor third = compute({99}, [&](Var i) { return second(i) - second(i + 1); }, "third");
  const Tensor b = compute({98}, [&](Var i) { return third(i) * third(i + 1); }, "B");
  const int64_t helpers = GENERATE(0, 3, 32);
  const bool inside = GENERATE(false, true);
  Schedule s(b);
  const auto [block, step, thread] = s[b].split(s[b].axes()[0], 3, 8);
  s[b].bind(block, BlockX).bind(thread, ThreadX);
  for (const Tensor& t : {third, second, first}) {  // the third reuses the first's memory
    s[t].set_scope(Scope::Shared).compute_at(s[b], inside ? thread : step);
    if (helpers > 0)
      s[t].bind(s[t].split(s[t].axes()[0], helpers)[1], t == second ? ThreadY : ThreadX);
  }
  expect_right(s, random_inputs({a}), {b});
}

TEST_CASE("virtual threads with branches and strided tiles") {
  const int64_t n = GENERATE(128, 130);
  const Tensor a = placeholder({n}, f32, "A");
  const Tensor b = compute({n}, [&](Var i) { return select(i % 2 == 0, a(i) + 1, a(i) - 1); }, "B");
  const Tensor c = compute({n}, [&](Var i) { return b(i); }, "C");
  Schedule s(c);
  const auto [outer, inner] = s[c].split(s[c].axes()[0], 4);
  s[c].bind(outer, Virtual);
  s[b].set_scope(Scope::Local).compute_at(s[c], inner);
  const Kernel kernel = expect_right(s, random_inputs({a}), {c});
  CHECK(occurrences(kernel.source(Code::Cuda), fmt::format("f32 B_[{}]", (n + 3) / 4)) >= 1);
}

TEST_CASE("virtual threads share a fill, and each has its own reduction across threads") {
  const Tensor a = placeholder({11, 70}, f32, "A");
  const Axis k = reduce_axis(70, "k");
  const Tensor b = row_sums(a, k);
  Schedule s(b);
  const Tensor tile = s.cache_read(a, Scope::Shared, {b});
  const auto [block, copy, row] = s[b].split(s[b].axes()[0], 3, 2);
  const auto [step, lane] = s[b].split(k, 16);
  s[b].bind(block, BlockX).bind(copy, Virtual).bind(row, ThreadY).bind(lane, ThreadX);
  s[tile].compute_at(s[b], step).bind(s[tile].axes()[1], ThreadX);
  const Kernel kernel = expect_right(s, random_inputs({a}), {b});
  CHECK(occurrences(kernel.source(Code::Cuda), "A_[") == 1);
}

TEST_CASE("reductions across any threads keep init, where, NaN and the first of a tie") {
  const auto [lanes, rows] = GENERATE(std::pair{32, 2}, std::pair{128, 1}, std::pair{25, 3},
                                      std::pair{8, 5}, std::pair{48, 3}, std::pair{1, 2});
  const bool lanes_first = GENERATE(true, false);
  const Tensor a = placeholder({5, 131}, f32, "A");
  const Axis k = reduce_axis(131, "k");
  const auto reduce = [&](const std::function<Expr(Expr)>& fold) {
    return compute({5}, [&](Var i) { return fold(a(i, k)); }, "B");
  };
  const std::vector<Tensor> results = {
      reduce([&](Expr x) { return sum(x, k, {.init = 10, .where = k < 100}); }),
      reduce([&](Expr x) { return max(cast(f16, x), k); }),
      reduce([&](Expr x) { return any(x > 0.99, k); }),
      reduce([&](Expr x) { return argmax(x, k); })};
  Schedule s(results);
  for (const Tensor& b : results) {
    const auto [block, row] = s[b].split(s[b].axes()[0], rows);
    s[b].bind(block, BlockX).bind(row, lanes_first ? ThreadY : ThreadX);
    s[b].bind(s[b].split(k, lanes)[1], lanes_first ? ThreadX : ThreadY);
  }
  const Array data = random_array({5, 131});
  const std::span<float> values = data.values<float>();
  values[5] = values[66] = 7;
  values[131 + 50] = values[2 * 131 + 130] = NAN;
  std::fill_n(&values[3 * 131], 131, -INFINITY);
  expect_right(s, {{a, data}}, results);
}

TEST_CASE("a reduction across two thread indices, and one factored twice") {
  const Tensor a = placeholder({129}, f32, "A");
  const Axis k = reduce_axis(129, "k");
  const Tensor b = compute({}, [&] { return sum(a(k), k); }, "B");
  Schedule s(b);
  SECTION("two indices") {
    const auto [rest, z, x] = s[b].split(k, 3, 16);
    s[b].bind(z, ThreadZ).bind(x, ThreadX);
  }
  SECTION("factored twice") {
    const Tensor partial = s.rfactor(b, s[b].split(k, 8)[1]);
    s[b].bind(s[b].reduce_axes()[0], ThreadX);
    const Tensor finer = s.rfactor(partial, s[partial].split(s[partial].reduce_axes()[0], 2)[1]);
    spread(s[partial]);
    spread(s[finer]);
  }
  SECTION("one thread") {}
  expect_right(s, random_inputs({a}), {b});
}

TEST_CASE("every thread gets the result of a reduction that it helped with") {
  const Tensor a = placeholder({3, 150}, f32, "A");
  const Axis k = reduce_axis(150, "k");
  const Tensor total = row_sums(a, k);
  const Tensor c = compute({3, 150}, [&](Var i, Var j) { return a(i, j) - total(i); }, "C");
  Schedule s(c);
  const auto [i, j] = s[c].axes<2>();
  s[c].bind(i, BlockX).bind(s[c].split(j, 96)[1], ThreadX);
  s[total].set_scope(GENERATE(Scope::Local, Scope::Shared)).compute_at(s[c], i);
  s[total].bind(s[total].split(k, 64)[1], ThreadX);
  expect_right(s, random_inputs({a}), {c});
}

TEST_CASE("GPU reductions over ranges that vary or are empty") {
  const Tensor a = placeholder({10}, f32, "A"), length = placeholder({10}, i32, "L");
  const auto over = [&](const std::function<Axis(Var)>& range) {
    return compute(
        {10},
        [&](Var i) {
          const Axis k = range(i);
          return sum(a(k), k);
        },
        "B");
  };
  const std::vector<Tensor> results = {over([](Var i) { return reduce_axis(i, 10, "k"); }),
                                       over([&](Var i) { return reduce_axis(length(i), "k"); }),
                                       over([](Var) { return reduce_axis(0, "k"); })};
  Schedule s(results);
  for (const Tensor& b : results) {
    spread(s[b], 256);
    s[b].split(s[b].reduce_axes()[0], 3);
  }
  const Array lengths = from_doubles({3, 0, 10, 1, 2, 9, 0, 4, 7, 5}, {10}, i32);
  expect_right(s, {{a, random_array({10})}, {length, lengths}}, results);
}

TEST_CASE("several kernels over a symbolic extent, with temporaries between them") {
  const Tensor a = placeholder({320 * size("n")}, f32, "A");
  const Tensor first = plus_one(a, "first"), second = plus_one(first, "second"),
               b = plus_one(second);
  Schedule s(b);
  for (const Tensor& t : {first, second, b}) spread(s[t], 256);
  const Kernel kernel = build(s, {a, b}, cuda_target());
  for (int64_t n = 0; n <= 5; ++n) expect_runs_right(kernel, {{a, random_array({320 * n})}}, {b});
}

TEST_CASE("shared memory runs up to the device's limit, and is refused past it") {
  const auto through_shared = [](const Tensor& a, const Tensor& b) {
    Schedule s(b);
    const Tensor tile = s.cache_read(a, Scope::Shared, {b});
    const auto [block, rest] = s[b].split_parts(s[b].axes()[0], 1);
    s[b].bind(block, BlockX).bind(s[b].split(rest, 128)[1], ThreadX);
    s[tile].compute_at(s[b], block).bind(s[tile].split(s[tile].axes()[0], 128)[1], ThreadX);
    return s;
  };
  for (const int64_t kib : {47, 48, 64, 512}) {
    const Tensor a = placeholder({kib * 256}, f32, "A"), b = plus_one(a);
    if (kib <= 64) {
      expect_right(through_shared(a, b), random_inputs({a}), {b});
    } else {
      expect_refused(through_shared(a, b), {a, b},
                     {"stage B", "A.shared: 524288", "limit", "smaller"});
    }
  }
  const Tensor a = placeholder({size("n")}, f32, "A"), b = plus_one(a);
  const Kernel kernel = build(through_shared(a, b), {a, b}, cuda_target());
  for (const int64_t n : {7, 15'000}) expect_runs_right(kernel, {{a, random_array({n})}}, {b});
  refuses<Error>([&] { run_cuda(kernel, {random_array({1 << 17}), junk({1 << 17})}); },
                 {"stage B", "shared memory"});
}

TEST_CASE("a grid past its limit is refused, at the call if it is symbolic") {
  const Axis k = reduce_axis(3, "k");
  const bool is_symbolic = GENERATE(false, true);
  const Tensor a = placeholder({is_symbolic ? Expr(size("m")) : Expr(65536), 3}, f32, "A");
  const Tensor b = row_sums(a, k);
  Schedule s(b);
  s[b].bind(s[b].axes()[0], BlockY);
  if (!is_symbolic) return expect_refused(s, {a, b}, {"stage B", "65536", "65535", "BlockX"});
  const Kernel kernel = build(s, {a, b}, cuda_target());
  expect_runs_right(kernel, {{a, random_array({65535, 3})}}, {b});
  refuses<Error>([&] { run_cuda(kernel, {random_array({65536, 3}), junk({65536})}); },
                 {"stage B", "65535"});
}

TEST_CASE("schedules that a GPU cannot run are refused with a way out") {
  const Tensor a = placeholder({100, 4096}, f32, "A");
  const Tensor p = plus_one(a, "P"), b = plus_one(p);
  Schedule s(b);
  const auto [i, j] = s[b].axes<2>();
  const auto refused = [&](const std::vector<std::string_view>& words) {
    expect_refused(s, {a, b}, words);
  };
  SECTION("nothing bound") {
    spread(s[b]);
    refused({"stage P", "binds none", "compute_inline"});
  }
  SECTION("a root stage in shared memory") {
    spread(s[b]);
    s[p].set_scope(Scope::Shared);
    refused({"P", "compute_at"});
  }
  SECTION("too much local memory") {
    const auto [block, rows] = s[b].split(i, 4);
    s[p].set_scope(Scope::Local).compute_at(s[b].bind(block, BlockX), block);
    refused({"P takes 65536 bytes", "stage B", "further in"});
  }
  SECTION("loops") {
    s[p].compute_inline();
    SECTION("CPU threads") {
      s[b].parallel(i);
      refused({"B", "bind"});
    }
    SECTION("threads along one index") {
      s[b].bind(i, ThreadZ);
      refused({"stage B", "ThreadZ", "64", "Split"});
    }
    SECTION("threads in all") {
      s[b].bind(i, ThreadY).bind(s[b].split(j, 32)[1], ThreadX);
      refused({"stage B", "3200", "1024"});
    }
  }
}

TEST_CASE("a grid that is too long, or whose length is data, is refused") {
  const Tensor a = placeholder({int64_t{1} << 31}, i8, "A"), b = plus_one(a);
  Schedule each(b);
  each[b].bind(each[b].axes()[0], BlockX);
  expect_refused(each, {a, b}, {"stage B", "2147483648 blocks", "more work"});

  const Tensor count = placeholder({}, i64, "count");
  const Axis j = reduce_axis(count(), "j"), k = reduce_axis(j, "k");
  const Tensor bins = scatter({3}, {j, k}, {k % 3}, cast(f32, k), {.name = "bins"});
  refuses<ScheduleError>(
      [&] {
        Schedule s(bins);
        s[bins].bind(k, BlockX);
        build(s, {count, bins}, cuda_target());
      },
      {"stage bins", "not known before the launch", "sizes alone"});
}

TEST_CASE("a local buffer of symbolic size is refused") {
  const Tensor a = placeholder({4, size("n")}, f32, "A");
  const Tensor p = plus_one(a, "P"), b = plus_one(p);
  Schedule s(b);
  s[p].set_scope(Scope::Local).compute_at(s[b].bind(s[b].axes()[0], BlockX), s[b].axes()[0]);
  expect_refused(s, {a, b}, {"P takes", "constant", "Scope::Shared"});
}

TEST_CASE("a divergent barrier is refused, and the way out works") {
  const Tensor a = placeholder({64}, f32, "A"), length = placeholder({8}, i32, "L");
  const Tensor b = compute(
      {8},
      [&](Var i) {
        const Axis k = reduce_axis(clamp(length(i), 0, 64), "k");
        return sum(a(k), k);
      },
      "B");
  const auto schedule = [&](Gpu rows) {
    Schedule s(b);
    const Tensor tile = s.cache_read(a, Scope::Shared, {b});
    s[b].bind(s[b].axes()[0], rows);
    s[tile]
        .compute_at(s[b], s[b].split(s[b].reduce_axes()[0], 8)[0])
        .bind(s[tile].axes()[0], ThreadX);
    return s;
  };
  expect_refused(schedule(ThreadX), {a, length, b}, {"stage B", "divergent barrier", "blocks"});
  expect_right(schedule(BlockX),
               {{a, random_array({64})}, {length, random_between({8}, i32, 0, 64)}}, {b});
}

TEST_CASE("threads that each own a row cannot also share its reduction") {
  const Tensor a = placeholder({8, 8}, f32, "A");
  const Axis k = reduce_axis(8, "k");
  const Tensor total = row_sums(a, k), c = plus_one(total, "C");
  refuses<ScheduleError>(
      [&] {
        Schedule s(c);
        s[c].bind(s[c].axes()[0], ThreadX);
        s[total].compute_at(s[c], s[c].axes()[0]).bind(k, ThreadX);
        build(s, {a, c}, cuda_target());
      },
      {"B", "another index"});
}

}  // namespace
}  // namespace tenter::testing
