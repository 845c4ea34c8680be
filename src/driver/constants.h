// The constants that a kernel holds. They are worked out on this machine's CPU, whatever the
// target.
#pragma once

#include <map>
#include <mutex>

#include "ir/stmt.h"

namespace tenter::driver {

/// Runs the setup of `function`, and returns an array on the CPU for each of its `held_buffers`.
std::vector<Array> run_setup(const Function& function);

/// Those arrays. A GPU kernel's leave the CPU at its first call, and each GPU gets a copy.
class HeldArrays {
 public:
  /// From what `run_setup` returned.
  explicit HeldArrays(std::vector<Array> on_cpu) : on_cpu_(std::move(on_cpu)) {}

  /// The arrays on `device`; for a GPU, on the one that this thread uses.
  const std::vector<Array>& on(Device device) const;

 private:
  mutable std::vector<Array> on_cpu_;
  mutable std::mutex copying_;
  mutable std::map<int, std::vector<Array>> on_gpu_;
};

}  // namespace tenter::driver
