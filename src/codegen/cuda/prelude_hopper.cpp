// The prelude's part for sm_90. The emulator has its own versions of the instructions.
#include <fmt/ranges.h>

#include <vector>

#include "codegen/cuda/prelude.h"
#include "target/matrix_unit.h"

namespace tenter::codegen::cuda {
namespace {

constexpr Helper kHopperHelpers[] = {
    {"tn_address", R"(
TN_INLINE u32 tn_address(const void* shared) { return (u32)__cvta_generic_to_shared(shared); }
)"},
    {"tn_bar_sync", R"(
#ifndef TENTER_EMULATOR
TN_INLINE void tn_bar_sync(u32 id, u32 threads) { asm volatile("bar.sync %0, %1;" :: "r"(id), "r"(threads) : "memory"); }
#endif
)"},
    {"tn_fence_", R"(
#ifndef TENTER_EMULATOR
TN_INLINE void tn_fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
TN_INLINE void tn_fence_mbarrier_init() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
#endif
)"},
    {"tn_mbarrier", R"(
#ifndef TENTER_EMULATOR
TN_INLINE void tn_mbarrier_init(u32 barrier, u32 count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(barrier), "r"(count) : "memory");
}
TN_INLINE void tn_mbarrier_arrive(u32 barrier) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(barrier) : "memory"); }
TN_INLINE void tn_mbarrier_arrive_expect_tx(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" :: "r"(barrier), "r"(bytes) : "memory");
}
TN_INLINE bool tn_mbarrier_try_wait_parity(u32 barrier, u32 parity) {
  u32 is_done;
  asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
               : "=r"(is_done) : "r"(barrier), "r"(parity) : "memory");
  return is_done;
}
#endif
)"},
    {"tn_tensor_", R"ptx(
#ifndef TENTER_EMULATOR
struct __align__(64) tn_tensor_map { u64 opaque[16]; };
#define TN_TENSOR_LOAD(RANK, CORNER, ...) \
  asm volatile("cp.async.bulk.tensor." RANK ".shared::cluster.global.tile.mbarrier::complete_tx::bytes " \
               "[%0], [%1, {" CORNER "}], [%2];" :: "r"(to), "l"(map), "r"(barrier), __VA_ARGS__ : "memory")
TN_INLINE void tn_tensor_load_1d(u32 to, const tn_tensor_map* map, u32 barrier, i32 a) {
  TN_TENSOR_LOAD("1d", "%3", "r"(a));
}
TN_INLINE void tn_tensor_load_2d(u32 to, const tn_tensor_map* map, u32 barrier, i32 a, i32 b) {
  TN_TENSOR_LOAD("2d", "%3, %4", "r"(a), "r"(b));
}
TN_INLINE void tn_tensor_load_3d(u32 to, const tn_tensor_map* map, u32 barrier, i32 a, i32 b, i32 c) {
  TN_TENSOR_LOAD("3d", "%3, %4, %5", "r"(a), "r"(b), "r"(c));
}
TN_INLINE void tn_tensor_load_4d(u32 to, const tn_tensor_map* map, u32 barrier, i32 a, i32 b, i32 c, i32 d) {
  TN_TENSOR_LOAD("4d", "%3, %4, %5, %6", "r"(a), "r"(b), "r"(c), "r"(d));
}
TN_INLINE void tn_tensor_load_5d(u32 to, const tn_tensor_map* map, u32 barrier, i32 a, i32 b, i32 c, i32 d, i32 e) {
  TN_TENSOR_LOAD("5d", "%3, %4, %5, %6, %7", "r"(a), "r"(b), "r"(c), "r"(d), "r"(e));
}
#endif
)ptx"},
    {"tn_wgmma", R"(
#ifndef TENTER_EMULATOR
TN_INLINE void tn_wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
TN_INLINE void tn_wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> TN_INLINE void tn_wgmma_wait() { asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory"); }
// The fence and the wait name no registers, so only this keeps uses of the sums on their side.
template <int COUNT> TN_INLINE void tn_wgmma_pin(f32* d) {
#pragma unroll
  for (int i = 0; i < COUNT; ++i) asm volatile("" : "+f"(d[i]) :: "memory");
}
#endif
)"},
    {"tn_descriptor", R"(
TN_INLINE u64 tn_descriptor(const void* corner, u64 fields) { return fields | (tn_address(corner) & 0x3ffff) >> 4; }
)"},
    {"tn_publish", R"(
// Says that what this thread has stored or copied is there, for the matrix unit too.
TN_INLINE void tn_publish(u32 barrier) {
  tn_cp_async_commit();
  tn_cp_async_wait<0>();
  tn_fence_proxy_async();
  tn_mbarrier_arrive(barrier);
}
)"},
    {"tn_ring", R"(
// One thread's place in a ring of slots. Each slot has an mbarrier for "full" and one for "free".
template <int DEPTH> struct tn_ring {
  u32 barriers, slot = 0, parity = 0, held = 0;
  TN_INLINE tn_ring(const u64* first) : barriers(tn_address(first)) {}
  TN_INLINE u32 full(u32 at) const { return barriers + 8 * at; }
  TN_INLINE u32 vacant(u32 at) const { return barriers + 8 * (DEPTH + at); }
  TN_INLINE void init(u32 fillers, u32 warps) const {
    for (u32 at = 0; at < DEPTH; ++at) {
      tn_mbarrier_init(full(at), fillers);
      tn_mbarrier_init(vacant(at), warps);
    }
    tn_fence_mbarrier_init();
    tn_fence_proxy_async();
  }
  TN_INLINE u32 take(u32 barrier, u32 phase) {
    while (!tn_mbarrier_try_wait_parity(barrier, phase)) {}
    const u32 taken = slot;
    slot = taken + 1 == DEPTH ? 0 : taken + 1;
    parity ^= slot == 0;
    return taken;
  }
  // The phase before a barrier's first counts as complete, so every slot starts free.
  TN_INLINE u32 wait_until_free() { return take(vacant(slot), parity ^ 1); }
  TN_INLINE u32 wait_until_full() { return take(full(slot), parity); }
  TN_INLINE void hold(u32 at) { held = vacant(at); }
  TN_INLINE void release() {
    __syncwarp();
    if (held != 0 && threadIdx.x % 32 == 0) tn_mbarrier_arrive(held);
    held = 0;
  }
};
)"},
};

// The instruction lists each register of its sums, so each width has a text of its own.
std::string wgmma_of_width(std::string_view type, int64_t columns) {
  const int64_t count = columns / 2;
  std::vector<std::string> registers, operands;
  for (int64_t i = 0; i < count; ++i) {
    registers.push_back(fmt::format("%{}", i));
    operands.push_back(fmt::format("\"+f\"(d[{}])", i));
  }
  return fmt::format(R"ptx(  if constexpr (N == {0}) asm volatile(
      "{{ .reg .pred p; setp.ne.b32 p, %{6}, 0; wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} "
      "{{{2}}}, %{4}, %{5}, p, 1, 1, %{7}, %{8}; }}"
      : {3}
      : "l"(a), "l"(b), "r"((u32)adds), "n"(TRANSPOSE_A), "n"(TRANSPOSE_B) : "memory");
)ptx",
                     columns, type, fmt::join(registers, ", "), fmt::join(operands, ", "), count,
                     count + 1, count + 2, count + 3, count + 4);
}

}  // namespace

std::span<const Helper> hopper_helpers() { return kHopperHelpers; }

std::string wgmma_definitions(const std::string& kernels) {
  std::string text;
  for (const DType input : {f16, bf16}) {
    const target::MatrixUnit& unit = *target::find_matrix_unit(input, f32, target::kWarpgroup);
    const int64_t step = target::extent_of(unit.c.columns);
    std::string widths;
    for (int64_t columns = step; columns <= unit.most_columns; columns += step) {
      if (kernels.find(fmt::format("tn_{}<{},", unit.name, columns)) != std::string::npos)
        widths += wgmma_of_width(input.name(), columns);
    }
    if (widths.empty()) continue;
    text += fmt::format(
        "\n#ifndef TENTER_EMULATOR\ntemplate <int N, int TRANSPOSE_A, int TRANSPOSE_B>\n"
        "TN_INLINE void tn_{}(f32* d, u64 a, u64 b, bool adds) {{\n{}}}\n#endif\n",
        unit.name, widths);
  }
  return text;
}

}  // namespace tenter::codegen::cuda
