// A block's shared memory, with who last wrote and read each part. It finds the races between
// threads and the asynchronous units. Those among threads are the loop IR interpreter's to find.
#pragma once

#include <array>
#include <cstddef>

#include "runtime/emulator/ordering.h"

namespace tenter::runtime::emulator {

constexpr uint32_t kChunk = 16;              ///< the bytes that a swizzle keeps together
constexpr uint32_t kSharedBase = 1024;       ///< the first shared address, as in the Hopper shim
constexpr uint32_t kWarpgroupThreads = 128;  ///< four warps, the first a multiple of four

/// Where a swizzle of `span` bytes (32, 64 or 128; kChunk for none) puts the byte at `address`: a
/// chunk's number in its line of 128 bytes is XORed with that line's number.
constexpr uint32_t swizzled(uint32_t address, uint32_t span) {
  return address ^ (address / 128 % (span / kChunk) * kChunk);
}

/// Every method takes a shared address, and throws Misuse for an access that is not in order.
class SharedMemory {
 public:
  /// Over the `bytes` of a block of `threads`.
  SharedMemory(std::span<std::byte> bytes, uint32_t threads, const Ordering& order);

  /// An ordinary read.
  void load(uint32_t thread, uint32_t address, uint32_t bytes);
  /// An ordinary write, or the start of a cp.async, which has not landed.
  void store(uint32_t thread, uint32_t address, uint32_t bytes, bool has_landed);
  /// fence.proxy.async: shows the thread's earlier writes to the asynchronous units.
  void fence(uint32_t thread);

  /// A chunk for a wgmma of `warpgroup` to read, until `done`.
  const std::byte* lend_to_wgmma(uint32_t warpgroup, uint32_t address, const Event& done);
  /// A chunk for a copy that `thread` starts to write, until `done`.
  std::byte* lend_to_copy(uint32_t thread, uint32_t address, const Event& done);

  /// Keeps every other access away from the bytes of an mbarrier.
  void hold_mbarrier(uint32_t thread, uint32_t address, int line);
  /// Ends that.
  void free_mbarrier(uint32_t address);

 private:
  struct Write {
    enum class By : uint8_t { Nobody, Thread, CpAsync, Copy, Mbarrier };
    By by = By::Nobody;
    Event event;  // for a thread, its time is the number of proxy fences that it had passed

    bool operator==(const Write&) const = default;
  };
  struct Reads {
    std::vector<Event> by_threads;
    std::array<Event, 8> by_wgmma;  // the last of each warpgroup
  };

  uint32_t offset_of(uint32_t address, uint32_t bytes) const;
  void check_ordinary(uint32_t thread, const Write& last, const char* access) const;
  void check_asynchronous(uint32_t thread, const Write& last, const char* access) const;
  void check_wgmmas_done(uint32_t thread, const Reads& reads, const char* access) const;

  std::span<std::byte> bytes_;
  const Ordering& order_;
  std::vector<Write> writes_;               // for each byte
  std::vector<Reads> reads_;                // for each chunk
  std::vector<std::vector<Event>> fences_;  // for each thread
  Event last_wgmma_;
  Write last_readable_;  // by that wgmma
};

}  // namespace tenter::runtime::emulator
