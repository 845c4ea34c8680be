// The seeded minute of fuzzing that every change must pass.
#include "fuzz/fuzzer.h"
#include "schedule/state.h"
#include "tenter/evaluate.h"
#include "tenter/reduce.h"
#include "testing/data.h"

using namespace tenter;
using namespace tenter::fuzz;

namespace {

void fuzz_seeds(Mode mode, int64_t count) {
  Tally tally;
  for (int64_t seed = 0; seed < count; ++seed) {
    for (const Case& one : cases_of(seed, mode)) {
      const Verdict verdict = one.run();
      tally.add(verdict);
      if (verdict.kind != Verdict::Kind::Wrong) continue;
      FAIL("seed " << seed << ", " << verdict.reason << "\n" << one.shrunk(10).to_cpp());
    }
  }
  fmt::print("{}\n", tally.summary());
  CHECK(tally.right >= tally.refused);  // refusing everything would otherwise pass
}

}  // namespace

TEST_CASE("fuzz: CPU schedules keep the answer") { fuzz_seeds({}, 800); }

TEST_CASE("fuzz: GPU schedules keep the answer") { fuzz_seeds({.gpu = true}, 60); }

TEST_CASE("fuzz: schedules for Hopper keep the answer") {
  fuzz_seeds({.gpu = true, .hopper = true, .quick = true}, 8);
}

TEST_CASE("fuzz: automatic schedules are never refused, and keep the answer") {
  fuzz_seeds({.automatic = true}, 120);
  fuzz_seeds({.gpu = true, .automatic = true}, 25);
}

TEST_CASE("fuzz: schedules of scans keep the answer") {
  fuzz_seeds({.scans = true}, 60);
  fuzz_seeds({.automatic = true, .scans = true}, 12);
  fuzz_seeds({.gpu = true, .scans = true}, 4);
  fuzz_seeds({.gpu = true, .automatic = true, .scans = true}, 2);
}

TEST_CASE("fuzz: prefixes, triangles and bands keep the answer") {
  fuzz_seeds({.prefixes = true}, 60);
  fuzz_seeds({.automatic = true, .prefixes = true}, 20);
  fuzz_seeds({.gpu = true, .automatic = true, .prefixes = true}, 5);
}

TEST_CASE("fuzz: updates, outputs in place and strided inputs keep the answer") {
  fuzz_seeds({.state = true}, 80);
  fuzz_seeds({.automatic = true, .state = true}, 25);
  fuzz_seeds({.scans = true, .with_kernel = false, .state = true}, 10);
  fuzz_seeds({.gpu = true, .quick = true, .state = true}, 4);
  fuzz_seeds({.gpu = true, .automatic = true, .with_kernel = false, .state = true}, 15);
}

TEST_CASE("fuzz: narrow products keep the answer on every matrix instruction") {
  fuzz_seeds({.narrow = true}, 27);
  fuzz_seeds({.automatic = true, .quick = true, .narrow = true}, 9);
}

TEST_CASE("fuzz: a tile of thousands of instructions compiles") {
  const Tensor A = placeholder({33, 64}, i16, "A"), B = placeholder({64, 19}, i16, "B");
  const Axis k = reduce_axis(64, "k");
  const Tensor C = compute(
      {33, 19}, [&](Var i, Var j) { return sum(cast(i32, A(i, k)) * cast(i32, B(k, j)), k); }, "C");
  Schedule s(C);
  const auto [down, across, row, column] = s[C].tile(s[C].axes()[0], s[C].axes()[1], 32, 24);
  s[C].tensorize(row, column, k);
  const Program program{
      {C}, {{A, testing::random_array({33, 64}, i16)}, {B, testing::random_array({64, 19}, i16)}}};
  CHECK(check(program, s, Target::host()).reason == "");
}

TEST_CASE("fuzz: a schedule of another definition is found wrong") {
  const Tensor X = placeholder({5}, i32, "X");
  const Tensor Y = compute({5}, [&](Var i) { return X(i) + 1; }, "Y");
  const Program program{{Y}, {{X, testing::random_array({5}, i32)}}};
  Schedule schedule(Y);
  CHECK(check(program, schedule, Target::host()).kind == Verdict::Kind::Right);
  std::get<ir::Map>(schedule->stages[0].definition.kind).values[0] += 1;
  const Verdict verdict = check(program, schedule, Target::host());
  CHECK(verdict.kind == Verdict::Kind::Wrong);
  CHECK(verdict.reason.starts_with("lower: element 0 of Y"));
}

TEST_CASE("fuzz: padding does not decide a check that lies under a combiner's select") {
  const Tensor X = placeholder({3}, i32, "X"), at = placeholder({3}, i32, "at");
  const Tensor copy = compute({3}, [&](Var i) { return X(i); }, "copy");
  const Reducer best({cast(i32, INT32_MIN), cast(i32, 0)}, [](const Tuple& a, const Tuple& b) {
    return Tuple{maximum(a[0], b[0]), select(a[0] < b[0], b[1], a[1])};
  });
  const Axis k = reduce_axis(3, "k");
  const Tensor Y = compute({3}, [&](Var i) { return best({copy(i) + X(k), X(at(k))}, k)[1]; }, "Y");
  const Program program{
      {Y}, {{X, testing::random_array({3}, i32)}, {at, Array::from<int32_t>({2, 0, 1}, {3})}}};
  Schedule s(Y);
  s[copy].store_as(s[copy].split(s[copy].axes()[0], std::vector<int64_t>{2}));
  const auto [outer, lanes] = s[Y].split(s[Y].axes()[0], 4);
  s[Y].reorder({outer, s[Y].reduce_axes()[0], lanes}).vectorize(lanes);
  const Verdict verdict = check(program, s, Target::host());
  INFO(verdict.reason);
  CHECK(verdict.kind == Verdict::Kind::Right);
}

TEST_CASE("fuzz: smooth programs have finite f64 values") {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    const Program program = random_program(seed, {.smooth = true});
    for (const Array& output : evaluate(program.outputs, program.inputs)) {
      REQUIRE(output.dtype() == f64);
      CHECK(
          std::ranges::all_of(output.values<double>(), [](double x) { return std::isfinite(x); }));
    }
  }
}
