// How reductions across threads fit warps and shared memory.
#pragma once

#include "ir/stmt.h"
#include "target/gpu.h"

namespace tenter::lowering {

/// How an AllReduce runs: shuffles within runs of neighbouring threads, and then, if a group has
/// several runs, an exchange through shared memory.
struct Exchange {
  int64_t run;    ///< threads in a run: a power of two, at most a warp
  int64_t runs;   ///< runs in a group
  int64_t bytes;  ///< of shared memory: 8 for each run of the block and each part of the tuple
};
/// The exchange for `reduce` in a block of `threads`.
Exchange plan_exchange(const ir::AllReduce& reduce, const std::array<int64_t, 3>& threads);
/// The shared memory that the exchanges of a launch need, one after another.
int64_t exchange_bytes(const ir::Launch& launch);
/// What the launch's arena, which follows them, must be aligned to.
int64_t shared_alignment(const ir::Launch& launch);

}  // namespace tenter::lowering
