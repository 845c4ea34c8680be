// Automatic schedules for scans. A scan is one kernel, and is scheduled before the other stages.
//
// The dimensions whose indices never meet in a step cut it into tiles, each of which runs through
// all the steps alone. That is where threads, lanes and states in registers come from.
#pragma once

#include "autoschedule/sketch.h"

namespace tenter::autoschedule {

/// A stored stage that runs in a scan's loops.
struct StepStage {
  size_t stage;
  Tensor tensor;          ///< its first result
  Definition definition;  ///< with the inlined stages expanded
  /// For a state or a reader that has joined the scan, its dimension for the steps.
  std::optional<size_t> position = {};
  /// For each of the lead's dimensions, the one of its own that is cut with it.
  std::vector<std::optional<size_t>> follows = {};
  double element_bytes = 0;  ///< of all its results
  double runs = 1;           ///< in each step; more than once in an inner scan
  bool is_recorded = false;  ///< whether it is written to memory for every step

  /// The extents that one step computes, for a tile with these extents of the lead.
  std::vector<double> region(const std::vector<double>& tile) const;
  /// The elements in that region, their size, and the times that the body runs for them.
  double elements(const std::vector<double>& tile) const;
  double bytes(const std::vector<double>& tile) const;
  double iterations(const std::vector<double>& tile) const;
  /// Whether it is a previous state.
  bool is_previous() const { return tensor->kind == ir::Operation::Kind::Previous; }
};

/// A scan as a scheduler sees it.
struct ScanKernel {
  ScanKernel(const scheduling::State& schedule, const Dataflow& flow,
             const scheduling::ScanState& scan);

  Axis step;
  std::vector<StepStage> stages;    ///< the lead first, and producers after their consumers
  std::vector<double> whole;        ///< the lead's extents, with 1 for the steps
  std::vector<size_t> independent;  ///< the lead's dimensions that may be cut

  const StepStage& lead() const { return stages[0]; }
  /// The tile with one index of each independent dimension.
  std::vector<double> smallest_tile() const;
  /// How many tiles of these extents there are.
  double tiles(const std::vector<double>& tile) const;
  /// The bytes that such a tile keeps: its states, and the stages of a step.
  double bytes(const std::vector<double>& tile) const;
  /// Whether a read in `reader` moves from step to step.
  bool is_stream(const StepStage& reader, const Expr& read) const;
  /// The dimension that should be innermost in a copy of what `read` reads, if every step reads it
  /// alike, and with a stride along `axis`.
  std::optional<size_t> dimension_to_transpose(const StepStage& reader, const Expr& read,
                                               const Axis& axis) const;
};

/// Whether `reader` reads more than a few fixed steps of a scan's `result`.
bool reads_every_step(const Definition& reader, const Tensor& result, size_t position);

/// Makes a copy of `tensor`, which the stages of `kernel` then read.
Stage copy_for(Schedule& schedule, const ScanKernel& kernel, const Tensor& tensor);

/// Carries the stage of `tensor` along its whole axis, if it is a prefix. Its loops stay plain.
void carry_whole(Schedule& schedule, const Tensor& tensor);

/// Schedules each scan in which no stage has steps yet. Returns what is then left open.
Freedoms schedule_scans(Schedule& schedule, const Freedoms& freedoms, const Machine& machine,
                        Trial& trial);

/// The parts of that for each kind of machine. A GPU's takes the inner scans too.
void schedule_scan_for_cpu(Schedule& schedule, const ScanKernel& kernel, const Machine& machine,
                           Trial& trial);
void schedule_scan_for_gpu(Schedule& schedule, const ScanKernel& kernel, const Machine& machine,
                           Trial& trial);

}  // namespace tenter::autoschedule
