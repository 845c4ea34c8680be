// Which stages that depend on constants alone are worth storing for a kernel's whole life.
#pragma once

#include "schedule/state.h"

namespace tenter::autoschedule {

/// The stages that should stay at the root, where lowering takes them out of the call. Those that
/// only feed these are not among them, nor are those that cost a call nothing, such as a slice, or
/// little beside their size, such as a broadcast or unpacked 4-bit weights.
std::vector<size_t> constants_to_store(const scheduling::State& schedule);

}  // namespace tenter::autoschedule
