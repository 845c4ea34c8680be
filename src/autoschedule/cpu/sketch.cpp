// The automatic schedule for CPUs: partitions the stages into kernels, and gives each stage the
// cheapest of its candidates.
#include <algorithm>

#include "autoschedule/cpu/group_prices.h"
#include "autoschedule/cpu/layouts.h"
#include "autoschedule/cpu/options.h"
#include "autoschedule/cpu/steps.h"
#include "autoschedule/merge.h"
#include "autoschedule/partition.h"
#include "autoschedule/sketch.h"
#include "autoschedule/sort_by.h"
#include "tenter/auto_schedule.h"

namespace tenter::autoschedule::cpu {
namespace {

// A stage's nest, and how often it runs.
struct Run {
  Candidate candidate;
  Shape tiles = {};  // along each dimension that its group cuts
  double tile_bytes = 0;
};

Cycles time_of(const std::vector<Run>& runs, const target::Core& core) {
  Cycles cycles = 0;
  for (const auto& [candidate, cuts, tile_bytes] : runs) {
    const double tiles = estimate(cuts);
    cycles +=
        tiles *
        price(at_assumed_sizes(candidate), {core, 1, !cuts.empty(), tiles, tile_bytes}).one_thread;
  }
  return cycles;
}

class Sketch {
 public:
  Sketch(Schedule& schedule, const Freedoms& freedoms, const Machine& machine, Trial& trial)
      : schedule_(schedule),
        state_(*schedule.operator->()),
        trial_(trial),
        core_(target::core_of(machine)),
        threads_(target::threads_of(machine)),
        flow_(state_),
        freedoms_(freedoms) {}

  TimeModel run() {
    rough_.lay_out(choose_layouts(state_, flow_, freedoms_, rough_, core_));
    GroupPrices prices(state_, rough_, core_, threads_);
    const std::vector<Group> groups = partition(state_, flow_, freedoms_, prices);
    for (const Group& group : groups) {
      if (group.stages.size() == 1 && freedoms_.may_move(group.stages[0]))
        alone_.insert(group.stages[0]);
    }
    for (const Group& group : groups) {
      if (state_.stages[group.stages[0]].is_inlined) continue;
      const KernelScope kernel(state_, with_absorbed(group.stages), rough_.layouts());
      for (const size_t stage : group.stages) take_layout(stage);
      if (group.stages.size() == 1) {
        schedule_alone(group.stages[0]);
      } else {
        schedule_group(group);
      }
    }
    std::ranges::reverse(schedule_->expected);
    return [core = core_, runs = std::move(runs_)] { return time_of(runs, core); };
  }

 private:
  Tensor tensor_of(size_t stage) const { return state_.stages[stage].results[0]; }

  // Not before its turn, since a map with a layout could no longer be absorbed.
  void take_layout(size_t stage) {
    const auto found = rough_.layouts().find(tensor_of(stage));
    if (found == rough_.layouts().end()) return;
    Stage own = schedule_[tensor_of(stage)];
    std::vector<Axis> dimensions;
    for (const size_t d : found->second) dimensions.push_back(own.axes()[d]);
    own.store_as(dimensions);
  }

  // The stored maps that only this stage reads. A packed copy could compute them instead.
  std::vector<Tensor> absorbed_by(size_t stage) const {
    std::vector<Tensor> maps;
    for (const Tensor& input : state_.stages[stage].definition.inputs()) {
      const auto found = state_.stage_index.find(input);
      if (found == state_.stage_index.end() || !alone_.contains(found->second)) continue;
      const scheduling::StageState& producer = state_.stages[found->second];
      if (!producer.definition.reduction() && !producer.is_output && producer.results.size() == 1 &&
          flow_.readers[found->second].size() == 1) {
        maps.push_back(input);
      }
    }
    return maps;
  }

  // Whether such a map is a kernel of its own is its reader's choice, so it counts as a part of
  // that.
  std::vector<size_t> with_absorbed(const std::vector<size_t>& stages) const {
    std::vector<size_t> all = stages;
    for (const size_t stage : stages) {
      if (!state_.stages[stage].definition.reduction()) continue;
      for (const Tensor& map : absorbed_by(stage)) all.push_back(state_.stage_index.at(map));
    }
    return all;
  }

  std::vector<Candidate> candidates(size_t stage, const Region& region, const Setting& setting) {
    std::vector<Candidate> ranked = best_nests(
        region ? best_tiles(normalised_spaces(state_, stage, region, rough_.layouts()), setting)
               : rough_.tiles(stage),
        setting);
    // With too few results to share out, the threads share the terms.
    const Price& best = ranked[0].price;
    const Cycles ideal = best.one_thread / setting.threads + core_.wake_cycles;
    if (setting.is_in_tile || 3 * ideal > 2 * best.all_threads) return ranked;
    const double pieces = 4 * setting.threads;
    const std::optional<Space> partial =
        with_partial_results(state_, stage, pieces, rough_.layouts());
    if (!partial) return ranked;
    const Cycles combining =
        partial->results[0].tensor_bytes / core_.caches[1].fill_bytes_per_cycle;
    for (Candidate& next : best_nests(best_tiles({*partial}, setting), setting)) {
      next.price.one_thread += combining;
      next.price.all_threads += combining;
      ranked.push_back(std::move(next));
    }
    sort_by(ranked, [](const Candidate& c) { return c.price.cost(); });
    return ranked;
  }

  Nest schedule_stage(size_t stage, const std::vector<Axis>& axes, const Region& region,
                      Setting setting, const std::optional<Place>& tile) {
    setting.absorbed = absorbed_by(stage);
    setting.constant_bytes = arguments_.constants;
    std::vector<Candidate> ranked = candidates(stage, region, setting);
    if (const Guide* guide = Guide::present(); guide != nullptr && guide->wants_all_options())
      add_runners_up(ranked, normalised_spaces(state_, stage, region, rough_.layouts()), setting);
    const Candidate& chosen = pick(ranked, trial_, stage, "nest", option_of_nest);
    Nest nest = take_steps(schedule_, tensor_of(stage), axes, chosen, setting);
    for (const Packing& packing : chosen.packings) {
      const Operand& operand = chosen.space->operands[packing.operand];
      const Tensor source = operand.access.tensor;
      if (nest.operands[packing.operand] != source) continue;  // as another operand
      if (std::ranges::count(setting.absorbed, source) > 0 && !operand.is_read_elsewhere &&
          copies_once(chosen, packing) && (!packing.depth || !setting.is_in_tile)) {
        schedule_[source].compute_inline();
      }
      std::ranges::replace(nest.operands, source,
                           pack(schedule_, nest, packing, setting, tile, rough_.layouts()));
    }
    return nest;
  }

  void schedule_alone(size_t stage) {
    const Setting setting{core_, threads_};
    const Nest nest = schedule_stage(stage, schedule_[tensor_of(stage)].loops(), {}, setting, {});
    add_memory_hints(schedule_, {nest}, setting, arguments_, trial_, stage);
    runs_.push_back({nest.candidate});
    schedule_->expected.push_back(
        {{stage}, nest.candidate.price.one_thread, nest.candidate.price.bound});
    if (nest.tensor == tensor_of(stage)) return;
    // What is left of the stage combines the partial results.
    Stage rest = schedule_[tensor_of(stage)];
    std::vector<Axis> axes = rest.axes();
    axes.push_back(rest.reduce_axes()[0]);
    const std::vector<Space> plain{plain_space(state_, stage, {}, rough_.layouts())};
    take_steps(schedule_, tensor_of(stage), axes,
               best_nests(best_tiles(plain, setting), setting)[0], setting);
  }

  void schedule_group(const Group& group) {
    const size_t root = group.stages[0];
    const Tiling& tiling = pick(group.tilings, trial_, root, "tile", option_of_tiling);
    Stage stage = schedule_[tensor_of(root)];
    std::vector<Axis> outer, inner = stage.loops();
    Shape cuts;
    const Shape shape = state_.stages[root].definition.shape;
    for (size_t d = 0; d < shape.size(); ++d) {
      const auto size = static_cast<int64_t>(tiling.regions[0][d]);
      if (size >= analysis::estimate(shape[d])) continue;
      const auto [tiles, within] = stage.split(inner[d], size);
      outer.push_back(tiles);
      cuts.push_back(tiles.extent());
      inner[d] = within;
    }
    const Place tile{stage.reorder(concatenated(outer, inner)), fused(stage, outer)};
    if (tiling.cost > 2 * core_.wake_cycles) stage.parallel(tile.loop);

    Setting setting{core_, 1, true, tiling.tiles, tiling.bytes};
    for (size_t m = 1; m < group.stages.size(); ++m) {
      const std::vector<Tensor>& results = state_.stages[group.stages[m]].results;
      setting.in_tile.insert(setting.in_tile.end(), results.begin(), results.end());
    }
    std::vector<Nest> nests{schedule_stage(root, inner, tiling.regions[0], setting, tile)};
    for (size_t m = 1; m < group.stages.size(); ++m) {
      Stage member = schedule_[tensor_of(group.stages[m])];
      member.compute_at(stage, tile.loop);
      nests.push_back(
          schedule_stage(group.stages[m], member.loops(), tiling.regions[m], setting, tile));
    }
    add_memory_hints(schedule_, nests, setting, arguments_, trial_, root);

    for (const Nest& nest : nests) runs_.push_back({nest.candidate, cuts, tiling.bytes});
    const auto time = [](const Nest& nest) { return nest.candidate.price.one_thread; };
    const Price& slowest = std::ranges::max_element(nests, {}, time)->candidate.price;
    schedule_->expected.push_back({group.stages, tiling.one_thread,
                                   tiling.is_bound_by_misses ? "cache misses" : slowest.bound});
  }

  Schedule& schedule_;
  const scheduling::State& state_;
  Trial& trial_;
  target::Core core_;
  double threads_;
  RoughPrices rough_{state_, core_};
  ArgumentBytes arguments_ = argument_bytes(state_);
  Dataflow flow_;
  const Freedoms& freedoms_;
  std::vector<Run> runs_;
  std::unordered_set<size_t> alone_;  // the stages that are kernels of their own
};

}  // namespace
}  // namespace tenter::autoschedule::cpu

tenter::autoschedule::TimeModel tenter::autoschedule::sketch_for_cpu(Schedule& schedule,
                                                                     const Freedoms& freedoms,
                                                                     const Machine& machine,
                                                                     Trial& trial) {
  hoist_by_cost(schedule, freedoms, kCostOfStoring);
  inline_cheap_maps(schedule);
  box_triangles(schedule, freedoms);
  fuse_epilogues(schedule, freedoms);
  fuse_siblings(schedule, freedoms);
  return cpu::Sketch(schedule, freedoms, machine, trial).run();
}
