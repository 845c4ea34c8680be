// What lowering adds for a scan. Its stages are planned as attached stages are, but for this:
//
//   for each tile                      the lead's loops outside the steps
//     previous = initial               a buffer that holds the tile
//     for each step
//       the stages of the step
//       previous = next, for each state; and a slice of its result, if that step is read
//
// A state that is still read after its turn is written to a second buffer, and copied at the end.
#pragma once

#include "lower/nest_builder.h"
#include "schedule/relations.h"

namespace tenter::lowering {

/// Notes, for a lead that has its loops, what one step of one tile covers.
void plan_tile(Nest& lead, const scheduling::Iteration& iteration);
/// Sets the base and box of a follower to its slice of that, and returns its last element.
Tuple plan_slice(Nest& follower, size_t stage, const Plan& plan);
/// Shrinks the buffer of a state's result to the steps that `uses` read.
void fold_steps(Nest& member, const std::vector<Use>& uses);
/// Tells the state that replaces `previous`, which is read at `uses`, where to write.
void plan_replacement(const Nest& previous, const std::vector<Use>& uses, Plan& plan);
/// Refuses a nest whose place or bound loops do not fit the scans around it.
void check_scan(const Nest& nest, const Plan& plan);

/// The buffers of a scan's results that are stored.
std::vector<ir::Buffer> results_of_scan(const Nest& lead, const Plan& plan);
/// The statement of one state: for a lead, the whole scan.
ir::Stmt build_state(const NestBuilder& builder);

}  // namespace tenter::lowering
