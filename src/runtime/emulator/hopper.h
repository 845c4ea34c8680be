// Hopper's asynchronous units for one block: wgmma, the copy engine and mbarriers. They follow the
// PTX manual, and share nothing with the code generator.
#pragma once

#include <deque>

#include "runtime/emulator/mbarriers.h"
#include "runtime/emulator/named_barriers.h"
#include "runtime/emulator/warpgroup.h"

namespace tenter::runtime::emulator {

/// Serves the requests of a block's threads. It throws Misuse for what is undefined.
class Hopper {
 public:
  /// For a block of `threads`, with that shared memory.
  Hopper(uint32_t threads, std::span<std::byte> shared);
  Hopper(const Hopper&) = delete;
  Hopper& operator=(const Hopper&) = delete;

  /// Whether `request` is done. If not, `thread` must ask again after others have run.
  bool serve(uint32_t thread, Request& request);
  /// A barrier among `threads`.
  void meet(std::span<const uint32_t> threads) { order_.meet(threads); }
  /// Why `request` is not done, now that no thread can run.
  std::string why_stuck(const Request& request) const;
  /// Checks that the block can end.
  void finish() const;

 private:
  Ordering order_;
  SharedMemory memory_;
  Mbarriers mbarriers_;
  NamedBarriers named_barriers_;
  std::deque<Warpgroup> warpgroups_;
};

}  // namespace tenter::runtime::emulator
