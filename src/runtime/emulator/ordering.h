// Happens-before within a block, as vector clocks. So a missing wait is found in whatever order the
// threads happen to run, and data can move as soon as an instruction is issued.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenter::runtime::emulator {

/// A point in one actor's history. An actor is a thread, an mbarrier (whose time counts its phases)
/// or a warpgroup's matrix unit (whose time counts its wgmmas). Time 0 is before the block started.
struct Event {
  uint32_t actor = 0, time = 0;
  int line = 0;  ///< of the instruction, for messages

  bool operator==(const Event&) const = default;
};

/// The latest known time of each actor; 0 for those past its end.
using Clock = std::vector<uint32_t>;

/// What each thread of a block is ordered after. Threads are the first actors.
class Ordering {
 public:
  /// For a block that has just started.
  explicit Ordering(uint32_t threads);

  /// The number of a new actor.
  uint32_t add_actor() { return actors_++; }
  /// The present moment of `thread`.
  Event now(uint32_t thread) const { return {thread, clocks_[thread][thread]}; }
  /// Whether `event` happens before what `thread` does next.
  bool has_seen(uint32_t thread, const Event& event) const;
  /// Whether `event` came before the last barrier of the whole block.
  bool all_have_seen(const Event& event) const;

  /// Adds all that `thread` has done and seen to `clock`.
  void release(uint32_t thread, Clock& clock);
  /// Orders `thread` after all that is in `clock`.
  void acquire(uint32_t thread, const Clock& clock);
  /// Orders `thread` after `event`.
  void acquire(uint32_t thread, const Event& event);
  /// A barrier among `threads`.
  void meet(std::span<const uint32_t> threads);

 private:
  std::vector<Clock> clocks_;
  Clock at_last_barrier_;
  uint32_t actors_;
};

}  // namespace tenter::runtime::emulator
