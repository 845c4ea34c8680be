// Finds races by keeping, for each element, its last write and the read most likely to conflict.
#include "interpret/shadow.h"

namespace tenter::interpret {

bool Clock::in_other_iteration(Stamp earlier) const {
  for (const Fork& fork : forks) {
    if (earlier.time < fork.current) return earlier.time >= fork.begin;
  }
  return false;
}

void Shadow::reset(uint64_t serial, int64_t cells, uint32_t owner) {
  serial_ = serial;
  cells_.assign(cells, {.owner = owner});
}

Shadow::Flaw Shadow::read(int64_t cell, uint32_t owner, bool atomic, const Clock& clock,
                          const LateWrites* known) {
  Cell& history = cells_[cell];
  if (!atomic && !clock.in_other_iteration(history.read)) {
    const bool shared = clock.in_other_thread(history.read);
    history.read = clock.now;
    if (shared) history.read.thread = Stamp::kManyThreads;
  }
  if (!(atomic && history.atomic) && clock.races_with(history.written)) return kRaced;
  if (known != nullptr && !atomic) {
    for (auto [late, end] = known->equal_range({serial_, cell}); late != end; ++late) {
      const Clock& writer = late->second;
      if (clock.now.time <= writer.now.time && writer.races_with(clock.now)) return kRaced;
    }
  }
  if (history.owner == owner) return kSound;
  return history.owner == 0 ? kUnwritten : kOverwritten;
}

bool Shadow::write(int64_t cell, uint32_t owner, bool atomic, const Clock& clock,
                   LateWrites* found) {
  Cell& history = cells_[cell];
  if (!(atomic && history.atomic) && clock.races_with(history.written)) return false;
  if (found != nullptr && clock.races_with(history.read)) {
    found->insert({{serial_, cell}, clock});
  }
  history.written = clock.now;
  history.owner = owner;
  history.atomic = atomic;
  return true;
}

}  // namespace tenter::interpret
