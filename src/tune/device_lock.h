// Keeps a user's measurements on one device from disturbing each other, across processes.
#pragma once

#include <string>

#include "tune/channel.h"

namespace tenter::tuning {

/// A lock on a file in /tmp, which goes with the process that holds it.
class DeviceLock {
 public:
  /// Waits for its turn on the device with this name, until `deadline`.
  DeviceLock(const std::string& device, Clock::time_point deadline);
  DeviceLock(const DeviceLock&) = delete;
  DeviceLock& operator=(const DeviceLock&) = delete;
  ~DeviceLock();

  /// Whether it got its turn.
  bool is_held() const { return file_ >= 0; }

 private:
  int file_ = -1;
};

}  // namespace tenter::tuning
