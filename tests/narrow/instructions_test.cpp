// Narrow products on each CPU's matrix instructions: natively where this machine has them, and else
// with plain stand-ins.
#include <regex>

#include "deploy/exported.h"
#include "fuzz/stand_ins.h"
#include "narrow/layers.h"
#include "target/matrix_unit.h"

namespace tenter::testing {
namespace {

Target x86(const std::string& name) { return Target::cpu(name, "x86_64-linux-gnu"); }
Target arm(const std::string& name) { return Target::cpu(name, "aarch64-linux-gnu"); }

Runner here(const Target& target) {
  return [=](const Function& function, const std::vector<Array>& arrays, const auto&) {
    fuzz::compile_to_run_here(function, target).call(arrays);
  };
}

std::string assembly_of(const Function& function, const Target& target) {
  return compile(function, target).source(Code::Assembly);
}

ptrdiff_t count_of(const std::string& text, const std::string& pattern) {
  const std::regex wanted(pattern);
  return std::distance(std::sregex_iterator(text.begin(), text.end(), wanted), {});
}

TEST_CASE("auto_schedule takes each CPU's best instruction, and every mix of signs is exact") {
  const auto [target, left, right, instruction] =
      GENERATE(table<Target, DType, DType, std::string>({
          {x86("x86-64-v2"), u8, i8, "pmaddwd"},
          {x86("x86-64-v3"), i8, i8, "vpmaddwd.*ymm"},
          {x86("x86-64-v3"), bf16, bf16, "vfmadd"},
          {x86("alderlake"), u8, i8, "vpdpbusd.*ymm"},
          {x86("znver4"), i8, u8, "vpdpbusd.*zmm"},
          {x86("znver4"), i8, i8, "vpdpbusd.*zmm"},
          {x86("znver4"), u8, u8, "vpdpbusd.*zmm"},
          {x86("znver4"), bf16, bf16, "vdpbf16ps"},
          {x86("cooperlake"), bf16, bf16, "vfmadd"},  // whose vdpbf16ps is slower
          {x86("sapphirerapids"), i8, i8, "tdpbssd"},
          {x86("sapphirerapids"), u8, i8, "tdpb(us|su)d"},
          {x86("sapphirerapids"), u8, u8, "tdpbuud"},
          {x86("sapphirerapids"), bf16, bf16, "tdpbf16ps"},
          {arm("neoverse-n1"), i8, i8, "sdot"},
          {arm("neoverse-v1"), u8, i8, "mmla"},
      }));
  INFO(target.name() << ' ' << left.name() << ' ' << right.name());
  const Function layer = expect_exact_layer(left, right, target, here(target));
  CHECK(count_of(assembly_of(layer, target), instruction) > 0);
}

TEST_CASE("a layer is exact on this machine's own instructions") {
  for (const DType dtype : {u8, i8, bf16})
    expect_exact_layer(dtype, dtype == bf16 ? bf16 : i8, Target::host(), here(Target::host()));
}

TEST_CASE("AMX keeps four tiles of sums in registers, and loads each fragment once") {
  const Tensor a = placeholder({256, 1024}, u8, "a");
  const Tensor c = ops::matmul(a, constant(random_array({1024, 256}, i8), "b"), {.dtype = i32});
  const Target xeon = x86("sapphirerapids");
  const std::string text = assembly_of(lower(auto_schedule({c}, xeon), {a, c}), xeon);
  INFO(text);
  for (const char* instruction : {"tilezero", "tileloadd", "tdpb", "tilestored"})
    CHECK(count_of(text, instruction) == 4);
  CHECK(text.find("ldtilecfg") < text.find("tilezero"));
  CHECK(count_of(text, "%tmm7") > 0);
}

TEST_CASE("convolutions take the instructions in either layout") {
  const auto [layout, stride, groups, cpu, instruction] =
      GENERATE(table<std::string, int64_t, int64_t, std::string, std::string>(
          {{"NHWC", 1, 1, "sapphirerapids", "tdpb"},
           {"NCHW", 2, 1, "sapphirerapids", "tdpb"},
           {"NHWC", 2, 2, "znver4", "vpdpbusd"},
           {"NCHW", 1, 1, "x86-64-v3", "vpmaddwd"}}));
  using Dims = std::vector<int64_t>;
  const Dims dims = layout == "NHWC" ? Dims{1, 2, 27, 48} : Dims{1, 48, 2, 27};
  const Tensor x = placeholder(Shape(dims.begin(), dims.end()), u8, "x");
  const Tensor y = ops::conv2d(
      x, constant(extreme_values({48, 48 / groups, 1, 3}, i8), "w"),
      {.layout = layout, .stride = stride, .padding = {0, 1}, .groups = groups, .dtype = i32});
  const Target target = x86(cpu);
  const Function function = lower(auto_schedule({y}, target), {x, y});
  const Array image = extreme_values(dims, u8), want = evaluate({y}, {{x, image}})[0];
  const Array got = fenced(junk(want.shape(), i32));
  here(target)(function, {fenced(image), got}, {});
  expect_close(got, want);
  CHECK(count_of(assembly_of(function, target), instruction) > 0);
}

TEST_CASE("both products of causal attention take the instructions") {
  const Target target = x86(GENERATE("sapphirerapids", "znver4"));
  const Tensor q = placeholder({1, 130, 32}, bf16, "q"), k = placeholder({1, 130, 32}, bf16, "k");
  const Tensor out = ops::attention(q, k, k, {.causal = true});
  const Schedule schedule = auto_schedule({out}, target);
  CHECK(count_of(schedule.to_cpp(), "tensorize") == 2);
  const Array queries = random_array({1, 130, 32}, bf16), keys = random_array({1, 130, 32}, bf16);
  const Array got = junk({1, 130, 32}, bf16);
  here(target)(lower(schedule, {q, k, out}), {queries, keys, got}, {});
  expect_close(got, evaluate({out}, {{q, queries}, {k, keys}})[0], 1e-2);
}

TEST_CASE("the manual's tile, also for a CPU that lacks the instruction") {
  const Tensor a = placeholder({13, 70}, u8, "a"), b = placeholder({50, 70}, i8, "b");
  const Axis k = reduce_axis(70, "k");
  const Tensor c = compute(
      {13, 50}, [&](Var i, Var j) { return sum(cast(i32, a(i, k)) * cast(i32, b(j, k)), k); }, "c");

  Schedule s(c);
  const auto [i, j] = s[c].axes<2>();
  const auto [down, across, row, column] = s[c].tile(i, j, 6, 32);
  const auto [step, term] = s[c].split(k, 4);
  s[c].reorder({across, down, step, row, column, term}).tensorize(row, column, term);

  Stage packed = s[s.cache_read(b, Scope::Global, {c})];
  const auto [panel, lane] = packed.split(packed.axes()[0], 32);
  const auto [line, group] = packed.split(packed.axes()[1], 4);
  packed.store_as({panel, line, lane, group});

  const Array left = extreme_values({13, 70}, u8), right = extreme_values({50, 70}, i8);
  for (const Target& target : {Target::host(), arm("cortex-a53")}) {
    const Array got = fenced(junk({13, 50}, i32));
    here(target)(lower(s, {a, b, c}), {fenced(left), fenced(right), got}, {});
    expect_close(got, product_by_loops(left, right), 0);
  }
}

TEST_CASE("a row that leaves out a term does not meet its infinity") {
  const Tensor a = placeholder({18, 32}, bf16, "a"), b = placeholder({16, 32}, bf16, "b");
  const Axis k = reduce_axis(32, "k");
  const Tensor c = compute({18, 16}, [&](Var i, Var j) {
    return sum(cast(f32, a(i, k)) * cast(f32, b(j, k)), k, {.where = k < i / 16 * 16 + 16});
  });
  Schedule s(c);
  const auto [down, row] = s[c].split(s[c].axes()[0], 6);
  const auto [step, term] = s[c].split(k, 2);
  s[c].reorder({down, step, row, s[c].axes()[1], term}).tensorize(row, s[c].axes()[1], term);
  const Array left = random_between({18, 32}, bf16, 1, 2), right = random_array({16, 32}, bf16);
  right.values<BFloat16>()[20] = BFloat16(INFINITY);
  const Array got = junk({18, 16});
  here(x86("znver4"))(lower(s, {a, b, c}), {left, right, got}, {});
  expect_close(got, evaluate({c}, {{a, left}, {b, right}})[0]);
}

TEST_CASE("a kernel that does not get AMX is refused, exported or not", "[needs_no_amx]") {
  const Target xeon = x86("sapphirerapids");
  if (fuzz::runs_natively(xeon) || !target::is_x86(target::machine_of(Target::host())))
    return skip("this needs an x86 CPU without AMX");
  const auto refused = [&](const Function& function, const std::vector<Array>& arrays,
                           const auto&) {
    CHECK_THAT(Exported(function, xeon)(arrays), Catch::Matchers::Matches("[1-9].* lacks .*"));
    compile(function, xeon).call(arrays);
  };
  refuses<DeviceError>([&] { expect_exact_layer(u8, i8, xeon, refused); }, {"lacks", "amx-int8"});
}

TEST_CASE("the host has AMX only with Linux's permission") {
  target::Machine host = target::machine_of(x86("sapphirerapids"));
  host.is_host = true;
  const target::MatrixUnit* unit = target::find_cpu_unit(host, {u8, i8}, i32, {32, 32, 64});
  CHECK(unit->name == (target::may_use_tiles() ? "tdpbusd" : "vpdpbusd"));
}

}  // namespace
}  // namespace tenter::testing
