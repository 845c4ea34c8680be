// Merges and compares vector clocks.
#include "runtime/emulator/ordering.h"

#include <algorithm>

namespace tenter::runtime::emulator {
namespace {

bool covers(const Clock& clock, const Event& event) {
  return event.time <= (event.actor < clock.size() ? clock[event.actor] : 0);
}

void merge_clock(Clock& into, const Clock& from) {
  if (into.size() < from.size()) into.resize(from.size());
  uint32_t* known = into.data();
  for (const uint32_t time : from) {
    if (*known < time) *known = time;
    ++known;
  }
}

}  // namespace

Ordering::Ordering(uint32_t threads) : clocks_(threads), actors_(threads) {
  for (uint32_t thread = 0; thread < threads; ++thread) acquire(thread, Event{thread, 1});
}

bool Ordering::has_seen(uint32_t thread, const Event& event) const {
  return covers(clocks_[thread], event);
}

bool Ordering::all_have_seen(const Event& event) const { return covers(at_last_barrier_, event); }

void Ordering::release(uint32_t thread, Clock& clock) {
  merge_clock(clock, clocks_[thread]);
  ++clocks_[thread][thread];
}

void Ordering::acquire(uint32_t thread, const Clock& clock) { merge_clock(clocks_[thread], clock); }

void Ordering::acquire(uint32_t thread, const Event& event) {
  Clock& clock = clocks_[thread];
  if (clock.size() <= event.actor) clock.resize(event.actor + 1);
  clock[event.actor] = std::max(clock[event.actor], event.time);
}

void Ordering::meet(std::span<const uint32_t> threads) {
  Clock all;
  for (const uint32_t thread : threads) merge_clock(all, clocks_[thread]);
  for (const uint32_t thread : threads) {
    clocks_[thread] = all;
    ++clocks_[thread][thread];
  }
  if (threads.size() == clocks_.size()) at_last_barrier_ = std::move(all);
}

}  // namespace tenter::runtime::emulator
