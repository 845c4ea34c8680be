// bar.sync with a number and a count: a barrier among some of a block's warps.
#pragma once

#include <array>

#include "runtime/emulator/ordering.h"

namespace tenter::runtime::emulator {

/// The barriers of a block other than number 0, which is `__syncthreads`.
class NamedBarriers {
 public:
  /// For a block of `threads`.
  NamedBarriers(uint32_t threads, Ordering& order) : order_(order), states_(threads) {}

  /// Whether `count` threads have met at barrier `number`. Until then, `thread` must ask again.
  /// Throws Misuse for what the manual leaves undefined.
  bool serve(uint32_t thread, uint32_t number, uint32_t count);

 private:
  enum class State : uint8_t { Away, Waiting, Freed };
  struct Barrier {
    uint32_t count = 0;
    std::vector<uint32_t> waiting;
  };

  void release(Barrier& barrier);

  Ordering& order_;
  std::vector<State> states_;  // of each thread
  std::array<Barrier, 16> barriers_;
};

}  // namespace tenter::runtime::emulator
