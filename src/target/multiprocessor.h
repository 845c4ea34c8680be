// The rates of a GPU's multiprocessor, for the cost model. They are estimates for an H100, and
// none is measured: only their ratios matter, and those change little from chip to chip.
#pragma once

#include "target/gpu.h"
#include "target/machine.h"

namespace tenter::target {

constexpr double kSectorBytes = 32;  ///< the least that moves between a GPU's caches

/// One multiprocessor, and its share of the chip. Times are in its cycles.
struct Multiprocessor {
  double count;         ///< of them on the chip
  double shared_bytes;  ///< for all its blocks
  double threads;       ///< that it can hold at once
  bool has_async_copies;

  double blocks = 16;  ///< that it can hold at once
  double registers = 64 << 10;
  double registers_of_thread = 255;
  double cached_instructions = 2048;  ///< a loop longer than this waits for its own code

  double instructions_per_cycle = 4;    ///< of whole warps
  double cycles_per_instruction = 1.5;  ///< for a warp that has the multiprocessor to itself
  double cycles_per_request = 2;        ///< for the addresses of a warp's load or store
  double matrix_fmas_per_cycle = 2560;
  double l2_bytes_per_cycle = 32, memory_bytes_per_cycle = 13;
  /// The share of memory bandwidth that is lost each time the width of a thread's stores is halved.
  double loss_of_halving = 0.06;

  double memory_cycles = 600;  ///< from a load to its value
  double shuffle_cycles = 25, barrier_cycles = 40;
  double launch_cycles = 4000;
};

/// That of a GPU.
inline Multiprocessor multiprocessor_of(const Machine& gpu) {
  const int capability = gpu.compute_capability;
  const bool is_for_servers = capability == 80 || (capability >= 90 && capability < 110);
  const double threads = is_for_servers ? 2048 : capability < 80 ? 1024 : 1536;
  return {static_cast<double>(gpu.multiprocessors), static_cast<double>(gpu.shared_bytes), threads,
          capability >= kFirstWithAsyncCopies};
}

}  // namespace tenter::target
