// From a chosen candidate to the steps of a schedule.
#pragma once

#include "autoschedule/cpu/candidate.h"
#include "autoschedule/sketch.h"

namespace tenter::autoschedule::cpu {

/// A loop of a stage.
struct Place {
  Stage stage;
  Axis loop;
};

/// A stage that has been given a candidate's loops.
struct Nest {
  Candidate candidate;
  Tensor tensor;            ///< the stage's first result, or that of its partial results
  std::vector<Axis> loops;  ///< one for each of the candidate's; those that were fused are equal
  std::vector<Tensor> operands = {};  ///< what each operand is read from: itself or its copy
};

/// Gives the stage of `tensor` a candidate's loops. `axes` are its loops for the plain space's
/// axes.
Nest take_steps(Schedule& schedule, const Tensor& tensor, const std::vector<Axis>& axes,
                const Candidate& candidate, const Setting& setting);

/// Makes the copy of one packing, and returns it. `tile` is the loop of the stage's group, if any.
Tensor pack(Schedule& schedule, const Nest& nest, const Packing& packing, const Setting& setting,
            const std::optional<Place>& tile, const Layouts& layouts = {});

/// Fuses enough of these adjacent spatial loops to feed the threads, and makes that parallel.
void run_in_parallel(Stage stage, const std::vector<Axis>& loops, double threads);

/// The sizes of a call's arrays, which share the last cache.
struct ArgumentBytes {
  double inputs = 0, outputs = 0;
  double constants = 0;  ///< which count among the inputs too
};
ArgumentBytes argument_bytes(const scheduling::State& schedule);

/// Adds the prefetches and streamed stores of one kernel. `nests` has its root first, whose stage
/// is `root` and owns the knobs.
void add_memory_hints(Schedule& schedule, const std::vector<Nest>& nests, const Setting& setting,
                      const ArgumentBytes& arguments, Trial& trial, size_t root);

}  // namespace tenter::autoschedule::cpu
