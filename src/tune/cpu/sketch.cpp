// The automatic schedule for CPUs.
#include "tune/sketch.h"
#include "tenter/auto_schedule.h"

namespace tenter::tuning {

void sketch_for_cpu(Schedule& schedule, const ir::Machine& /*machine*/, Trial& /*trial*/) {
  inline_cheap_maps(schedule);
}

}  // namespace tenter::tuning
