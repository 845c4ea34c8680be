#include "probes.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "codegen/cuda/prelude.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/tensor_map.h"
#include "runtime/emulator/emulator.h"
#include "runtime/emulator/tensor_map.h"
#include "target/matrix_unit.h"
#include "tenter/tenter.h"

namespace benchmark {

namespace te = tenter;
namespace gpu = tenter::runtime::cuda;

class Runner {
 public:
  Runner(const Probe& probe, bool on_gpu) : device_(on_gpu ? te::Device::Cuda : te::Device::Cpu) {
    if (!on_gpu) {
      emulated_.emplace(probe.source, std::vector<std::string>{"probe"});
      return;
    }
    const gpu::Gpu& chip = gpu::gpu(te::cuda::device());
    const std::string architecture = probe.architecture.ends_with('a')
                                         ? probe.architecture
                                         : fmt::format("sm_{}", chip.compute_capability);
    const gpu::Binary binary = gpu::compile_with_nvrtc(probe.source, architecture);
    entered_.emplace(chip);
    gpu::Handle module = nullptr;
    gpu::driver().load_module(&module, binary.cubin.data());
    module_.reset(module,
                  [](gpu::Handle loaded) { gpu::driver().unload_module.unchecked(loaded); });
    gpu::driver().get_function(&function_, module, "probe");
  }

  te::Device device() const { return device_; }

  // The kernel's first parameter is its results, which start at 0. Returns them in rows.
  std::vector<std::vector<int>> run(unsigned threads, int64_t rows, int64_t columns,
                                    std::vector<void*> arguments = {}) const {
    constexpr unsigned kSharedBytes = 20 << 10;
    const te::Array results({rows, columns}, te::i32, device_);
    void* address = results.data();
    arguments.insert(arguments.begin(), static_cast<void*>(&address));
    if (emulated_) {
      emulated_->launch("probe", {1, 1, 1}, {threads, 1, 1}, kSharedBytes, arguments.data());
    } else {
      gpu::driver().launch(function_, 1, 1, 1, threads, 1, 1, kSharedBytes, te::cuda::stream(),
                           arguments.data(), nullptr);
    }
    const te::Array here = results.to(te::Device::Cpu);
    std::vector<std::vector<int>> all;
    for (auto row = here.values<int32_t>().begin(); std::ssize(all) < rows; row += columns)
      all.emplace_back(row, row + columns);
    return all;
  }

  gpu::MapEncoder encoder() const {
    if (emulated_) return te::runtime::emulator::encode_tensor_map;
    return [](auto... arguments) {
      gpu::Driver::Function<decltype(arguments)...>(gpu::driver().library,
                                                    "cuTensorMapEncodeTiled")(arguments...);
    };
  }

 private:
  te::Device device_;
  std::optional<te::runtime::emulator::Module> emulated_;
  std::optional<gpu::ContextScope> entered_;
  std::shared_ptr<void> module_;
  gpu::Handle function_ = nullptr;
};

namespace {

constexpr int kWarp = te::target::kWarp, kWarpgroup = te::target::kWarpgroup;
constexpr int kHalvesInChunk = 8, kChunksInLine = 8;

std::string kernel(std::string_view parameters, const std::string& body) {
  return te::codegen::cuda::with_prelude(
      fmt::format("extern \"C\" __global__ void probe(i32* out{}) {{\n"
                  "  const int t = threadIdx.x;{}\n}}\n",
                  parameters, body));
}

// The function that makes an element from a small whole number.
std::string conversion_to(te::DType type) {
  return type.is_float() ? fmt::format("tn_f32_to_{}", type.name()) : std::string(type.name());
}

std::string slot_name(int slot, int elements) {
  return fmt::format("{}.{}", slot / elements, slot % elements);
}

// One element of b at a time is 1. Each element of a is first its lane, and then its place there.
Probe mma_probe(const te::target::MatrixUnit& unit) {
  const int in_a = elements_of(unit.a), in_b = elements_of(unit.b), in_c = elements_of(unit.c);
  const std::string body = fmt::format(
      R"(
  for (int one = 0; one < 32 * {3}; ++one) {{
    for (int pass = 0; pass < 2; ++pass) {{
      __align__(4) {0} a[{2}], b[{3}];
      {5} c[{4}] = {{}};
      for (int i = 0; i < {2}; ++i) a[i] = {1}(1 + (pass ? i : t));
      for (int i = 0; i < {3}; ++i) b[i] = {1}(t * {3} + i == one);
      tn_{6}(c, (u32*)a, (u32*)b);
      for (int i = 0; i < {4}; ++i) out[((t * {4} + i) * 32 * {3} + one) * 2 + pass] = (i32)c[i];
    }}
  }})",
      unit.input.name(), conversion_to(unit.input), in_a, in_b, in_c, unit.accumulator.name(),
      unit.name);
  const auto look = [=](const Runner& runner) {
    Finding found{"the products that each sum takes, as lane.element"};
    for (const std::vector<int>& sum : runner.run(kWarp, kWarp * in_c, 2 * kWarp * in_b)) {
      std::vector<int>& products = found.rows.emplace_back();
      for (int b = 0; b < kWarp * in_b; ++b) {
        const int lane = sum[2 * b] - 1, element = sum[2 * b + 1] - 1;
        if (lane >= 0) products.push_back((lane * in_a + element) * kProbeSlots + b);
      }
    }
    found.label = [=](size_t row) { return "c" + slot_name(static_cast<int>(row), in_c); };
    found.name = [=](int product) {
      return fmt::format("a{}*b{}", slot_name(product / kProbeSlots, in_a),
                         slot_name(product % kProbeSlots, in_b));
    };
    return std::vector{found};
  };
  return {fmt::format("mma-{}", unit.input.name()), "sm_80", kernel("", body), look};
}

Probe ldmatrix_probe() {
  const std::string body = R"(
  u16* const rows = (u16*)tn_shared;
  for (int i = 0; i < 8; ++i) rows[t * 8 + i] = t * 8 + i;
  __syncthreads();
  u32 r[4];
  if (turns) tn_ldmatrix<4, true>(r, rows + t * 8); else tn_ldmatrix<4, false>(r, rows + t * 8);
  for (int i = 0; i < 8; ++i) out[t * 8 + i] = r[i / 2] >> i % 2 * 16 & 0xffff;)";
  const auto look = [](const Runner& runner) {
    std::vector<Finding> all;
    for (int64_t turns : {0, 1}) {
      all.push_back({fmt::format("what each lane gets{}, as the lane that named its row.column",
                                 turns != 0 ? " with .trans" : ""),
                     runner.run(kWarp, kWarp, kHalvesInChunk, {&turns})});
      all.back().name = [](int place) { return slot_name(place, kHalvesInChunk); };
    }
    return all;
  };
  return {"ldmatrix", "sm_75", kernel(", i64 turns", body), look};
}

// A descriptor's bits, but for the address. Offsets are in bytes.
uint64_t descriptor_fields(uint64_t leading, uint64_t stride, uint64_t swizzle) {
  const uint64_t mode = swizzle == 128 ? 1 : swizzle == 64 ? 2 : 3;
  return leading >> 4 << 16 | stride >> 4 << 32 | mode << 62;
}

// One operand's elements are their own places, in two digits. The other is an identity matrix.
Probe wgmma_probe(te::DType type) {
  const std::string body = fmt::format(R"(
  {0}* const probed = ({0}*)tn_shared;
  {0}* const identity = probed + 8192;  // with no swizzle, in squares of 8 x 8
  for (int i = t; i < 1024; i += 128) identity[i] = {1}(i / 128 * 8 + i % 64 / 8 == i % 128 / 64 * 8 + i % 8);
  const u64 x = tn_descriptor(tn_shared + start, fields), one = tn_descriptor(identity, 8ull << 16 | 16ull << 32);
  for (int pass = 0; pass < 2; ++pass) {{
    for (int i = t; i < 8192; i += 128) probed[i] = {1}(pass ? i / 128 : i % 128);
    tn_fence_proxy_async();
    __syncthreads();
    f32 d[64] = {{}};
    tn_wgmma_pin<64>(d);
    tn_wgmma_fence();
    if (variant == 0) tn_wgmma_{0}<16, 0, 0>(d, x, one, false);
    if (variant == 1) tn_wgmma_{0}<16, 1, 0>(d, x, one, false);
    if (variant == 2) tn_wgmma_{0}<128, 0, 0>(d, one, x, false);
    if (variant == 3) tn_wgmma_{0}<128, 0, 1>(d, one, x, false);
    tn_wgmma_commit();
    tn_wgmma_wait<0>();
    tn_wgmma_pin<64>(d);
#pragma unroll
    for (int i = 0; i < 64; ++i) out[t * 64 + i] += (i32)d[i] * (pass ? 128 : 1);
    __syncthreads();
  }})",
                                       type.name(), conversion_to(type));
  const auto look = [](const Runner& runner) {
    constexpr int64_t kTerms = 16, kTermBytes = 2 * kTerms, kSums = 64;
    std::vector<Finding> all;
    for (int64_t variant : {0, 1, 2, 3}) {
      const bool is_b = variant >= 2, is_transposed = variant % 2 == 1;
      for (const int64_t swizzle : {32, 64, 128}) {
        uint64_t fields =
            descriptor_fields(is_transposed ? kTerms * swizzle : 16, 8 * swizzle, swizzle);
        int64_t start = is_transposed ? 0 : swizzle - kTermBytes;  // a row's last terms
        Finding& found = all.emplace_back(Finding{
            fmt::format("the element of shared memory in each thread's sums: {}, {}, swizzle {}",
                        is_b ? "B" : "A", is_transposed ? "transposed" : "along K", swizzle),
            runner.run(kWarpgroup, kWarpgroup, kSums, {&variant, &fields, &start})});
        // The identity has 16 ones, so B shows in the first warp, and A in the first 8 sums.
        if (is_b) found.rows.resize(kWarp);
        for (std::vector<int>& sums : found.rows) sums.resize(is_b ? kSums : kTerms / 2);
      }
    }
    return all;
  };
  return {fmt::format("wgmma-{}", type.name()), "sm_90a",
          kernel(", i64 variant, u64 fields, i64 start", body), look};
}

// A box of 16 rows, whose last rows lie past the array.
Probe copy_probe(int64_t swizzle) {
  constexpr int64_t kRows = 16;
  const std::string body = fmt::format(R"(
  const u32 tile = tn_address(tn_shared), barrier = tile + {0};
  tn_mbarrier_init(barrier, 1);
  tn_fence_mbarrier_init();
  tn_fence_proxy_async();
  tn_mbarrier_arrive_expect_tx(barrier, {0});
  tn_tensor_load_2d(tile, &map, barrier, {1}, {2});
  while (!tn_mbarrier_try_wait_parity(barrier, 0)) {{}}
  for (int i = t; i < {0} / 2; ++i) out[i] = ((const u16*)tn_shared)[i] - 1;
  out[{0} / 2] = tile % 1024;)",
                                       kRows * swizzle, kProbeFirstColumn, kProbeFirstRow);
  const auto look = [=](const Runner& runner) {
    const te::Array places({kProbeRows, kProbeColumns}, te::u16);
    std::iota(places.values<uint16_t>().begin(), places.values<uint16_t>().end(), 1);
    const te::Array source = places.to(runner.device());
    const gpu::MapMaker maker({.element_bytes = 2,
                               .swizzle_bytes = swizzle,
                               .extents = {kProbeColumns, kProbeRows},
                               .strides = {2 * kProbeColumns},
                               .box = {swizzle / 2, kRows}},
                              {});
    gpu::TensorMap map =
        maker.make(reinterpret_cast<uintptr_t>(source.data()), {}, runner.encoder()).value();
    constexpr int64_t kInLine = int64_t{kHalvesInChunk} * kChunksInLine;
    Finding tile{"each 128 bytes of the tile, as row.column of the array, or - for a zero",
                 runner.run(1, kRows * swizzle / 2 / kInLine + 1, kInLine, {&map})};
    tile.name = [](int place) { return place < 0 ? "-" : slot_name(place, kProbeColumns); };
    const Finding start{"how far shared memory starts past a multiple of 1024",
                        {{tile.rows.back()[0]}}};
    tile.rows.pop_back();
    return std::vector{tile, start};
  };
  return {fmt::format("copy-{}", swizzle), "sm_90",
          kernel(", const __grid_constant__ tn_tensor_map map", body), look};
}

}  // namespace

std::vector<Probe> probes() {
  std::vector<Probe> all{ldmatrix_probe()};
  for (const te::DType input : {te::f16, te::bf16, te::i8, te::u8})
    all.push_back(
        mma_probe(*te::target::find_matrix_unit(input, input.is_float() ? te::f32 : te::i32)));
  for (const te::DType input : {te::f16, te::bf16}) all.push_back(wgmma_probe(input));
  for (const int64_t swizzle : {32, 64, 128}) all.push_back(copy_probe(swizzle));
  return all;
}

bool suits_gpu(const Probe& probe) {
  const int first = std::stoi(probe.architecture.substr(probe.architecture.find('_') + 1));
  const int present = gpu::gpu(te::cuda::device()).compute_capability;
  return probe.architecture.ends_with('a') ? present == first : present >= first;
}

std::vector<Finding> run_probe(const Probe& probe, bool on_gpu) {
  return probe.look(Runner(probe, on_gpu));
}

std::string to_string(const Finding& finding) {
  std::string text = "# " + finding.title + "\n";
  for (size_t row = 0; row < finding.rows.size(); ++row) {
    text += finding.label(row) + ":";
    for (const int number : finding.rows[row]) text += " " + finding.name(number);
    text += "\n";
  }
  return text;
}

}  // namespace benchmark
