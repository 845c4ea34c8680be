// What costs a kernel speed.
#pragma once

#include "inspect/work.h"
#include "tenter/kernel.h"

namespace tenter::inspect {

/// One cause of slowness.
struct Finding {
  std::string title;   ///< "Scalar loop", "Recomputed" or "Spills"
  std::string detail;  ///< where it is, how large, and the way out
};

/// Loops left scalar and stages recomputed, where they are a large part of the work, and spills.
std::vector<Finding> find_slowness(const Work& work, const Kernel& kernel, const Target& target);

}  // namespace tenter::inspect
