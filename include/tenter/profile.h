// Where a CPU kernel's time goes.
#pragma once

#include <string>
#include <vector>

#include "tenter/kernel.h"

#pragma GCC visibility push(default)
namespace tenter {

/// The elapsed time of one stage in one call, without the stages inside it.
struct StageTime {
  std::string stage;  ///< its name
  double seconds;     ///< its time
};

/// Compiles `function`, calls it on `arguments` once to warm up, and times `calls` more calls. Then
/// samples further calls, for up to a second, to share that time out. The slowest stage is first.
std::vector<StageTime> profile(const Function& function, const std::vector<Array>& arguments,
                               int calls = 10, const Target& target = Target::host());

}  // namespace tenter
#pragma GCC visibility pop
