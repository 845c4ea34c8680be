// What a back end hands to a Kernel.
//
// This folder is what finished code needs while it runs: arrays, threads, workspace and the CUDA
// driver. It is handed machine code or source text, and knows nothing of how those were made.
#pragma once

#include <span>
#include <string>

#include "tenter/kernel.h"

namespace tenter::runtime {

/// The arguments of one call, which has passed every check.
struct Call {
  std::span<void* const> data;      ///< the lowest element of each parameter
  std::span<const Device> devices;  ///< where each lies; a GPU kernel's scalars may be on the CPU
  std::span<const int64_t> sizes;   ///< the values of the function's sizes
};

/// Compiled code, ready to run from many threads at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Where its arrays must lie.
  virtual Device device() const = 0;
  /// Runs it. A failed Check throws its message as an ArgumentError.
  virtual void run(const Call& call) const = 0;
  /// Its text in one form, or a DeviceError if this back end has no such form.
  virtual std::string source(Code code) const = 0;
};

}  // namespace tenter::runtime
