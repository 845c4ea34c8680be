// The passes that only GPU targets run. Each is a file of its name.
#pragma once

#include "lower/passes.h"

namespace tenter::lowering {

/// Refuses root stages that bind nothing, and loops for CPU threads.
Function check_gpu_schedule(const Function& function, const Machine& machine);
/// Turns virtual threads into unrolled loops around single statements.
Function sink_virtual_threads(const Function& function, const Machine& machine);
/// Puts Matrix loops on the matrix units.
Function tensorize(const Function& function, const Machine& machine);
/// Gives the stages of bulk pipelines to a loader.
Function hand_over(const Function& function, const Machine& machine);
/// Turns each root stage into a Launch.
Function form_launches(const Function& function, const Machine& machine);
/// Fills pipelined stages ahead of their use.
Function pipeline(const Function& function, const Machine& machine);
/// Puts off the wait for a warpgroup's instructions.
Function keep_in_flight(const Function& function, const Machine& machine);
/// Gives each Shared buffer its place.
Function plan_shared_memory(const Function& function, const Machine& machine);
/// Orders the accesses to shared memory.
Function place_barriers(const Function& function, const Machine& machine);
/// Refuses launches that the device cannot run.
Function check_launches(const Function& function, const Machine& machine);
/// Takes the selects between loads out of vector loops.
Function branch_at_selects(const Function& function, const Machine& machine);

/// `function` with `change` applied to each statement that `form_launches` will make a kernel.
Function map_kernels(
    const Function& function,
    const std::function<ir::Stmt(const ir::Stmt&, const std::string& name)>& change);
/// `fill`, a Produce, with each store that only copies global memory made asynchronous.
ir::Stmt with_async_copies(const ir::Stmt& fill);

}  // namespace tenter::lowering
