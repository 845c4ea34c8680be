// Staying usable while the process exits: in static destructors, and on threads that still run.
//
// No static of this library is ever destroyed: the linker redirects __cxa_atexit to a stub in
// at_exit.cpp. `atexit` works as usual. A thread_local must have no destructor.
#pragma once

namespace tenter::support {

/// From now on, the shared library that holds `address` never destroys the statics that it makes.
void keep_statics_of(const void* address);

/// Keeps LLVM usable while it lives: `exit` waits for it before destroying LLVM's statics.
class HoldExit {
 public:
  /// Takes the hold, unless `exit` has already passed that point.
  HoldExit();
  ~HoldExit();
  HoldExit(const HoldExit&) = delete;
  HoldExit& operator=(const HoldExit&) = delete;

  /// Whether it has the hold.
  bool is_held() const { return is_held_; }
  /// Without the hold, sleeps so that the process can end, and throws DeviceError if it does not.
  void require() const;

 private:
  bool is_held_;
};

}  // namespace tenter::support
