// What TENTER_DUMP writes. Each function here does nothing unless that variable names a folder.
#pragma once

#include "tenter/kernel.h"
#include "tenter/schedule.h"

namespace tenter::driver {

/// Writes the definition and the schedule that `function` was lowered from.
void dump_schedule(const Schedule& schedule, const Function& function);
/// Writes `function`, and the IR after each pass up to one that refuses it.
void dump_passes(const Function& function, const Target& target);
/// Writes each form of a kernel's final code.
void dump_code(const Kernel& kernel, const Target& target);

}  // namespace tenter::driver
