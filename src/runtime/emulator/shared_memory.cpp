// Checks each access to shared memory against the ones before it.
#include "runtime/emulator/shared_memory.h"

#include <algorithm>

#include "runtime/emulator/request.h"

namespace tenter::runtime::emulator {
namespace {

constexpr uint32_t kMbarrierBytes = 8;

[[noreturn]] void report_race(const char* access, const char* cause, int line = 0) {
  throw Misuse(fmt::format("{} {}", access, cause), line);
}

}  // namespace

SharedMemory::SharedMemory(std::span<std::byte> bytes, uint32_t threads, const Ordering& order)
    : bytes_(bytes),
      order_(order),
      writes_(bytes.size()),
      reads_((bytes.size() + kChunk - 1) / kChunk),
      fences_(threads) {}

uint32_t SharedMemory::offset_of(uint32_t address, uint32_t bytes) const {
  require(address >= kSharedBase && size_t{address} + bytes <= kSharedBase + bytes_.size(),
          "an access outside the block's shared memory");
  return address - kSharedBase;
}

void SharedMemory::check_ordinary(uint32_t thread, const Write& last, const char* access) const {
  if (last.by == Write::By::Mbarrier) {
    report_race(access, "touches the mbarrier that was made", last.event.line);
  }
  if (last.by == Write::By::Copy && !order_.has_seen(thread, last.event)) {
    report_race(access, "comes before the wait for the copy", last.event.line);
  }
}

void SharedMemory::check_asynchronous(uint32_t thread, const Write& last,
                                      const char* access) const {
  check_ordinary(thread, last, access);
  if (last.by == Write::By::CpAsync) report_race(access, "comes before the wait for a cp.async");
  if (last.by != Write::By::Thread) return;
  const std::vector<Event>& fences = fences_[last.event.actor];
  if (fences.size() <= last.event.time || !order_.has_seen(thread, fences[last.event.time])) {
    report_race(access,
                "follows a write with no fence.proxy.async in its thread and then a barrier");
  }
}

void SharedMemory::check_wgmmas_done(uint32_t thread, const Reads& reads,
                                     const char* access) const {
  for (const Event& read : reads.by_wgmma) {
    if (read.time == 0 || order_.has_seen(thread, read)) continue;
    report_race(access, "overwrites a tile of the unfinished wgmma", read.line);
  }
}

void SharedMemory::load(uint32_t thread, uint32_t address, uint32_t bytes) {
  const uint32_t first = offset_of(address, bytes);
  for (uint32_t at = first; at < first + bytes; ++at) {
    check_ordinary(thread, writes_[at], "a read of shared memory");
  }
  const Event now = order_.now(thread);
  for (uint32_t chunk = first / kChunk; chunk * kChunk < first + bytes; ++chunk) {
    std::vector<Event>& reads = reads_[chunk].by_threads;
    if (!reads.empty() && order_.all_have_seen(reads.back())) reads.clear();
    if (reads.empty() || reads.back() != now) reads.push_back(now);
  }
}

void SharedMemory::store(uint32_t thread, uint32_t address, uint32_t bytes, bool has_landed) {
  const char* const access = "a write to shared memory";
  const Write write{has_landed ? Write::By::Thread : Write::By::CpAsync,
                    {thread, static_cast<uint32_t>(fences_[thread].size())}};
  const uint32_t first = offset_of(address, bytes);
  for (uint32_t at = first; at < first + bytes; ++at) {
    check_ordinary(thread, writes_[at], access);
    writes_[at] = write;
  }
  for (uint32_t chunk = first / kChunk; chunk * kChunk < first + bytes; ++chunk) {
    check_wgmmas_done(thread, reads_[chunk], access);
  }
}

void SharedMemory::fence(uint32_t thread) { fences_[thread].push_back(order_.now(thread)); }

const std::byte* SharedMemory::lend_to_wgmma(uint32_t warpgroup, uint32_t address,
                                             const Event& done) {
  const uint32_t first = offset_of(address, kChunk);
  for (const Write& write : std::span(writes_).subspan(first, kChunk)) {
    if (done == last_wgmma_ && write == last_readable_) continue;
    for (uint32_t t = 0; t < kWarpgroupThreads; ++t) {
      check_asynchronous(warpgroup * kWarpgroupThreads + t, write, "a wgmma");
    }
    last_wgmma_ = done;
    last_readable_ = write;
  }
  reads_[first / kChunk].by_wgmma.at(warpgroup) = done;
  return &bytes_[first];
}

std::byte* SharedMemory::lend_to_copy(uint32_t thread, uint32_t address, const Event& done) {
  const uint32_t first = offset_of(address, kChunk);
  for (Write& write : std::span(writes_).subspan(first, kChunk)) {
    check_asynchronous(thread, write, "a copy");
    write = {Write::By::Copy, done};
  }
  Reads& reads = reads_[first / kChunk];
  check_wgmmas_done(thread, reads, "a copy");
  for (const Event& read : reads.by_threads) {
    require(order_.has_seen(thread, read), "a copy overwrites what a thread may still be reading");
  }
  reads.by_threads.clear();
  return &bytes_[first];
}

void SharedMemory::hold_mbarrier(uint32_t thread, uint32_t address, int line) {
  require(address % kMbarrierBytes == 0, "a misaligned mbarrier");
  store(thread, address, kMbarrierBytes, true);
  std::fill_n(&writes_[address - kSharedBase], kMbarrierBytes,
              Write{Write::By::Mbarrier, {.line = line}});
}

void SharedMemory::free_mbarrier(uint32_t address) {
  std::fill_n(&writes_[offset_of(address, kMbarrierBytes)], kMbarrierBytes, Write{});
}

}  // namespace tenter::runtime::emulator
