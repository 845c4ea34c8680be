#include "tune/device_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "support/errors.h"

namespace tenter::tuning {
namespace {

// The open file, or -1 at the deadline. TMPDIR will not do: each job of a cluster has its own.
int lock_file(const std::string& name, Clock::time_point deadline) {
  const std::string path = fmt::format("/tmp/tenter-{}-{}", getuid(), name);
  const int file = open(path.c_str(), O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (file < 0) {
    refuse<DeviceError>("cannot open {}, by which measurements take turns: {}", path,
                        std::strerror(errno));
  }
  while (flock(file, LOCK_EX | LOCK_NB) != 0) {
    if (Clock::now() >= deadline) {
      close(file);
      return -1;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return file;
}

// Closing is not enough while a forked child has the file too.
void unlock_file(int file) {
  if (file < 0) return;
  flock(file, LOCK_UN);
  close(file);
}

}  // namespace

DeviceLock::DeviceLock(const std::string& device, Clock::time_point deadline) {
  // The next in line holds the queue's lock as it waits, so the last holder cannot jump ahead.
  const int queue = lock_file(device + ".queue", deadline);
  try {
    if (queue >= 0) file_ = lock_file(device + ".lock", deadline);
  } catch (...) {
    unlock_file(queue);
    throw;
  }
  unlock_file(queue);
}

DeviceLock::~DeviceLock() { unlock_file(file_); }

}  // namespace tenter::tuning
