// What the model has chosen, as public steps.
#pragma once

#include "autoschedule/gpu/group_prices.h"
#include "autoschedule/sketch.h"

namespace tenter::autoschedule::gpu {

/// The stages that read an operand for a map, and so must read its copy instead.
using Readers = std::function<std::vector<Tensor>(const Tensor& operand)>;

/// Makes a stage a kernel of its own, or two if the nest has pieces.
void take_steps(Schedule& schedule, size_t stage, const Nest& nest, const Readers& readers,
                const Multiprocessor& chip);
/// Makes a group one kernel.
void take_steps(Schedule& schedule, const std::vector<size_t>& stages, const GroupPlan& plan);
/// Gives a stage that a step has made or rewritten the cheapest nest that needs no further stage.
void schedule_plainly(Schedule& schedule, const Tensor& tensor, const Multiprocessor& chip);

/// Gives each point of a scatter's domain a thread.
void spread_scatter(Schedule& schedule, size_t stage);
/// Schedules each product that fits the matrix units of a warp, with its epilogue.
void use_matrix_units(Schedule& schedule, const Freedoms& freedoms, const Machine& machine,
                      Trial& trial);

/// Makes `inner` a stage's innermost loops, in that order, and returns the others.
std::vector<Axis> move_inside(Stage stage, const std::vector<Axis>& inner);

}  // namespace tenter::autoschedule::gpu
