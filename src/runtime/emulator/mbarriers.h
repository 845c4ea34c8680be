// A block's mbarriers: their phases, arrivals and bytes.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "runtime/emulator/shared_memory.h"

namespace tenter::runtime::emulator {

/// Each is known by its shared address. A phase ends as late as it can: when a thread waits for it.
/// Every method throws Misuse for what the manual leaves undefined.
class Mbarriers {
 public:
  /// None yet.
  Mbarriers(Ordering& order, SharedMemory& memory) : order_(order), memory_(memory) {}

  /// mbarrier.init
  void init(uint32_t thread, uint32_t address, uint32_t count, int line);
  /// Shows the mbarriers that `thread` has made to the copy engine.
  void fence(uint32_t thread);
  /// mbarrier.inval
  void invalidate(uint32_t thread, uint32_t address);
  /// mbarrier.arrive, which first adds `bytes` to those that the phase expects.
  void arrive(uint32_t thread, uint32_t address, uint32_t bytes);
  /// Counts a copy's `bytes` in the current phase, and returns the end of that phase.
  Event count_copy(uint32_t thread, uint32_t address, uint64_t bytes, int line);
  /// mbarrier.try_wait.parity; nothing while the thread is suspended.
  std::optional<bool> try_wait(uint32_t thread, uint32_t address, uint32_t parity);

  /// What the current phase still needs.
  std::string what_is_missing(uint32_t address) const;
  /// Checks that the block can end.
  void finish() const;

 private:
  struct Phase {
    uint32_t arrivals = 0;
    uint64_t expected_bytes = 0, copied_bytes = 0;
    int copy_line = 0;
    Clock released;
  };
  struct Barrier {
    uint32_t count;
    Event made;
    Event last_end;  // its time is the number of the current phase
    std::optional<Event> fenced = {};
    Phase current = {}, previous = {};

    void check_bytes() const;
    void check_no_copies() const;
  };

  Barrier& find(uint32_t thread, uint32_t address);

  Ordering& order_;
  SharedMemory& memory_;
  std::map<uint32_t, Barrier> barriers_;
};

}  // namespace tenter::runtime::emulator
