// What a schedule costs, counted without running it.
#pragma once

#include <tenter/tenter.h>

#include "inspect/work.h"
#include "support/deep_stack.h"

namespace tenter::testing {

/// The work of `auto_schedule` for a definition whose sizes are constants.
inline inspect::Work automatic_work(std::vector<Tensor> arguments,
                                    const std::vector<Tensor>& outputs,
                                    const Target& target = Target::host()) {
  arguments.insert(arguments.end(), outputs.begin(), outputs.end());
  const Schedule schedule = auto_schedule(outputs, target);
  const Function function = lower(schedule, arguments);
  return support::on_deep_stack(
      [&] { return inspect::count_work(*schedule.operator->(), function, {}); });
}

/// Its operations on values.
inline double operations_in(const inspect::Work& work) {
  return work.total(&inspect::StageWork::operations);
}

}  // namespace tenter::testing
