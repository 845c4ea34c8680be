// The rates of one CPU core and its caches, from which automatic schedules work out their prices.
#pragma once

#include <array>

#include "target/machine.h"

namespace tenter::target {

/// The most rows, columns or terms of a tile on a CPU's matrix instructions.
constexpr int64_t kLongestCpuTile = 64;

/// One level of cache, and what a miss in it costs.
struct Cache {
  double bytes;
  double ways;
  double fill_bytes_per_cycle;  ///< from the next level; the times of the levels add up
  double miss_cycles;           ///< until a line arrives that nothing prefetched
};

/// One core. Rates are for vectors of the machine's full width.
struct Core {
  Machine machine;  ///< which says what matrix instructions it has
  double vector_bytes, vector_registers;
  double arithmetic_per_cycle = 2, loads_per_cycle = 2, stores_per_cycle = 1;
  double narrow_cost = 1;  ///< of a scalar or half-width operation, relative to a full one
  double instructions_per_cycle = 4;
  double latency_cycles = 4;           ///< of one vector operation
  double address_registers = 12;       ///< general registers free for a loop's pointers
  double window_instructions = 96;     ///< the size of the out-of-order scheduler
  double decoded_instructions = 4096;  ///< the size of the micro-op cache
  double mispredict_cycles = 16;
  double predicted_trips = 64;  ///< the longest loop whose exit is predicted
  double divide_cycles = 6;     ///< of an index by a constant, with its remainder

  std::array<Cache, 3> caches;  ///< nearest first
  double line_bytes = kLineBytes, page_bytes = kPageBytes;
  double streamed_bytes_per_cycle = 7;  ///< of non-temporal stores
  double misses_in_flight = 8;          ///< cache misses that one loop overlaps
  double prefetch_streams = 8;          ///< streams of one access that get prefetched
  double longest_stride_bytes = 2048;   ///< the longest stride that gets prefetched
  double training_lines = 4;            ///< misses before the prefetcher finds a stream

  double wake_cycles = 20'000;  ///< to start a parallel loop and to wait for its end
};

/// The core of a CPU.
Core core_of(const Machine& machine);

}  // namespace tenter::target
