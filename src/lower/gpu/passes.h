// The passes that only GPU targets run. The table in lower/passes.cpp gives their order.
#pragma once

#include "lower/passes.h"

namespace tenter::lowering {

// Each pass is a file of its name, which opens with the invariant that it leaves.
Function check_gpu_schedule(const Function& function, const Machine& machine);
Function sink_virtual_threads(const Function& function, const Machine& machine);
Function tensorize(const Function& function, const Machine& machine);
Function hand_over(const Function& function, const Machine& machine);
Function form_launches(const Function& function, const Machine& machine);
Function pipeline(const Function& function, const Machine& machine);
Function keep_in_flight(const Function& function, const Machine& machine);
Function plan_shared_memory(const Function& function, const Machine& machine);
Function place_barriers(const Function& function, const Machine& machine);
Function check_launches(const Function& function, const Machine& machine);
Function branch_at_selects(const Function& function, const Machine& machine);

/// `function` with `change` applied to each statement that `form_launches` will make a kernel.
Function map_kernels(
    const Function& function,
    const std::function<ir::Stmt(const ir::Stmt&, const std::string& name)>& change);
/// `fill`, a Produce, with each store that only copies global memory made asynchronous.
ir::Stmt with_async_copies(const ir::Stmt& fill);

}  // namespace tenter::lowering
