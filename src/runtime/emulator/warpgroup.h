// A warpgroup's matrix unit: wgmma, with its fence, groups and wait.
#pragma once

#include <set>

#include "runtime/emulator/request.h"
#include "runtime/emulator/shared_memory.h"

namespace tenter::runtime::emulator {

/// A product is computed when it is issued, and nobody may touch its operands before its wait.
/// Threads are numbered in their block. Every method throws Misuse for what is undefined.
class Warpgroup {
 public:
  /// The block's warpgroup `number`.
  Warpgroup(uint32_t number, Ordering& order, SharedMemory& memory);

  /// Whether the wgmma instruction of `request` is done, which takes all 128 threads. Until then,
  /// `thread` must ask again.
  bool serve(uint32_t thread, const Request& request);
  /// An ordinary read or write of the local memory of `thread`.
  void use_registers(uint32_t thread, uintptr_t address, size_t bytes);
  /// Checks that the block can end.
  void finish() const;

 private:
  // The accumulators of an unfinished wgmma.
  struct Accumulators {
    uintptr_t address;
    size_t bytes;
    Event done;
    bool is_fenced = false;  // since that wgmma

    bool overlap(uintptr_t other, size_t size) const {
      return other < address + bytes && address < other + size;
    }
  };
  struct Member {
    const Request* request = nullptr;  // while it waits for the others
    bool is_served = false;
    std::set<uintptr_t> used;  // the words of local memory, since the last fence
    std::vector<Accumulators> busy;

    void hold(const Accumulators& accumulators);
  };

  void execute(const Request& request);
  void fence();
  void multiply(const Request& request);
  void wait(uint64_t pending);
  std::vector<float> read_operand(uint64_t descriptor, uint32_t rows, bool is_transposed,
                                  bool is_bf16);

  uint32_t number_;
  Ordering& order_;
  SharedMemory& memory_;
  std::vector<Member> members_;
  const Request* first_to_arrive_ = nullptr;
  uint32_t arrived_ = 0;
  bool has_fenced_ = false;
  Event last_issued_;
  std::vector<Event> groups_;  // the last wgmma of each that is committed
};

}  // namespace tenter::runtime::emulator
