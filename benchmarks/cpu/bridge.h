// Definitions that are written in Python, with bridge.py.
#pragma once

#include "definitions.h"

namespace benchmark {

/// Makes the calls of Tenter's functions that `describe` in bridge.py has listed in the job.
Definition read_definition(const Job& job);

}  // namespace benchmark
