// Counts the threads at each named barrier.
#include "runtime/emulator/named_barriers.h"

#include <set>

#include "runtime/emulator/request.h"
#include "target/gpu.h"

namespace tenter::runtime::emulator {

bool NamedBarriers::serve(uint32_t thread, uint32_t number, uint32_t count) {
  if (states_[thread] == State::Away) {
    require(number >= 1 && number < barriers_.size(), "a named barrier that is not 1 to 15");
    require(count > 0 && count % target::kWarp == 0, "a named barrier for part of a warp");
    Barrier& barrier = barriers_[number];
    require(barrier.waiting.empty() || barrier.count == count, "a named barrier with two counts");
    barrier.count = count;
    barrier.waiting.push_back(thread);
    states_[thread] = State::Waiting;
    if (barrier.waiting.size() == count) release(barrier);
  }
  if (states_[thread] != State::Freed) return false;
  states_[thread] = State::Away;
  return true;
}

void NamedBarriers::release(Barrier& barrier) {
  std::set<uint32_t> warps;
  for (const uint32_t thread : barrier.waiting) {
    warps.insert(thread / target::kWarp);
    states_[thread] = State::Freed;
  }
  require(warps.size() == barrier.count / target::kWarp,
          "a named barrier that only part of a warp reaches");
  order_.meet(barrier.waiting);
  barrier.waiting.clear();
}

}  // namespace tenter::runtime::emulator
