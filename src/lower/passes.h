// The passes that take the readable loop IR of `lower` to what a back end translates.
#pragma once

#include <functional>
#include <string_view>

#include "ir/stmt.h"
#include "target/machine.h"

namespace tenter::lowering {

using target::Machine;

/// Is shown the IR after each pass.
using Observer = std::function<void(std::string_view pass, const Function& result)>;

/// Runs the passes for `machine` in order. In the result, "finished IR":
/// - no Select or Fail is left, so an expression is a plain DAG whose nodes may all be evaluated;
/// - no buffer is strided, and an access has one flat index, or none at rank 0;
/// - an Fma is of f32 or f64, and a back end fuses nothing else;
/// - no Unrolled loop is left;
/// - an Allocate has an arena, or else is small and of constant size.
/// For a CPU, loops are Serial, Vector or Parallel, and Parallel loops do not nest.
/// For a GPU, every store lies in a Launch, and loops are Serial, Vector or UnrollHint.
Function finish(const Function& function, const Machine& machine, const Observer& observe = {});

// Each pass is a file of its name, which opens with the invariant that it leaves.
Function check_cpu_schedule(const Function& function, const Machine& machine);
Function place_fmas(const Function& function, const Machine& machine);
Function resolve_tails(const Function& function, const Machine& machine);
Function tensorize_for_cpu(const Function& function, const Machine& machine);
Function unroll(const Function& function, const Machine& machine);
Function mask_loads(const Function& function, const Machine& machine);
Function apply_strides(const Function& function, const Machine& machine);
Function flatten(const Function& function, const Machine& machine);
Function plan_storage(const Function& function, const Machine& machine);
Function transpose_tiles(const Function& function, const Machine& machine);

/// The part of `plan_storage` that a graph's caller needs: `allocate`, which is at the root of
/// `function`, with all of its buffers in a CPU's arena.
ir::Stmt in_arena(ir::Allocate allocate, const Function& function);

}  // namespace tenter::lowering
