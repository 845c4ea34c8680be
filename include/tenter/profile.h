// Where a CPU kernel's time goes.
#pragma once

#include <string>
#include <vector>

#include "tenter/kernel.h"

namespace tenter {

/// The time of one stage in one call: summed over threads, and without the stages inside it.
struct StageTime {
  std::string stage;
  double seconds;
};

/// Compiles `function` with a clock in each stage, calls it on `arguments` once to warm up and then
/// `calls` times, and returns the mean time of each stage, the slowest first.
std::vector<StageTime> profile(const Function& function, const std::vector<Array>& arguments,
                               int calls = 10, const Target& target = Target::host());

}  // namespace tenter
