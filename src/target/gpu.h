// What every CUDA device has in common, and what differs among architectures.
#pragma once

#include <algorithm>
#include <array>

#include "tenter/dtype.h"
#include "tenter/loop_kinds.h"

namespace tenter::target {

constexpr int64_t kWarp = 32;                                   ///< threads in a warp
constexpr int64_t kWarpgroup = 4 * kWarp;                       ///< threads in a warpgroup
constexpr int64_t kMaxThreads = 1024;                           ///< threads in a block
constexpr std::array<int64_t, 3> kMaxBlock = {1024, 1024, 64};  ///< threads along x, y and z
constexpr std::array<int64_t, 3> kMaxGrid = {INT32_MAX, 65535, 65535};  ///< blocks likewise
constexpr int64_t kSharedAlignment = 128;        ///< of a block's shared memory, in bytes
constexpr int64_t kWidestAccess = 16;            ///< bytes that one thread moves at once
constexpr int64_t kGpuLineBytes = 128;           ///< of a cache line
constexpr int64_t kPlainSharedBytes = 48 << 10;  ///< that a block gets without asking for more
constexpr int kFirstWithAsyncCopies = 80;        ///< a compute capability
/// Local memory of one thread. The driver reserves it for every thread that the chip can hold.
constexpr int64_t kMaxLocalBytes = 32 << 10;

/// The elements of one widest access.
constexpr int64_t vector_lanes(DType dtype) { return kWidestAccess / dtype.bytes(); }
/// Whether `index` counts the threads of a block.
constexpr bool is_thread(Gpu index) { return index >= Gpu::ThreadX && index <= Gpu::ThreadZ; }
/// 0, 1 or 2 for a block or thread index along x, y or z.
constexpr size_t dimension_of(Gpu index) { return static_cast<size_t>(index) % 3; }
/// The number of threads in a block.
constexpr int64_t thread_count(const std::array<int64_t, 3>& threads) {
  return threads[0] * threads[1] * threads[2];
}

/// The most registers per thread in a block of `threads`. They are allocated in eights.
constexpr int64_t registers_for_each(int64_t threads) {
  return std::min<int64_t>((int64_t{64} << 10) / threads / 8 * 8, 255);
}
/// The registers to leave for addresses and loops, beside a matrix unit's accumulators.
constexpr int64_t kSpareRegisters = 32;

/// The limits of one architecture.
struct Architecture {
  int compute_capability;
  int shared_kib;       ///< the most for one block
  int multiprocessors;  ///< of a typical chip; it only guides automatic schedules
};
/// The known architectures, oldest first.
inline constexpr Architecture kArchitectures[] = {{75, 64, 40},   {80, 163, 108},  {86, 99, 84},
                                                  {87, 163, 16},  {88, 99, 12},    {89, 99, 128},
                                                  {90, 227, 132}, {100, 227, 148}, {103, 227, 148},
                                                  {110, 227, 20}, {120, 99, 170},  {121, 99, 48}};

}  // namespace tenter::target
