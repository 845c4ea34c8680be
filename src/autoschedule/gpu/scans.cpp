// A scan on a GPU is one launch. A tile belongs to one thread if its states fit the registers, and
// else to one block, in shared memory. A scan that cannot be cut so small runs in a single block.
#include "autoschedule/scans.h"

#include <algorithm>

#include "autoschedule/numbers.h"
#include "ir/scan.h"
#include "target/gpu.h"

namespace tenter::autoschedule::gpu {
namespace {

constexpr int64_t kScanThreads = 256;  // in a block, where there is work for them
constexpr double kBytesInRegisters = 255 * 4;
constexpr int64_t kMostUnrolledInStep = 512;

// A power of two, from a warp to a block.
int64_t threads_for_scan(double work) {
  const double threads = std::clamp<double>(work, target::kWarp, kScanThreads);
  return next_power_of_two(static_cast<int64_t>(threads));
}

// The most bytes that one tile keeps; infinite if that depends on sizes.
double bytes_of_tile(const ScanKernel& kernel) {
  const std::vector<double> tile = kernel.smallest_tile();
  double bytes = 0;
  for (const StepStage& stage : kernel.stages) {
    for (size_t d = 0; d < stage.definition.shape.size() && !stage.position; ++d) {
      if (stage.definition.shape[d].as_int().value_or(0) == 0 &&
          std::ranges::count(stage.follows, d) == 0)
        return INFINITY;
    }
    // A state may need a second buffer.
    if (!stage.position) bytes += stage.bytes(tile) * (stage.is_previous() ? 2 : 1);
  }
  return bytes;
}

// The independent dimensions as one loop, outside the steps.
Axis loop_over_tiles(Stage lead, const ScanKernel& kernel) {
  std::vector<Axis> outer;
  for (const size_t d : kernel.independent) outer.push_back(kernel.lead().definition.axes[d]);
  return fused(lead.reorder(concatenated(outer, all_but(lead.loops(), outer))), outer);
}

// The threads take the elements of a stage, or the terms if it has hardly any elements.
void share_step_stage(Schedule& schedule, const StepStage& own, double elements, int64_t threads) {
  const scheduling::StageState& state = schedule->stages[own.stage];
  const Definition& definition = own.definition;
  if (definition.is<ir::Scatter>() || definition.carry()) return;
  Stage stage = schedule[own.tensor];
  const std::vector<Axis> domain = domain_axes(definition);
  if (!domain.empty() && elements * target::kWarp <= static_cast<double>(points({domain.back()})) &&
      elements < target::kWarp && has_plain_bounds(definition) && definition.laws().is_trusted) {
    stage.bind(stage.split(domain.back(), threads)[1], Gpu::ThreadX);
    return;
  }
  std::vector<Axis> inner;
  for (const size_t loop : state.loops) {
    if (state.axes[loop].axis_kind == ir::AxisKind::Ordered) inner.clear();
    if (state.axes[loop].axis_kind == ir::AxisKind::Spatial) inner.push_back(state.axes[loop].axis);
  }
  if (!inner.empty()) stage.bind(stage.split(fused(stage, inner), threads)[1], Gpu::ThreadX);
}

// Neighbouring threads should read neighbouring weights.
void transpose_weights(Schedule& schedule, const ScanKernel& kernel) {
  std::unordered_set<Tensor> copied;
  for (const StepStage& stage : kernel.stages) {
    if (!stage.definition.is<ir::Reduce>() || stage.definition.axes.empty()) continue;
    for (const Expr& read : reads_in(stage.definition)) {
      const auto dimension =
          kernel.dimension_to_transpose(stage, read, stage.definition.axes.back());
      if (!dimension || !copied.insert(read->tensor()).second) continue;
      Stage copy = copy_for(schedule, kernel, read->tensor());
      std::vector<Axis> layout = ir::without(copy.axes(), *dimension);
      layout.push_back(copy.axes()[*dimension]);
      const auto [block, thread] =
          copy.split(fused(copy.store_as(layout).reorder(layout), layout), kScanThreads);
      copy.bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
    }
  }
}

}  // namespace
}  // namespace tenter::autoschedule::gpu

void tenter::autoschedule::schedule_scan_for_gpu(Schedule& schedule, const ScanKernel& kernel,
                                                 const Machine& machine, Trial& trial) {
  using namespace gpu;
  Stage lead = schedule[kernel.lead().tensor];
  const auto choose_threads = [&](double work) {
    return choose_knob(trial, kernel.lead().stage, "threads", threads_for_scan(work),
                       {32, 64, 128, 256, 512});
  };
  std::vector<double> tile = kernel.smallest_tile();
  const double tiles = kernel.tiles(tile), bytes = bytes_of_tile(kernel);
  double longest = 0;
  for (const StepStage& stage : kernel.stages) longest = std::max(longest, stage.iterations(tile));
  if (!kernel.independent.empty() && bytes <= kBytesInRegisters &&
      (longest <= 2 * target::kWarp || tiles >= machine.multiprocessors * kScanThreads)) {
    const auto [block, thread] =
        lead.split(loop_over_tiles(lead, kernel), choose_threads(tiles / machine.multiprocessors));
    lead.bind(block, Gpu::BlockX)
        .bind(thread, Gpu::ThreadX)
        .auto_unroll(thread, kMostUnrolledInStep);
    return;
  }

  const bool fits = bytes <= target::kPlainSharedBytes;
  if (!fits) tile = kernel.whole;
  if (fits && !kernel.independent.empty()) lead.bind(loop_over_tiles(lead, kernel), Gpu::BlockX);
  double widest = 0;
  for (const StepStage& stage : kernel.stages) widest = std::max(widest, stage.elements(tile));
  const int64_t threads = choose_threads(widest);
  for (const StepStage& stage : kernel.stages) {
    if (fits && !stage.position && !stage.definition.is<ir::Scan>())
      schedule[stage.tensor].set_scope(Scope::Shared);
    share_step_stage(schedule, stage, stage.elements(tile), threads);
  }
  transpose_weights(schedule, kernel);
}
