// The life of an mbarrier, as the PTX manual gives it.
#include "runtime/emulator/mbarriers.h"

#include <utility>

#include "runtime/emulator/request.h"

namespace tenter::runtime::emulator {
namespace {

constexpr uint32_t kMaxMbarrierCount = (1 << 20) - 1;  // of arrivals, and of bytes

}  // namespace

void Mbarriers::Barrier::check_bytes() const {
  require(std::max(current.expected_bytes, current.copied_bytes) <= kMaxMbarrierCount,
          "more bytes than an mbarrier can count");
  if (current.arrivals < count || current.copied_bytes <= current.expected_bytes) return;
  throw Misuse(fmt::format("a wrong byte count: an mbarrier expects {} bytes, but copies bring {}",
                           current.expected_bytes, current.copied_bytes),
               0);
}

void Mbarriers::Barrier::check_no_copies() const {
  require(current.copied_bytes == 0, "no thread waits for the copy", current.copy_line);
}

Mbarriers::Barrier& Mbarriers::find(uint32_t thread, uint32_t address) {
  const auto found = barriers_.find(address);
  require(found != barriers_.end() && order_.has_seen(thread, found->second.made),
          "an mbarrier is used before its init, or with no barrier after that");
  return found->second;
}

void Mbarriers::init(uint32_t thread, uint32_t address, uint32_t count, int line) {
  require(count >= 1 && count <= kMaxMbarrierCount, "an mbarrier's count is not 1 to 2^20 - 1");
  require(!barriers_.contains(address), "a second init of an mbarrier, with no inval");
  memory_.hold_mbarrier(thread, address, line);
  barriers_.emplace(address, Barrier{count, order_.now(thread), {order_.add_actor(), 0}});
}

void Mbarriers::fence(uint32_t thread) {
  for (auto& [address, barrier] : barriers_) {
    if (barrier.made.actor == thread && !barrier.fenced) barrier.fenced = order_.now(thread);
  }
}

void Mbarriers::invalidate(uint32_t thread, uint32_t address) {
  find(thread, address).check_no_copies();
  barriers_.erase(address);
  memory_.free_mbarrier(address);
}

void Mbarriers::arrive(uint32_t thread, uint32_t address, uint32_t bytes) {
  Barrier& barrier = find(thread, address);
  Phase& phase = barrier.current;
  require(phase.arrivals < barrier.count && order_.has_seen(thread, barrier.last_end),
          "an arrival at an mbarrier comes before any wait for its previous phase");
  ++phase.arrivals;
  phase.expected_bytes += bytes;
  barrier.check_bytes();
  order_.release(thread, phase.released);
}

Event Mbarriers::count_copy(uint32_t thread, uint32_t address, uint64_t bytes, int line) {
  Barrier& barrier = find(thread, address);
  require(barrier.fenced && order_.has_seen(thread, *barrier.fenced),
          "a copy uses an mbarrier with no fence after its init");
  require(order_.has_seen(thread, barrier.last_end),
          "a copy comes before any wait for the previous phase of its mbarrier");
  barrier.current.copied_bytes += bytes;
  barrier.current.copy_line = line;
  barrier.check_bytes();
  return {barrier.last_end.actor, barrier.last_end.time + 1, line};
}

std::optional<bool> Mbarriers::try_wait(uint32_t thread, uint32_t address, uint32_t parity) {
  require(parity <= 1, "a parity that is not 0 or 1");
  Barrier& barrier = find(thread, address);
  if (parity != barrier.last_end.time % 2) {
    order_.acquire(thread, barrier.previous.released);
    order_.acquire(thread, barrier.last_end);
    return true;
  }
  const Phase& phase = barrier.current;
  if (phase.arrivals < barrier.count || phase.copied_bytes < phase.expected_bytes) return {};
  barrier.previous = std::exchange(barrier.current, {});
  ++barrier.last_end.time;
  return false;  // as if its time ran out just before, which shows up a caller with no loop
}

std::string Mbarriers::what_is_missing(uint32_t address) const {
  const Barrier& barrier = barriers_.at(address);
  const Phase& phase = barrier.current;
  return fmt::format("phase {} has {} of its {} arrivals, and {} of its {} bytes",
                     barrier.last_end.time, phase.arrivals, barrier.count, phase.copied_bytes,
                     phase.expected_bytes);
}

void Mbarriers::finish() const {
  for (const auto& [address, barrier] : barriers_) barrier.check_no_copies();
}

}  // namespace tenter::runtime::emulator
