// Which stages that depend on constants alone are worth storing for a kernel's whole life.
#pragma once

#include "schedule/state.h"

namespace tenter::autoschedule {

/// The stages that should stay at the root, where lowering takes them out of the call. Those that
/// only feed these are not among them, nor are those that cost a call nothing, such as a slice, or
/// little beside their size, such as a broadcast or unpacked 4-bit weights.
std::vector<size_t> constants_to_store(const scheduling::State& schedule);

/// The bytes of the constants that a schedule is given.
double bytes_of_constants(const scheduling::State& schedule);
/// The bytes of its root stages that depend on those alone, such as packed copies.
double bytes_made_from_constants(const scheduling::State& schedule);

/// A held copy is a packed constant that a kernel makes once and keeps. While one of these lives,
/// it says whether this thread's prices may count such a copy as free.
class HeldCopies {
 public:
  explicit HeldCopies(bool are_free);
  HeldCopies(const HeldCopies&) = delete;
  ~HeldCopies();

  /// What the innermost says; with none, true.
  static bool are_free();

 private:
  bool were_free_;
};

}  // namespace tenter::autoschedule
