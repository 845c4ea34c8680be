// A scan on a CPU: tiles on the threads, each of which keeps its states in registers or the nearest
// cache. Where an independent dimension runs along memory, every stage takes its lanes along that.
// Otherwise, and for products, each stage of the step is priced as in any other tile.
#include "autoschedule/scans.h"

#include <algorithm>
#include <numeric>

#include "autoschedule/cpu/steps.h"
#include "autoschedule/numbers.h"
#include "ir/scan.h"
#include "ir/walk.h"

namespace tenter::autoschedule::cpu {
namespace {

// With so many rows, a product's time no longer depends on where its weights lie.
constexpr double kRowsOfAProduct = 32;
// Threads share one step only if it takes so many times as long as waking them.
constexpr double kWakesInAStep = 8;

// How all the stages of a step use the vector lanes.
struct StepLanes {
  size_t dimension;  // of the lead
  int64_t width;     // of the vectors that run side by side
  // The steps run along memory, so a square of steps and lanes is loaded at once.
  bool is_transposed = false;
  std::vector<std::pair<Tensor, size_t>> copied = {};  // each with the dimension of the lanes
};

// An access that moves through memory from step to step.
struct StepStream {
  const StepStage* stage;
  Expr element;

  // In elements, along one of the lead's dimensions.
  std::optional<int64_t> stride(size_t dimension) const {
    const auto own = stage->follows[dimension];
    return own ? stride_of(element, stage->definition.axes[*own]) : 0;
  }
};

bool may_take_lanes(const Definition& definition) {
  return !definition.is<ir::Scatter>() && has_plain_bounds(definition) &&
         !has_inner_reduction(definition);
}

class ScanScheduler {
 public:
  ScanScheduler(Schedule& schedule, const ScanKernel& kernel, const Machine& machine, Trial& trial)
      : schedule_(schedule),
        kernel_(kernel),
        trial_(trial),
        core_(target::core_of(machine)),
        threads_(target::threads_of(machine)),
        steps_(static_cast<double>(points({kernel.step}))),
        lead_(schedule[kernel.lead().tensor]),
        step_loop_(kernel.step) {
    double widest = 4, largest_state = 0;  // narrower floats are computed in f32
    for (const StepStage& stage : kernel.stages) {
      widest = std::max<double>(widest,
                                stage.tensor.dtype().is_float() ? stage.tensor.dtype().bytes() : 0);
      if (!stage.definition.reduction())
        largest_state = std::max(largest_state, stage.elements(kernel.whole));
      for (const Expr& read : reads_in(stage.definition)) {
        if (kernel.is_stream(stage, read)) streams_.push_back({&stage, read});
      }
      if (stage.is_recorded)
        streams_.push_back({&stage, stage.tensor(Tuple(stage.definition.axes.begin(),
                                                       stage.definition.axes.end()))});
    }
    lanes_ = static_cast<int64_t>(core_.vector_bytes / widest);
    has_product_ = std::ranges::any_of(kernel.stages, [&](const StepStage& stage) {
      return stage.definition.reduction() &&
             stage.iterations(kernel.whole) > kShortLoop * largest_state;
    });
  }

  void run() {
    if (!has_product_) choose_lanes();
    choose_tile();
    const std::vector<Axis> inner = cut_into_tiles();
    Cycles cycles = 0;
    std::vector<size_t> scheduled;
    for (const StepStage& stage : kernel_.stages) {
      if (is_in_inner_scan(stage)) continue;
      const Cycles each = schedule_stage(
          stage, &stage == &kernel_.lead() ? inner : schedule_[stage.tensor].loops());
      cycles += each * kernel_.tiles(tile_) * (stage.is_previous() ? 1 : steps_);
      scheduled.push_back(stage.stage);
    }
    prefetch_streams();
    if (in_lanes_) {
      for (const auto& [tensor, dimension] : in_lanes_->copied) copy_in_lanes(tensor, dimension);
    }
    schedule_->expected.push_back({scheduled, cycles, "the steps of a scan"});
  }

 private:
  bool is_in_inner_scan(const StepStage& stage) const {
    return !stage.position &&
           (stage.definition.is<ir::Scan>() || !stage.tensor->steps.back().same_as(kernel_.step));
  }

  // A rough time, for deciding about threads.
  Cycles time_of(const StepStage& stage, const std::vector<double>& tile) const {
    const double operations = std::max(cost_of(body_of(stage.definition)), 1.0);
    return stage.iterations(tile) * operations / static_cast<double>(lanes_) /
           core_.arithmetic_per_cycle;
  }

  Cycles step_time(const std::vector<double>& tile) const {
    Cycles cycles = 0;
    for (const StepStage& stage : kernel_.stages) cycles += time_of(stage, tile);
    return cycles;
  }

  std::optional<int64_t> step_stride(const StepStream& stream) const {
    const auto own = stream.stage->position;
    return stride_of(stream.element, ir::uses(stream.element, kernel_.step)
                                         ? kernel_.step
                                         : stream.stage->definition.axes[own.value()]);
  }

  // A few vectors side by side hide each other's latency, unless too many lanes would be idle.
  int64_t width_for(double extent) const {
    constexpr double kRegistersOfAChain = 8, kMostIdle = 0.125;
    auto width = lanes_ * static_cast<int64_t>(core_.vector_registers / kRegistersOfAChain);
    const auto idle = [&] {
      return std::ceil(extent / static_cast<double>(width)) * static_cast<double>(width) / extent -
             1;
    };
    while (width > lanes_ && idle() > kMostIdle) width /= 2;
    return std::min(width, next_power_of_two(static_cast<int64_t>(extent)));
  }

  // A square of steps must be straight-line code, in which each state is one vector.
  bool may_transpose() const {
    const std::vector<double> tile = kernel_.smallest_tile();
    const double instructions =
        step_time(tile) * core_.arithmetic_per_cycle * static_cast<double>(lanes_ * lanes_);
    return instructions < core_.decoded_instructions / 4 &&
           std::ranges::all_of(
               kernel_.stages,
               [&](const StepStage& stage) {
                 return (stage.position || stage.is_previous()) && stage.iterations(tile) == 1 &&
                        !stage.definition.reduction();
               });
  }

  // Nothing if some access would then move lane by lane.
  std::optional<StepLanes> lanes_along(size_t d) const {
    StepLanes lanes{d, width_for(kernel_.whole[d])};
    for (const StepStream& stream : streams_) {
      if (std::abs(stream.stride(d).value_or(2)) <= 1) continue;
      if (std::abs(step_stride(stream).value_or(0)) != 1 || !may_transpose()) return std::nullopt;
      lanes.is_transposed = true;
      lanes.width = std::min(lanes.width, lanes_);
    }
    for (const StepStage& stage : kernel_.stages) {
      if (!stage.follows[d]) continue;
      const Axis& axis = stage.definition.axes[*stage.follows[d]];
      for (const Expr& read : reads_in(stage.definition)) {
        const auto dimension = kernel_.dimension_to_transpose(stage, read, axis);
        if (dimension && std::ranges::count(lanes.copied, read->tensor(),
                                            &std::pair<Tensor, size_t>::first) == 0)
          lanes.copied.emplace_back(read->tensor(), *dimension);
      }
    }
    return lanes;
  }

  void choose_lanes() {
    const auto preference = [&](const StepLanes& lanes) {
      return std::tuple(std::min(lanes.width, lanes_), !lanes.is_transposed, lanes.copied.empty());
    };
    for (const size_t d : kernel_.independent) {
      const std::optional<StepLanes> lanes = lanes_along(d);
      if (lanes && (!in_lanes_ || preference(*lanes) >= preference(*in_lanes_))) in_lanes_ = lanes;
    }
    // A few rows are no match for a long state.
    const double rest = kernel_.lead().elements(kernel_.smallest_tile());
    if (in_lanes_ && in_lanes_->width < lanes_ && rest > static_cast<double>(in_lanes_->width))
      in_lanes_.reset();
  }

  // Whether more of `d` in a tile makes its runs of memory longer, and not more in number.
  bool lengthens_runs(size_t d) const {
    return std::ranges::all_of(streams_, [&](const StepStream& stream) {
      return std::abs(stream.stride(d).value_or(0)) <= std::abs(step_stride(stream).value_or(0));
    });
  }

  // Smaller tiles would lose more on each thread than the other threads gain.
  double fewest_for_a_thread(Cycles step, bool is_long) const {
    if (has_product_) return is_long ? kRowsOfAProduct : 1;
    double bytes = 0;
    for (const StepStream& stream : streams_) bytes += estimated_bytes(stream.element->tensor());
    const bool waits_for_memory = bytes > core_.caches[1].bytes &&
                                  bytes / core_.caches[2].fill_bytes_per_cycle > step * steps_;
    return waits_for_memory ? core_.page_bytes / kernel_.lead().bytes(kernel_.smallest_tile()) : 1;
  }

  // A tile has enough elements to hide latency. It grows for longer runs of memory, or for the
  // reuse of weights, as long as it fits the cache and leaves work for every thread.
  void choose_tile() {
    tile_ = kernel_.smallest_tile();
    const double all = kernel_.tiles(tile_), each = kernel_.bytes(tile_);
    const Cycles step = step_time(kernel_.whole);
    double least =
        core_.latency_cycles * static_cast<double>(lanes_) / kernel_.lead().elements(tile_);
    double most = core_.caches[0].bytes / 2 / each;
    if (in_lanes_) least = std::max(least, static_cast<double>(in_lanes_->width));
    if (has_product_) least = most = std::max(kRowsOfAProduct, core_.caches[1].bytes / 4 / each);
    most = std::ldexp(
        std::max(least, most),
        static_cast<int>(choose_knob(trial_, kernel_.lead().stage, "tile", 0, {-2, -1, 1, 2})));
    const bool is_long = step > kWakesInAStep * core_.wake_cycles;
    const bool has_work = step * steps_ > 2 * core_.wake_cycles;
    if (has_work)
      most =
          std::min(most, std::max(std::ceil(all / threads_), fewest_for_a_thread(step, is_long)));
    if (in_lanes_ && in_lanes_->is_transposed) most = 1;

    std::vector<size_t> order(kernel_.independent.rbegin(), kernel_.independent.rend());
    if (in_lanes_)
      std::ranges::rotate(order.begin(), std::ranges::find(order, in_lanes_->dimension),
                          std::ranges::find(order, in_lanes_->dimension) + 1);
    double taken = 1;
    for (const size_t d : order) {
      const double unit =
          in_lanes_ && d == in_lanes_->dimension ? static_cast<double>(in_lanes_->width) : 1;
      const double room = (lengthens_runs(d) ? most : std::min(least, most)) / taken;
      const double units = std::ceil(kernel_.whole[d] / unit);
      const double pieces = std::ceil(units / std::max(std::floor(room / unit), 1.0));
      tile_[d] = unit * std::ceil(units / pieces);
      taken *= std::min(tile_[d], kernel_.whole[d]);
    }
    shares_steps_ = is_long && kernel_.tiles(tile_) < std::max(threads_, 2.0);
    shares_tiles_ = has_work && !shares_steps_;
  }

  // Returns the lead's loops within a step, one for each of its dimensions but the steps.
  std::vector<Axis> cut_into_tiles() {
    const Definition& lead = kernel_.lead().definition;
    std::vector<Axis> outer, inner;
    for (size_t d = 0; d < lead.axes.size(); ++d) {
      if (d == kernel_.lead().position) continue;
      inner.push_back(lead.axes[d]);
      if (!kernel_.lead().follows[d] || (lead.shape[d].as_int() && tile_[d] >= kernel_.whole[d]))
        continue;
      const auto [tiles, within] = lead_.split(lead.axes[d], static_cast<int64_t>(tile_[d]));
      outer.push_back(tiles);
      inner.back() = within;
    }
    if (!outer.empty()) {
      lead_.reorder(concatenated(concatenated(outer, {kernel_.step}), inner));
      if (shares_tiles_) lead_.parallel(fused(lead_, outer));
    }
    if (in_lanes_ && in_lanes_->is_transposed) {
      const auto [squares, within] = lead_.split(kernel_.step, lanes_);
      lead_.unroll(within);
      step_loop_ = squares;
    }
    return inner;
  }

  // Returns the time for one step of one tile.
  Cycles schedule_stage(const StepStage& stage, std::vector<Axis> loops) {
    if (stage.definition.carry()) return time_of(stage, tile_);
    const bool is_state = stage.definition.is<ir::Scan>();
    std::optional<size_t> lanes = in_lanes_ ? stage.follows[in_lanes_->dimension] : std::nullopt;
    if (!lanes && !is_state && !stage.is_previous()) return schedule_by_price(stage);
    std::vector<double> region = stage.region(tile_);
    if (is_state) {
      if (&stage != &kernel_.lead()) loops.erase(loops.begin());
      region = ir::without(region, *stage.position);
      if (lanes > stage.position) --*lanes;
    }
    if (!region.empty() && may_take_lanes(stage.definition)) {
      const size_t along = lanes.value_or(region.size() - 1);
      take_lanes(stage, loops, along, lanes ? in_lanes_->width : width_for(region[along]));
    }
    return time_of(stage, tile_);
  }

  void take_lanes(const StepStage& own, std::vector<Axis> loops, size_t along, int64_t width) {
    Stage stage = schedule_[own.tensor];
    const size_t spatial = loops.size() - domain_axes(own.definition).size();
    if (!own.position && along + 1 < spatial) {
      std::vector<Axis> layout = ir::without(own.definition.axes, along);
      layout.push_back(loops[along]);
      stage.store_as(layout);
    }
    // Rows of whole vectors need no masks, and no vector of them straddles two lines.
    if (const auto row = own.definition.shape[along].as_int();
        own.is_previous() && row > width && own.region(tile_)[along] >= static_cast<double>(*row) &&
        *row % width != 0) {
      stage.pad_rows(width - *row % width);
    }
    const auto [vectors, lanes] = stage.split(loops[along], width);
    loops[along] = vectors;
    loops.push_back(lanes);
    stage.reorder(loops).vectorize(lanes);
    if (!shares_steps_ || time_of(own, tile_) < 2 * core_.wake_cycles) {
      vector_loops_.emplace(own.stage, vectors);
    } else {
      run_in_parallel(stage, {loops.begin(), loops.begin() + static_cast<ptrdiff_t>(spatial)},
                      threads_);
    }
  }

  Cycles schedule_by_price(const StepStage& own) {
    const scheduling::State& state = *schedule_.operator->();
    if (state.stages[own.stage].loops.size() >= kMostAxes) return time_of(own, tile_);
    Setting setting{core_, 1, true, steps_ * kernel_.tiles(tile_), kernel_.bytes(tile_)};
    for (const Tensor& tensor : state.tensors) {
      if (!tensor->steps.empty()) setting.in_tile.push_back(tensor);
    }
    const std::vector<Candidate> ranked = best_nests(
        best_tiles(normalised_spaces(state, own.stage, own.region(tile_)), setting), setting);
    std::vector<int64_t> ranks(ranked.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    Candidate chosen =
        ranked[static_cast<size_t>(choose_knob(trial_, own.stage, "nest", 0, ranks))];
    if (shares_steps_) {
      const Price shared = price(chosen, {core_, threads_});
      chosen.price.parallel_begin = shared.parallel_begin;
      chosen.price.parallel_end = shared.parallel_end;
    }
    Nest nest = take_steps(schedule_, own.tensor, schedule_[own.tensor].loops(), chosen, setting);
    for (const Packing& packing : chosen.packings) {
      const Tensor source = chosen.space->operands[packing.operand].access.tensor;
      if (nest.operands[packing.operand] != source) continue;  // as another operand
      std::ranges::replace(nest.operands, source,
                           pack(schedule_, nest, packing, setting, Place{lead_, lead_step()}));
    }
    return chosen.price.one_thread;
  }

  // The innermost loop over the steps.
  Axis lead_step() const {
    const scheduling::StageState& lead = schedule_->stages[kernel_.lead().stage];
    return lead.axes[lead.ordered_loops().back()].axis;
  }

  // Each tile's part of the copy is dense, with the lanes innermost.
  void copy_in_lanes(const Tensor& tensor, size_t dimension) {
    Stage copy = copy_for(schedule_, kernel_, tensor);
    std::vector<Axis> layout = ir::without(copy.axes(), dimension);
    const auto [vectors, lanes] = copy.split(copy.axes()[dimension], in_lanes_->width);
    layout.insert(layout.begin(), vectors);
    layout.push_back(lanes);
    copy.store_as(layout).reorder(layout);
  }

  void prefetch_streams() {
    std::unordered_set<Tensor> seen;
    for (const StepStream& stream : streams_) {
      const Tensor& tensor = stream.element->tensor();
      const double bytes = estimated_bytes(tensor);
      if (in_lanes_ && stream.stride(in_lanes_->dimension) != 0 && bytes > core_.caches[1].bytes &&
          has_plain_reads(tensor) && seen.insert(tensor).second) {
        prefetch(stream, choose_knob(trial_, kernel_.lead().stage, "ahead", 2, {0, 1, 4}));
      }
    }
  }

  // The hardware does not foresee the start of a run, nor follow one past the end of a page. A
  // short run is asked for at once, and a long one a vector at a time, whole steps ahead.
  void prefetch(const StepStream& stream, int64_t ahead) {
    const Tensor& tensor = stream.element->tensor();
    const double element = tensor.dtype().bytes();
    double run = element;
    for (const size_t d : kernel_.independent) {
      if (stream.stride(d) != 0 && lengthens_runs(d)) run *= std::min(tile_[d], kernel_.whole[d]);
    }
    const auto pitch = static_cast<double>(step_stride(stream).value_or(0)) * element;
    const auto vectors = vector_loops_.find(stream.stage->stage);
    // Long runs from a cache arrive in time.
    const bool is_long = pitch == run || run > core_.page_bytes;
    const bool is_cached = estimated_bytes(tensor) < core_.caches[2].bytes / 4;
    if (ahead == 0 || (is_long && is_cached && !in_lanes_->is_transposed)) return;
    if (in_lanes_->is_transposed || (std::abs(pitch) > run && run <= core_.page_bytes / 4)) {
      lead_.prefetch(tensor, step_loop_, 2 * ahead);
    } else if (pitch >= run && !kernel_.lead().tensor->scan->reverse &&
               vectors != vector_loops_.end()) {
      constexpr double kFarthestAhead = 1 << 20;
      const double wanted = static_cast<double>(ahead) * core_.page_bytes;
      const double bytes = pitch == run ? wanted : std::ceil(wanted / run) * pitch;
      const double distance = bytes / element / static_cast<double>(in_lanes_->width);
      if (distance <= kFarthestAhead)
        schedule_[stream.stage->tensor].prefetch(tensor, vectors->second,
                                                 static_cast<int64_t>(distance));
    }
  }

  // Whether what a step touches of `tensor` is known without looking at data.
  bool has_plain_reads(const Tensor& tensor) const {
    return std::ranges::all_of(kernel_.stages, [&](const StepStage& stage) {
      const Tuple reads = ir::find_all(stage.definition.expressions(), ir::Op::Read);
      return std::ranges::none_of(reads, [&](const Expr& read) {
        return read->tensor() == tensor &&
               (!may_take_lanes(stage.definition) ||
                std::ranges::any_of(read->args, [](const Expr& e) { return e->reads_memory(); }));
      });
    });
  }

  Schedule& schedule_;
  const ScanKernel& kernel_;
  Trial& trial_;
  target::Core core_;
  double threads_, steps_;
  Stage lead_;
  Axis step_loop_;  // the outermost over the steps
  int64_t lanes_;   // of one vector
  bool has_product_;
  std::vector<StepStream> streams_;
  std::optional<StepLanes> in_lanes_;
  std::unordered_map<size_t, Axis> vector_loops_;  // of each stage that has lanes
  std::vector<double> tile_;
  bool shares_tiles_ = false, shares_steps_ = false;  // among the threads
};

}  // namespace
}  // namespace tenter::autoschedule::cpu

void tenter::autoschedule::schedule_scan_for_cpu(Schedule& schedule, const ScanKernel& kernel,
                                                 const Machine& machine, Trial& trial) {
  cpu::ScanScheduler(schedule, kernel, machine, trial).run();
}
