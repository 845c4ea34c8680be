// The emulator on pipelines that are right, and on the same with one wait or fence left out.
#include "emulator/hopper_text.h"
#include "tenter/error.h"

namespace tenter::testing {
namespace {

// What the kernels below can get wrong. They see each as a number.
// clang-format off
constexpr std::string_view kSlips[] = {
    "NONE", "INIT_FENCE", "INIT_BARRIER", "INIT_TWICE", "INIT_ZERO", "INIT_MISALIGNED", "TOO_FEW_BYTES",
    "TOO_MANY_BYTES", "EXTRA_ARRIVAL", "LOST_ARRIVAL", "EMPTY_WAIT", "FULL_WAIT", "ONE_WAITS",
    "NO_LOOP", "PARITY", "BIG_PARITY", "FIRST_FENCE", "LATER_FENCE", "OTHER_SHAPE", "EARLY_RELEASE",
    "EARLY_READ", "NO_COMMIT", "UNFINISHED", "ONE_WARP_SKIPS", "OTHER_LINE", "OTHER_OPERAND",
    "UNWAITED_COPY", "PROXY_FENCE", "LATE_FENCE", "ASYNC_WAIT", "EARLY_FENCE", "EARLY_STORE",
    "SHORT_BARRIER", "ODD_BARRIER", "HALF_WARPS", "READ_BARRIER", "STORE_OVER_COPY", "STORE_OVER_MBARRIER",
    "COPY_OVER_STORE"};
// clang-format on

std::string with_slips(const std::string& body) {
  std::string names;
  for (const std::string_view slip : kSlips) names += fmt::format("{}, ", slip);
  return fmt::format("enum {{ {} }}; const int slip = p[0];{}", names, body);
}

int64_t slip_number(std::string_view name) {
  REQUIRE(std::ranges::count(kSlips, name) == 1);
  return std::ranges::find(kSlips, name) - std::begin(kSlips);
}

// Two warpgroups multiply a matrix of 128 x 80 by the transpose of its first 8 rows, through two
// slots that one more warp fills: by the copy engine, by cp.async or by stores.
enum class Fill : uint8_t { Engine, CpAsync, Stores };
constexpr const char* kPipeline = R"(
  const int fill = p[1];
  const u32 full = base + 8192, empty = full + 16;
  if (t == 256) {
    for (int s = 0; s < 2; ++s) {
      tn_mbarrier_init(full + 8 * s, fill == 0 ? 1 : 32);
      tn_mbarrier_init(empty + 8 * s, slip == LOST_ARRIVAL ? 9 : slip == EXTRA_ARRIVAL ? 4 : 8);
    }
    if (slip == INIT_TWICE) tn_mbarrier_init(full, 1);
    if (slip == INIT_ZERO) tn_mbarrier_init(full + 32, 0);
    if (slip == INIT_MISALIGNED) tn_mbarrier_init(full + 36, 1);
    if (slip != INIT_FENCE) tn_fence_mbarrier_init();
  }
  if (slip != INIT_BARRIER) __syncthreads();
  if (t >= 256) {
    if (fill == 0 && t > 256) return;
    for (int k = 0; k < (slip == UNWAITED_COPY ? 6 : 5); ++k) {
      const int s = k % 2;
      if (slip != EMPTY_WAIT) WAIT(empty + 8 * s, k / 2 % 2 ^ 1);
      if (fill == 0) {
        tn_mbarrier_arrive_expect_tx(full + 8 * s, slip == TOO_FEW_BYTES ? 2048 : slip == TOO_MANY_BYTES ? 4112 : 4096);
        for (int h = 0; h < 2; ++h) tn_tensor_load_2d(base + 4096 * s + 2048 * h, &map, full + 8 * s, 16 * k, 64 * h);
        continue;
      }
      for (int c = t - 256; c < 256; c += 32) {
        u8* to = tn_shared + 4096 * s + 16 * (c ^ c / 8 % 2);
        const u8* from = in + c / 2 * 160 + 32 * k + c % 2 * 16;
        if (fill == 1) tn_cp_async<16>(to, from, 16);
        for (int i = 0; fill == 2 && i < 16; i += 8) *(u64*)(to + i) = *(const u64*)(from + i);
      }
      tn_cp_async_commit();
      if (slip == EARLY_FENCE) tn_fence_proxy_async();
      if (slip != ASYNC_WAIT) tn_cp_async_wait<0>();
      if (slip == LATE_FENCE) tn_mbarrier_arrive(full + 8 * s);
      if (slip != EARLY_FENCE && (slip != PROXY_FENCE || t != 263)) tn_fence_proxy_async();
      if (slip != LATE_FENCE) tn_mbarrier_arrive(full + 8 * s);
    }
    return;
  }
  float d[8] = {};
  for (int k = 0; k < 5; ++k) {
    const int s = k % 2;
    if (slip == NO_LOOP) tn_mbarrier_try_wait_parity(full + 8 * s, k / 2 % 2);
    else if (slip != FULL_WAIT && (slip != ONE_WAITS || t % 128 == 0))
      WAIT(full + 8 * s, slip == PARITY ? 0 : slip == BIG_PARITY ? k / 2 : k / 2 % 2);
    if (k == 0 && slip != FIRST_FENCE) tn_wgmma_fence();
    if (slip == LATER_FENCE && t == 77 && k == 0) d[3] = 0;
    const u64 b = 3ull << 62 | 16ull << 32 | (base + 4096 * s) >> 4;
    const u64 a = b + (slip == OTHER_OPERAND ? t / 64 % 2 : t / 128) * 128;
    if (slip == ONE_WARP_SKIPS && t < 32) return;
    if (slip == OTHER_LINE && t < 32) tn_wgmma_f16<8, 0, 0>(d, a, b, true);
    else tn_wgmma_f16<8, 0, 0>(d, a, b, true);
    if (slip == OTHER_SHAPE) tn_wgmma_f16<16, 0, 0>(d, a, b, true);
    if (slip != NO_COMMIT || k < 4) tn_wgmma_commit();
    if (slip == EARLY_STORE) tn_shared[4096 * s] = 0;
    slip == EARLY_RELEASE ? tn_wgmma_wait<2>() : slip == NO_COMMIT ? tn_wgmma_wait<0>() : tn_wgmma_wait<1>();
    __syncwarp();
    if (k > 0 && t % 32 == 0) tn_mbarrier_arrive(empty + 8 * (1 - s));
  }
  if (slip == UNFINISHED) return;
  if (slip != EARLY_READ) tn_wgmma_wait<0>();
  tn_bar_sync(1, slip == SHORT_BARRIER ? 288 : slip == ODD_BARRIER ? 250 : 256);
  float* c = (float*)out + 1024 * (gridDim.x - 1 - blockIdx.x) + __shfl_sync(~0u, t, 0) * 4;
  for (int i = 0; i < 4; ++i) c[(t % 32 / 4 + i / 2 * 8) * 8 + t % 4 * 2 + i % 2] = d[i];)";

Array run_pipeline(const Array& x, Fill fill, std::string_view slip) {
  static const HopperText text(with_slips(kPipeline));
  const EncodedMap map(
      {.address = x.data(), .extents = {80, 128}, .strides = {160}, .box = {16, 64}, .swizzle = 1});
  const Array out = junk({2, 128, 8});
  text.run(288, 8192 + 64, map, {slip_number(slip), int64_t(fill)}, x.data(), out.data(), 2);
  return out;
}

TEST_CASE("emulator: a producer warp feeds two warpgroups through mbarriers") {
  const Array in = random_array({128, 80}, f16);
  const auto x = to_doubles(in);
  std::vector<double> want(2048);
  for (int i = 0; i < 2048; ++i) {
    for (int k = 0; k < 80; ++k) want[i] += x[i % 1024 / 8 * 80 + k] * x[i % 8 * 80 + k];
  }
  expect_close(run_pipeline(in, GENERATE(Fill::Engine, Fill::CpAsync, Fill::Stores), "NONE"), want);
}

TEST_CASE("emulator: each missing wait or fence of a pipeline is an error") {
  using enum Fill;
  const auto [fill, slip, words] = GENERATE(table<Fill, const char*, const char*>({
      {Engine, "INIT_FENCE", "an mbarrier with no fence after its init at line 22"},
      {Engine, "INIT_BARRIER", "before its init, or with no barrier after that"},
      {Engine, "INIT_TWICE", "a second init"},
      {Engine, "INIT_ZERO", "count is not 1 to"},
      {Engine, "INIT_MISALIGNED", "a misaligned mbarrier"},
      {Engine, "TOO_FEW_BYTES", "expects 2048 bytes, but copies bring 4096"},
      {Engine, "TOO_MANY_BYTES",
       "never ends, on an mbarrier whose phase 0 has 1 of its 1 arrivals, and 4096 of its 4112 "
       "bytes"},
      {Engine, "LOST_ARRIVAL", "a wait that never ends"},
      {Engine, "EXTRA_ARRIVAL", "comes before any wait for its previous phase"},
      {Engine, "EMPTY_WAIT", "comes before any wait for its previous phase"},
      {Engine, "FULL_WAIT", "a wgmma comes before the wait for the copy at line 22"},
      {Engine, "ONE_WAITS", "a wgmma comes before the wait for the copy"},
      {Engine, "NO_LOOP", "a wgmma comes before the wait for the copy"},
      {Engine, "PARITY", "a copy overwrites a tile of the unfinished wgmma"},
      {Engine, "BIG_PARITY", "a parity that is not 0 or 1"},
      {Engine, "FIRST_FENCE", "no wgmma.fence before the first wgmma"},
      {Engine, "LATER_FENCE", "no wgmma.fence between a use of the accumulators and the wgmma"},
      {Engine, "OTHER_SHAPE", "no wgmma.fence between two wgmmas"},
      {Engine, "EARLY_RELEASE", "a copy overwrites a tile of the unfinished wgmma at line 52"},
      {Engine, "EARLY_STORE", "a write to shared memory overwrites a tile of the unfinished wgmma"},
      {Engine, "EARLY_READ", "accumulators comes before the wait for their wgmma at line 52"},
      {Engine, "NO_COMMIT", "accumulators comes before the wait for their wgmma"},
      {Engine, "UNFINISHED", "no thread waits for the wgmma at line 52"},
      {Engine, "UNWAITED_COPY", "no thread waits for the copy at line 22"},
      {Engine, "OTHER_LINE", "a warpgroup that diverges"},
      {Engine, "OTHER_OPERAND", "a warpgroup that diverges"},
      {Engine, "ONE_WARP_SKIPS", "not all of its 128 threads reach at line 52"},
      {Engine, "SHORT_BARRIER", "a named barrier that too few threads reach"},
      {Engine, "ODD_BARRIER", "a named barrier for part of a warp"},
      {Stores, "PROXY_FENCE", "a wgmma follows a write with no fence.proxy.async"},
      {Stores, "LATE_FENCE", "no fence.proxy.async in its thread and then a barrier"},
      {Stores, "EARLY_RELEASE", "a write to shared memory overwrites a tile of the unfinished"},
      {CpAsync, "PROXY_FENCE", "a wgmma follows a write with no fence.proxy.async"},
      {CpAsync, "EARLY_FENCE", "a wgmma follows a write with no fence.proxy.async"},
      {CpAsync, "ASYNC_WAIT", "a wgmma comes before the wait for a cp.async"},
      {CpAsync, "EARLY_RELEASE", "a write to shared memory overwrites a tile of the unfinished"},
  }));
  CAPTURE(slip);
  const Array in = random_array({128, 80}, f16);
  refuses<DeviceError>([&, fill = fill, slip = slip] { run_pipeline(in, fill, slip); }, {words});
}

// Threads read each of three tiles of 64 floats, and the mbarrier is made anew for each.
constexpr const char* kPlainReads = R"(
  float* tile = (float*)tn_shared;
  const u32 full = base + 256;
  float sum = 0;
  for (int k = 0; k < 3; ++k) {
    if (t == 0) {
      if (k > 0) tn_mbarrier_inval(full);
      tn_mbarrier_init(full, 1);
      tn_fence_proxy_async();
      if (slip == COPY_OVER_STORE) tile[5] = 0;
      tn_tensor_load_1d(base, &map, full, 64 * k);
      tn_mbarrier_arrive_expect_tx(full, 256);
      if (slip == STORE_OVER_COPY) tile[5] = 0;
      if (slip == STORE_OVER_MBARRIER) tile[65] = 0;
    }
    __syncthreads();
    if (slip != FULL_WAIT) WAIT(full, 0);
    if (slip == READ_BARRIER) __syncthreads();
    sum += tile[63 - t];
    if (slip == HALF_WARPS && t % 2 == 0) tn_bar_sync(2, 32);
    if (slip != READ_BARRIER) tn_bar_sync(1, 64);
  }
  ((float*)out)[t] = sum;)";

TEST_CASE("emulator: ordinary reads and writes are ordered against the copy engine") {
  static const HopperText text(with_slips(kPlainReads));
  const Array in = random_array({192}), out = junk({64});
  const EncodedMap map({.data_type = 7, .address = in.data(), .extents = {192}, .box = {64}});
  const auto run = [&](std::string_view slip) {
    text.run(64, 264, map, {slip_number(slip)}, nullptr, out.data());
  };
  run("NONE");
  const auto x = to_doubles(in);
  std::vector<double> want(64);
  for (int i = 0; i < 192; ++i) want[63 - i % 64] += x[i];
  expect_close(out, want);

  const auto fails = [&](std::string_view slip, std::string_view words) {
    refuses<DeviceError>([&] { run(slip); }, {words});
  };
  fails("FULL_WAIT", "a read of shared memory comes before the wait for the copy at line 11");
  fails("READ_BARRIER", "a copy overwrites what a thread may still be reading");
  fails("STORE_OVER_COPY", "a write to shared memory comes before the wait for the copy");
  fails("STORE_OVER_MBARRIER", "touches the mbarrier that was made at line 8");
  fails("COPY_OVER_STORE", "a copy follows a write with no fence.proxy.async");
  fails("HALF_WARPS", "only part of a warp reaches");
}

}  // namespace
}  // namespace tenter::testing
