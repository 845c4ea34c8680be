// The price of a launch: what its blocks take, how many fit on a multiprocessor, and in how many
// waves they run.
#pragma once

#include <string_view>

#include "autoschedule/price.h"
#include "target/multiprocessor.h"

namespace tenter::autoschedule::gpu {

using target::kWarp;
using target::Multiprocessor;

/// The shared memory for one copy of a block's tiles. Every chip has that, and some to spare.
constexpr double kSharedBudget = target::kPlainSharedBytes;
/// The registers of a thread that hold its indices and addresses.
constexpr double kAddressRegisters = 16;

/// What one block takes.
struct Block {
  double threads = 0, shared_bytes = 0;
  double registers = 0;     ///< of each thread
  double instructions = 0;  ///< of all its warps
  double wavefronts = 0;    ///< passes through the L1 cache or shared memory, a cycle each
  double l2_bytes = 0, matrix_fmas = 0;
  double lost_bytes = 0;  ///< the bandwidth of device memory that narrow stores waste
  Cycles latency = 0;     ///< from its start to its end, with no other block in its way

  /// Adds a stage that its threads compute afterwards.
  void append(const Block& next);
};

/// What a kernel is expected to take.
struct Price {
  Cycles cycles = INFINITY;
  std::string_view bound = {};  ///< the busiest resource
};

/// That of `blocks` which move `memory_bytes` in all. It is infinite if a block does not fit.
Price price_of_launch(const Block& block, double blocks, double memory_bytes,
                      const Multiprocessor& chip);
/// What it takes for one kernel to hand so many bytes to another.
Cycles price_of_handover(double bytes, const Multiprocessor& chip);
/// How many buffers to give tiles of so many bytes, which are fetched `trips` times in a row.
int64_t pipeline_depth(double bytes, double trips, const Multiprocessor& chip);

}  // namespace tenter::autoschedule::gpu
