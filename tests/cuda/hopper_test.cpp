// tensorize_warpgroup, pipeline_bulk, persist and 8-bit products: results, machine code, refusals.
#include <set>

#include "codegen/cuda/generate.h"
#include "cuda/gpu_check.h"
#include "cuda/hopper_layer.h"
#include "ir/stmt.h"
#include "lower/passes.h"
#include "runtime/cuda/nvrtc.h"
#include "support/deep_stack.h"
#include "support/process.h"
#include "target/machine.h"

namespace tenter::testing {
namespace {

using enum Gpu;

bool lacks_hopper() {
  const bool lacks = cuda_target().name() != "sm_90";
  if (lacks) skip("this GPU is not sm_90");
  return lacks;
}

int in_source(const Kernel& kernel, std::string_view word) {
  const std::string source = kernel.source(Code::Cuda);
  return occurrences(source.substr(source.find("_kernel")), word);
}

TEST_CASE("hopper: a layer with bias and GELU is right at any size") {
  if (lacks_hopper()) return;
  const GeluLayer layer{size("m"), size("n"), size("depth"), GENERATE(f16, bf16)};
  const Kernel kernel = build(layer.schedule(), layer.arguments(), cuda_target());
  CHECK(in_source(kernel, "tn_wgmma_" + std::string(layer.dtype.name())) > 0);
  // The engine takes both operands, then one of them, then neither.
  for (const auto [m, n, depth] :
       {std::array{67, 40, 104}, {3, 8, 37}, {5, 37, 8}, {1, 1, 1}, {2, 3, 0}, {0, 8, 8}}) {
    CAPTURE(m, n, depth);
    expect_runs_right(kernel,
                      {{layer.a, random_array({m, depth}, layer.dtype)},
                       {layer.b, random_array({depth, n}, layer.dtype)},
                       {layer.bias, random_array({n})}},
                      {layer.out});
  }
}

TEST_CASE("hopper: a product may have one row or one column") {
  if (lacks_hopper()) return;
  const GeluLayer layer = GENERATE(GeluLayer{1, 19, 24}, GeluLayer{67, 1, 1, bf16});
  expect_right(layer.schedule(), random_inputs({layer.a, layer.b, layer.bias}), {layer.out});
}

TEST_CASE("hopper: each swizzle is right, with either operand transposed") {
  if (lacks_hopper()) return;
  const auto [flips_a, flips_b, tiling] =
      GENERATE(table<bool, bool, GroupTiling>({{false, true, {1, 64, 16, 16}},
                                               {true, false, {2, 64, 16, 48, 3}},
                                               {true, true, {1, 128, 16, 32}},
                                               {false, false, {1, 64, 128, 128}}}));
  const GeluLayer layer{72, 72, 136, flips_a ? f16 : bf16, flips_a, flips_b};
  const Kernel kernel = expect_right(layer.schedule(tiling),
                                     random_inputs({layer.a, layer.b, layer.bias}), {layer.out});
  CHECK(in_source(kernel, "tn_tensor_load_2d") >= 2);
}

TEST_CASE("hopper: a warpgroup can fetch for itself, and spare terms never meet an infinity") {
  if (lacks_hopper()) return;
  const GeluLayer layer{5, 40, 72};
  const Schedule s = layer.schedule({}, [](Stage tile) {
    const auto [turn, x, lane] = tile.split(tile.fuse(tile.loops()), 128, 8);
    tile.bind(x, ThreadX).vectorize(lane).pipeline(2);
  });
  const Inputs inputs = random_inputs({layer.a, layer.b, layer.bias});
  inputs[0].second.values<Half>()[8] = Half(INFINITY);  // the last step has this slot again
  CHECK(in_source(expect_right(s, inputs, {layer.out}), "tn_copy_async") > 0);
}

TEST_CASE("hopper: the engine's bounds pad a convolution") {
  if (lacks_hopper()) return;
  const Tensor x = placeholder({2, 19, 24}, f16, "x"), w = placeholder({2, 3, 24, 16}, f16, "w");
  const Tensor padded = compute(
      {3, 21, 24},
      [&](Var h, Var v, Var c) {
        return select(h >= 1 && v >= 1 && v < 20, x(h - 1, v - 1, c), 0);
      },
      "padded");
  const Axis r = reduce_axis(2, "r"), q = reduce_axis(3, "q"), c = reduce_axis(24, "c");
  const Tensor y = compute(
      {2, 19, 16},
      [&](Var h, Var v, Var o) {
        return sum(cast(f32, padded(h + r, v + q, c)) * cast(f32, w(r, q, c, o)), {r, q, c});
      },
      "y");
  Schedule s(y);
  s[padded].compute_inline();
  const auto [h, v, o] = s[y].axes<3>();
  const auto [block, row] = s[y].split(v, 64);
  const auto [step, term] = s[y].split(c, 32);
  s[y].reorder({r, q, step, row, o, term}).bind(h, BlockY).bind(block, BlockX);
  s[y].tensorize_warpgroup(row, o, term);
  for (const Tensor& operand : {padded, w})
    s[s.cache_read(operand, Scope::Shared, {y})].compute_at(s[y], step).pipeline_bulk(3);
  const Kernel kernel = expect_right(s, random_inputs({x, w}), {y});
  CHECK(in_source(kernel, "tn_tensor_load_3d") > 0);
  CHECK(in_source(kernel, "tn_tensor_load_4d") > 0);
}

// Each of 32 threads adds up a row of `squares` less `a`.
struct RowSums {
  Tensor a = placeholder({37, 44}, f32, "A");
  Tensor squares = compute(a.shape(), [&](Var i, Var j) { return a(i, j) * a(i, j); }, "squares");
  Axis k = reduce_axis(44, "k");
  Tensor sums = compute({37}, [&](Var i) { return sum(squares(i, k) - a(i, k), k); }, "sums");
  Schedule s{sums};
  Tensor copy = s.cache_read(a, Scope::Shared, {sums});
  Axis step = s[sums].split(k, 8)[0];

  explicit RowSums(int64_t threads = 32) {
    const auto [block, thread] = s[sums].split(s[sums].axes()[0], threads);
    s[sums].bind(block, BlockX).bind(thread, ThreadX);
    for (const Tensor& t : {squares, copy}) s[t].set_scope(Scope::Shared).compute_at(s[sums], step);
  }

  void refused(const std::vector<std::string_view>& words, const char* chip = "sm_90") const {
    refuses<ScheduleError>([&] { build(s, {a, sums}, Target::cuda_emulator(chip)); }, words);
  }
};

TEST_CASE("hopper: a loader serves any kernel, and computes what is no box") {
  if (lacks_hopper()) return;
  RowSums rows;
  for (const Tensor& t : {rows.squares, rows.copy}) rows.s[t].pipeline_bulk(2);
  rows.s[rows.sums].persist(1, 1);
  const Kernel kernel = expect_right(rows.s, random_inputs({rows.a}), {rows.sums});
  CHECK(in_source(kernel, "tn_tensor_load_2d") > 0);
}

TEST_CASE("hopper: persistent blocks take each point of the grid once, in bands") {
  std::vector<std::array<int64_t, 3>> points;
  for (int64_t number = 0; number < 30; ++number) {
    const Tuple point = ir::point_in_bands(ir::constant(i64, number), {3, 5, 2}, 2);
    points.push_back({*point[0].as_int(), *point[1].as_int(), *point[2].as_int()});
  }
  CHECK(std::set(points.begin(), points.end()).size() == 30);
  CHECK(points[3] == std::array<int64_t, 3>{1, 1, 0});
  CHECK(points[13] == std::array<int64_t, 3>{1, 4, 0});  // the last band is short
  CHECK(points[29] == std::array<int64_t, 3>{2, 4, 1});

  // Each point fills the same shared memory.
  const Tensor a = placeholder({size("n"), 8}, i32, "A");
  const Tensor b = compute(a.shape(), [&](Var i, Var j) { return a(i, 7 - j); }, "B");
  Schedule s(b);
  const auto [i, j] = s[b].axes<2>();
  s[b].bind(i, BlockY).bind(j, ThreadX).persist(4, 3);
  Stage row = s[s.cache_read(a, Scope::Shared, {b})].compute_at(s[b], i);
  row.bind(row.axes()[1], ThreadX);
  const Kernel kernel = build(s, {a, b}, cuda_target());
  for (const int64_t n : {0, 1, 13})
    expect_runs_right(kernel, {{a, random_array({n, 8}, i32)}}, {b});
}

// A product of bytes, on one warp for each 16 x 16 results.
struct ByteProduct {
  DType dtype;
  bool flips_b = false;
  Tensor a = placeholder({19, 75}, dtype, "A");
  Tensor b = placeholder(flips_b ? Shape{21, 75} : Shape{75, 21}, dtype, "B");
  Axis k = reduce_axis(75, "k");
  Tensor c = compute(
      {19, 21},
      [&](Var i, Var j) {
        return sum(cast(i32, a(i, k)) * cast(i32, flips_b ? b(j, k) : b(k, j)), k);
      },
      "C");

  Schedule schedule() const {
    Schedule s(c);
    const auto [bi, bj, i, j] = s[c].tile(s[c].axes()[0], s[c].axes()[1], 16, 16);
    const auto [step, term] = s[c].split(k, 32);
    s[c].reorder({step, i, j, term}).bind(bi, BlockY).bind(bj, BlockX).tensorize(i, j, term);
    for (const Tensor& operand : {a, b}) {
      Stage tile = s[s.cache_read(operand, Scope::Shared, {c})].compute_at(s[c], step);
      tile.bind(tile.split(tile.fuse(tile.loops()), 32)[1], ThreadX);
    }
    return s;
  }
};

TEST_CASE("hopper: a warp's matrix unit multiplies bytes") {
  const ByteProduct p = GENERATE(ByteProduct{i8}, ByteProduct{u8, true});
  const Kernel kernel = expect_right(p.schedule(), random_inputs({p.a, p.b}), {p.c});
  CHECK(in_source(kernel, p.dtype == i8 ? "tn_mma_s8_s8" : "tn_mma_u8_u8") > 0);
}

// What NVRTC makes of a schedule for sm_90.
runtime::cuda::Binary machine_code_of(const Schedule& s, const std::vector<Tensor>& arguments) {
  const runtime::CudaProgram program = support::on_deep_stack([&] {
    const Target target = Target::cuda("sm_90");
    return codegen::generate_cuda(
        lowering::finish(lower(s, arguments), target::machine_of(target)));
  });
  return runtime::cuda::compile_with_nvrtc(program.source, program.code_for("sm_90"));
}

TEST_CASE("hopper: a large layer keeps its sums in registers, and its wgmmas in flight",
          "[needs_nvrtc]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  const bool is_symbolic = GENERATE(false, true);
  const GeluLayer layer{is_symbolic ? Expr(size("m")) : Expr(4096),
                        is_symbolic ? Expr(size("n")) : Expr(4096), 4096, bf16};
  const auto code = machine_code_of(layer.schedule({2, 64, 256, 64, 4, 0}), layer.arguments());
  for (const char* wanted :
       {".target sm_90a", "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16",
        "wgmma.wait_group.sync.aligned 1", "cp.async.bulk.tensor.2d"}) {
    INFO(wanted);
    CHECK(occurrences(code.ptx, wanted) > 0);
  }
  if (!is_symbolic) CHECK(occurrences(code.ptx, "st.global.v2.f32") > 0);
  INFO(code.log);
  CHECK(occurrences(code.log, " 0 bytes stack frame, 0 bytes spill stores") == 1);
  CHECK(occurrences(code.log, "wgmma") == 0);  // it names them where it has to add waits

  const ByteProduct bytes{i8};
  CHECK(occurrences(machine_code_of(bytes.schedule(), {bytes.a, bytes.b, bytes.c}).ptx,
                    "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32") > 0);
}

TEST_CASE("hopper: the machine code has HGMMA and the copy engine, and no local memory",
          "[needs_nvdisasm]") {
  const support::PrivateFolder folder;
  const auto disassemble = [&](const std::string& argument) {
    support::run_compiler({"sh", "-c", "nvdisasm \"$0\" >&2", argument}, folder, "");
    return folder.read("log");
  };
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  try {
    disassemble("--version");
  } catch (const DeviceError&) {
    return skip("nvdisasm is not on the PATH");
  }
  const GeluLayer layer{4096, 4096, size("depth"), f16};
  const auto code = machine_code_of(layer.schedule({2, 64, 64, 64, 4, 0}), layer.arguments());
  const std::string text = disassemble(folder.write("kernel.cubin", code.cubin));
  CHECK(occurrences(text, "HGMMA.64x64x16.F32") >= 4);
  CHECK(occurrences(text, "UTMALDG.2D") >= 2);
  for (const char* unwanted : {" HMMA", " LDL", " STL"}) {
    INFO(unwanted);
    CHECK(occurrences(text, unwanted) == 0);
  }
}

TEST_CASE("hopper: auto_schedule leaves these steps for the user to ask for") {
  const GeluLayer layer{4096, 4096, 4096, bf16};
  const std::string steps = auto_schedule({layer.out}, Target::cuda_emulator("sm_90")).to_cpp();
  CHECK(occurrences(steps, "tensorize(") == 1);
  CHECK(occurrences(steps, "tensorize_warpgroup") + occurrences(steps, "pipeline_bulk") == 0);
}

TEST_CASE("hopper: tensorize_warpgroup says why a tile does not suit it") {
  const auto refused = [](const GroupTiling& t, const std::vector<std::string_view>& words,
                          const char* chip = "sm_90") {
    const GeluLayer layer{1024, 1024, 96};
    refuses<ScheduleError>(
        [&] { build(layer.schedule(t), layer.arguments(), Target::cuda_emulator(chip)); }, words);
  };
  refused({}, {"sm_80 lacks", "use tensorize"}, "sm_80");
  refused({}, {"sm_100 lacks", "use tensorize"}, "sm_100");
  refused({.terms = 24}, {"24 terms", "16 at a time"});
  refused({.columns = 272}, {"at most 256 columns"});
  refused({.rows = 128, .columns = 256}, {"a warpgroup's, 24576"});
  refused({.groups = 3, .columns = 256}, {"128 sums in each thread", "fewer warpgroups"});

  const GeluLayer layer{64, 64, 64};
  const auto refused_with = [&](const std::function<void(Stage)>& fetch, std::string_view why) {
    refuses<ScheduleError>(
        [&] { build(layer.schedule({}, fetch), layer.arguments(), Target::cuda_emulator()); },
        {why});
  };
  refused_with([](Stage tile) { tile.set_scope(Scope::Local); }, "must lie in shared memory");
  refused_with([](Stage tile) { tile.bind(tile.split(tile.fuse(tile.loops()), 256)[1], ThreadX); },
               "one warpgroup");

  const ByteProduct bytes{i8};
  Schedule s(bytes.c);
  const std::vector<Axis> axes = s[bytes.c].axes();
  refuses<ScheduleError>([&] { s[bytes.c].tensorize_warpgroup(axes[0], axes[1], bytes.k); },
                         {"f16 or bf16", "use tensorize"});
}

TEST_CASE("hopper: tensorize_warpgroup says why it cannot read an operand") {
  const auto refused = [](int64_t terms, int64_t stride, std::string_view why) {
    const Tensor a = placeholder({256, 32}, f16, "A"), b = placeholder({32, 16}, f16, "B");
    const Axis k = reduce_axis(terms, "k");
    const Tensor c = compute(
        {128, 16},
        [&](Var i, Var j) { return sum(cast(f32, a(stride * i, k)) * cast(f32, b(k, j)), k); },
        "C");
    Schedule s(c);
    const auto [block, row] = s[c].split(s[c].axes()[0], 64);
    const auto [step, term] = s[c].split(k, 16);
    const Axis column = s[c].axes()[1];
    s[c].reorder({step, row, column, term}).bind(block, BlockX);
    s[c].tensorize_warpgroup(row, column, term);
    for (const Tensor& operand : {a, b})
      s[s.cache_read(operand, Scope::Shared, {c})].compute_at(s[c], step).pipeline_bulk(2);
    refuses<ScheduleError>([&] { build(s, {a, b, c}, Target::cuda_emulator()); }, {why});
  };
  refused(20, 1, "not known to be 0 in the spare terms");
  refused(32, 2, "neighbouring rows");
}

TEST_CASE("hopper: pipeline_bulk and persist say why a stage cannot have them") {
  RowSums rows;
  Schedule& s = rows.s;
  Stage copy = s[rows.copy];
  SECTION("an old chip") {
    copy.pipeline_bulk(2);
    rows.refused({"sm_80 has no tensor copy engine", "use pipeline"}, "sm_80");
  }
  SECTION("loops that have steps") {
    copy.pipeline_bulk(2).unroll(copy.axes()[1]);
    rows.refused({"A.shared", "loops of its own"});
    refuses<ScheduleError>([&] { copy.pipeline_bulk(2); }, {"loops of its own"});
  }
  SECTION("another scope") {
    copy.set_scope(Scope::Local).pipeline_bulk(2);
    rows.refused({"Shared tile of constant shape"});
  }
  SECTION("an input that the block computes") {
    s[s.cache_read(rows.a, Scope::Shared, {rows.copy})].compute_at(s[rows.sums], rows.step);
    copy.pipeline_bulk(2);
    rows.refused({"runs ahead", "A.shared"});
  }
  SECTION("a part of a warp") {
    RowSums few(24);
    few.s[few.copy].pipeline_bulk(2);
    few.refused({"24 threads", "whole warps"});
  }
  SECTION("a reduction") {
    const GeluLayer layer{64, 64, 64};
    Schedule plain(layer.out);
    refuses<ScheduleError>([&] { plain[layer.product].pipeline_bulk(2); }, {"no reduction"});
  }
  SECTION("persist") {
    refuses<ScheduleError>([&] { copy.persist(); }, {"bound to blocks"});
    refuses<ScheduleError>([&] { s[rows.sums].persist(0); }, {"the band"});
    refuses<ScheduleError>([&] { s[rows.sums].persist(8, -1); }, {"the number of blocks"});
  }
}

}  // namespace
}  // namespace tenter::testing
