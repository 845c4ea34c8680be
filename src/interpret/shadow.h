// Memory that remembers who last touched each element, and the clock that says who ran at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace tenter::interpret {

/// When an access was made, and by which thread of a block.
struct Stamp {
  static constexpr uint64_t kManyThreads = 0xffff;
  static constexpr uint64_t kLoader = 0xfffe;  ///< its Handover orders it with the other threads
  uint64_t time : 48 = 0;
  uint64_t thread : 16 = 0;
};

/// Where the interpreter is. It runs everything in order, and this says what might not have been.
struct Clock {
  /// A parallel loop, or the blocks of a launch: its earlier iterations ran in [begin, current).
  struct Fork {
    uint64_t begin, current;
  };

  Stamp now = {1, 0};
  std::vector<Fork> forks = {};
  uint64_t last_barrier = 0;  ///< or the start of the block; 0 outside a launch

  /// Moves time on, and returns it.
  uint64_t tick() { return ++now.time; }
  /// Whether `earlier` was another iteration of an enclosing fork.
  bool in_other_iteration(Stamp earlier) const;
  /// Whether `earlier` was another thread of this block, with no barrier since.
  bool in_other_thread(Stamp earlier) const {
    return last_barrier != 0 && earlier.time >= last_barrier && earlier.thread != now.thread &&
           earlier.thread != Stamp::kLoader && now.thread != Stamp::kLoader;
  }
  /// Whether nothing orders `earlier` before now.
  bool races_with(Stamp earlier) const {
    return in_other_thread(earlier) || in_other_iteration(earlier);
  }
};

/// The writes that raced with an earlier read, by memory and cell. Whether such a read mattered is
/// known only once it is poisoned, which takes a second run.
using LateWrites = std::multimap<std::pair<uint64_t, int64_t>, Clock>;

/// The history of each element of one piece of memory.
class Shadow {
 public:
  /// What is wrong with a read. kSound is nothing.
  enum Flaw : uint32_t { kSound, kUnwritten, kOverwritten, kRaced, kFlaws };

  /// What is known of one element.
  struct Cell {
    Stamp written = {}, read = {};
    uint32_t owner = 0;   ///< the buffer that wrote it, counted from 1
    uint32_t poison = 0;  ///< of the value that it holds
    bool atomic = false;  ///< of the last write
  };

  /// Forgets everything. `serial` names this memory in LateWrites.
  void reset(uint64_t serial, int64_t cells, uint32_t owner);
  /// The cell with this number.
  Cell& operator[](int64_t cell) { return cells_[cell]; }

  /// Notes a read through the buffer `owner`.
  Flaw read(int64_t cell, uint32_t owner, bool atomic, const Clock& clock, const LateWrites* known);
  /// Notes a write, and adds it to any `found` if it is late. False if it races with a write.
  bool write(int64_t cell, uint32_t owner, bool atomic, const Clock& clock, LateWrites* found);

 private:
  uint64_t serial_ = 0;
  std::vector<Cell> cells_;
};

}  // namespace tenter::interpret
