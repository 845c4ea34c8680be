// Serial numbers for the IR's objects, and deletion that does not recurse.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace tenter::ir {

/// A number that no variable, buffer or operation has had before.
inline uint64_t next_serial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

/// Deletes `object`. One that dies while another is being deleted waits its turn, so that a chain
/// of any length is freed without recursion.
template <class T>
void delete_in_turn(const T* object) {
  thread_local std::vector<const T*>* waiting = nullptr;
  if (waiting != nullptr) return waiting->push_back(object);
  std::vector<const T*> queue;
  waiting = &queue;
  delete object;
  while (!queue.empty()) {
    const T* next = queue.back();
    queue.pop_back();
    delete next;
  }
  waiting = nullptr;
}

}  // namespace tenter::ir
