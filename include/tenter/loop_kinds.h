// The choices that a schedule makes about memory and loops.
#pragma once

#include <cstdint>

namespace tenter {

/// Who can see a buffer: every thread, one GPU block, or one thread.
enum class Scope : uint8_t { Global, Shared, Local };

/// What a loop can be bound to on a GPU. Virtual threads are interleaved within one thread.
enum class Gpu : uint8_t { BlockX, BlockY, BlockZ, ThreadX, ThreadY, ThreadZ, Virtual };

/// Who unrolls a loop of CUDA code: NVRTC, on a pragma, or Tenter. CPU loops are always expanded.
enum class Unroll : uint8_t { Hint, Explicit };

}  // namespace tenter
