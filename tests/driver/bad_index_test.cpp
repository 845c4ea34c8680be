// An index from data that is out of range is reported with its value, its place and the range.
#include <numeric>

#include "deploy/exported.h"
#include "testing/cuda.h"

namespace tenter::testing {
namespace {

// One output, and arrays for its inputs that hold a bad index.
struct BadCall {
  Tensor output;
  std::vector<std::pair<Tensor, Array>> inputs;
  std::vector<int64_t> shape;

  Function lowered(const Schedule& schedule) const {
    std::vector<Tensor> arguments;
    for (const auto& [tensor, array] : inputs) arguments.push_back(tensor);
    arguments.push_back(output);
    return lower(schedule, arguments, "test");
  }
  std::vector<Array> arrays() const {
    std::vector<Array> all;
    for (const auto& [tensor, array] : inputs) all.push_back(fenced(array));
    all.push_back(fenced(junk(shape, output.dtype())));
    return all;
  }

  void cpu_says(const Schedule& schedule, std::string_view words) const {
    refuses<ArgumentError>([&] { compile(lowered(schedule)).call(arrays()); }, {words});
  }
  void host_says(std::string_view words) const {
    refuses<ArgumentError>([&] { evaluate({output}, inputs); }, {words});
    cpu_says(Schedule(output), words);
    cpu_says(auto_schedule({output}), words);
  }
  void everything_says(std::string_view words) const {
    host_says(words);
    const Kernel gpu = compile(lowered(auto_schedule({output}, cuda_target())), cuda_target());
    refuses<ArgumentError>([&] { run_cuda(gpu, arrays()); }, {words});
    const std::string outcome =
        Exported(lowered(auto_schedule({output})))(arrays(), {.threads = 3});
    CHECK_THAT(outcome, Catch::Matchers::StartsWith("1 ") && containing(std::string(words)));
  }
};

// `count` indices below 7, but for `value` at `place`.
Array spoiled(int64_t count, int64_t place, int32_t value) {
  const Array indices = random_between({count}, i32, 0, 7);
  indices.values<int32_t>()[place] = value;
  return indices;
}

TEST_CASE("bad index: a gather names it on every target, whatever its tensors are called") {
  const Tensor table = placeholder({size("m"), 5}, f32, "100%s {}");
  const Tensor ids = placeholder({size("n")}, i32, "ids%n");
  const Tensor y =
      compute({ids.shape()[0], 5}, [&](Var i, Var j) { return table(ids(i), j); }, "y");
  const BadCall call{y, {{table, random_array({7, 5})}, {ids, spoiled(101, 83, -4)}}, {101, 5}};
  call.everything_says("is -4 (from ids%n[83]), and must be at least 0 and below 7");
  call.cpu_says(Schedule(y),
                "tensor y: an index into 100%s {}, which is f32[m, 5], is out of range");
}

TEST_CASE("bad index: a scatter names it on every target") {
  const Tensor bins = placeholder({53}, i32, "bins");
  const Axis r = reduce_axis(53, "r");
  const BadCall call{scatter({7}, r, {bins(r)}, 1.0F), {{bins, spoiled(53, 41, 7)}}, {7}};
  call.everything_says("is 7 (from bins[41]), and must be at least 0 and below 7");
}

TEST_CASE("bad index: its place is right in lanes, tails, threads and cached copies") {
  const Tensor table = placeholder({7}, f32, "table"), ids = placeholder({1003}, i32, "ids");
  const Tensor y = compute({1003}, [&](Var i) { return table(ids(i)); });
  Schedule s(y);
  const auto [outer, middle, lane] = s[y].split(s[y].axes()[0], 4, 8);
  s[y].parallel(outer).unroll(middle).vectorize(lane);
  s[s.cache_read(ids, Scope::Local, {y})].compute_at(s[y], outer);
  const Kernel kernel = build(s, {table, ids, y});
  for (const int64_t place : {0, 7, 8, 509, 991, 1002}) {
    refuses<ArgumentError>(
        [&] { kernel(random_array({7}), spoiled(1003, place, 99), junk({1003})); },
        {fmt::format("is 99 (from ids[{}])", place)});
  }
  // Where every index is bad, the value and the place still belong together.
  const Array all({1003}, i32);
  std::iota(all.values<int32_t>().begin(), all.values<int32_t>().end(), 1000000);
  try {
    kernel(random_array({7}), all, junk({1003}));
    FAIL("it was accepted");
  } catch (const ArgumentError& error) {
    int value = 0, place = 0;
    const char* detail = std::strstr(error.what(), "index 0 is");
    REQUIRE(std::sscanf(detail, "index 0 is %d (from ids[%d])", &value, &place) == 2);
    CHECK(value == 1000000 + place);
  }
}

TEST_CASE("bad index: the guilty read is found among others") {
  const Tensor table = placeholder({7}, f32, "table"), ids = placeholder({20}, i32, "ids");
  const Tensor next = placeholder({7}, i32, "next"), grid = placeholder({7, 9}, f32, "grid");
  const Array values = random_array({7}), bad = spoiled(20, 19, 12);
  SECTION("two reads of one table, one of them under a select") {
    const Tensor y = compute(
        {19}, [&](Var i) { return select(i > 0, table(ids(i - 1)), 0) + table(ids(i + 1)); });
    BadCall{y, {{table, values}, {ids, bad}}, {19}}.host_says("is 12 (from ids[19])");
  }
  SECTION("a gather of a gather") {
    const Tensor y = compute({20}, [&](Var i) { return table(next(ids(i)) - 1); });
    const BadCall call{
        y, {{table, values}, {ids, bad}, {next, random_between({7}, i32, 1, 8)}}, {20}};
    call.host_says("is 12 (from ids[19])");
  }
  SECTION("two indices from data, inside a sum") {
    const Axis k = reduce_axis(20, "k");
    const Tensor y = compute({7}, [&](Var i) { return sum(grid(next(i), ids(k)), k); });
    const BadCall call{
        y, {{grid, random_array({7, 9})}, {ids, bad}, {next, random_between({7}, i32, 0, 7)}}, {7}};
    call.host_says("is 12 (from ids[19]), and must be at least 0 and below 9");
  }
  SECTION("an unsigned index of two dimensions, past every i64") {
    const Tensor wide = placeholder({2, 3}, u64, "wide");
    const Tensor y = compute({2, 3}, [&](Var i, Var j) { return table(wide(i, j)); });
    const Array given = Array::from(std::vector<uint64_t>{0, 1, 2, 3, 4, UINT64_MAX}, {2, 3});
    const BadCall call{y, {{table, values}, {wide, given}}, {2, 3}};
    call.host_says("is 18446744073709551615 (from wide[1, 2])");
  }
}

}  // namespace
}  // namespace tenter::testing
