// Automatic schedules by way of the disk cache.
#pragma once

#include "target/machine.h"
#include "tenter/schedule.h"

namespace tenter::autoschedule {

/// `sketch` with its default knobs, or the same steps from the cache. Call it on the deep stack.
Schedule cached_sketch(const std::vector<Tensor>& outputs, const target::Machine& machine);

}  // namespace tenter::autoschedule
