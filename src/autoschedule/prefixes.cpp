// Schedules prefix reductions, such as running sums, with `carry`. They are bound by memory, so the
// lanes run along the last dimension, and the threads share out the others. If those are too short,
// the threads share blocks of the prefix too, which reads its terms twice.
#include <algorithm>

#include "analysis/prefix.h"
#include "autoschedule/cpu/steps.h"
#include "autoschedule/numbers.h"
#include "autoschedule/scans.h"
#include "autoschedule/sketch.h"
#include "ir/arith/facts.h"
#include "ir/limits.h"
#include "ir/walk.h"
#include "schedule/inline_stages.h"
#include "target/core.h"
#include "target/gpu.h"

namespace tenter::autoschedule {
namespace {

// One prefix, with its loops sorted into those outside the carried one and those inside.
class PrefixNest {
 public:
  PrefixNest(Schedule& schedule, const Tensor& tensor, size_t dimension)
      : schedule_(schedule),
        tensor_(tensor),
        stage_(schedule[tensor]),
        definition_(scheduling::with_inlined(state(), state().stage_of(tensor)->definition)),
        along_(definition_.axes[dimension]),
        may_reorder_(definition_.laws().is_trusted) {
    const auto is_longer_than_one = [](const Axis& axis) { return axis.extent().as_int() != 1; };
    for (size_t d = 0; d < definition_.axes.size(); ++d) {
      const Axis& axis = definition_.axes[d];
      if (d != dimension)
        (d > dimension && is_longer_than_one(axis) ? across_ : outer_).push_back(axis);
    }
    for (const Expr& term : definition_.reduction()->sources)
      element_bytes_ = std::min<int64_t>(element_bytes_, std::max(term.dtype().bytes(), 4));
  }

  std::vector<Tensor> for_cpu(const Machine& machine) {
    const target::Core core = target::core_of(machine);
    const auto threads = static_cast<int64_t>(target::threads_of(machine));
    const int64_t lanes = machine.vector_bytes / element_bytes_;
    const std::optional<Axis> columns = take_columns();
    const int64_t width = columns ? points({*columns}) : 1, length = points({along_});
    // A strip's totals, which may be twice as wide as its terms, take half of the nearest cache.
    const int64_t widest = static_cast<int64_t>(core.caches[0].bytes) / (4 * element_bytes_);
    const int64_t page = static_cast<int64_t>(core.page_bytes) / element_bytes_;
    const int64_t share = next_power_of_two(std::max<int64_t>(width * points(outer_) / threads, 1));
    const int64_t strip =
        std::min(next_power_of_two(width), std::clamp(share / 2, page / 4, widest));

    const int64_t tasks = points(outer_) * ceil_div(width, strip);
    // A task runs at about an element a cycle, and must be worth waking a thread for.
    const int64_t least = next_power_of_two(2 * static_cast<int64_t>(core.wake_cycles) / strip + 1);
    const bool is_symbolic = !ir::product(definition_.shape).as_int();
    int64_t block = 0;
    if (tasks < threads && (length >= 4 * least || !along_.extent().as_int()))
      block = std::max(least, next_power_of_two(length / (8 * threads) + 1));
    if (needs_short_runs()) block = kTermsInBlock;
    const std::vector<Tensor> added = carry(may_reorder_ ? block : 0);

    std::vector<Axis> inner{along_};
    if (columns) {
      const int64_t vector = std::min(lanes, strip);
      const auto [strips, vectors, lane] = stage_.split(*columns, strip / vector, vector);
      outer_.push_back(strips);
      inner.insert(inner.end(), {vectors, lane});
    } else if (may_reorder_) {
      const auto [vectors, lane] = stage_.split(along_, std::min(lanes, next_power_of_two(length)));
      inner = {vectors, lane};
    }
    arrange(inner);
    if (is_symbolic || estimate(definition_.shape) > 4 * core.wake_cycles)
      cpu::run_in_parallel(stage_, outer_, static_cast<double>(threads));
    return added;
  }

  std::vector<Tensor> for_gpu(const Machine& machine) {
    // A thread takes this many steps in a row, unless the other dimensions fill the chip.
    constexpr int64_t kSteps = 32;
    // Where it is not known, the length is cut until no call can leave a thread with more.
    constexpr int64_t kMostUnknownSteps = int64_t{1} << 25;
    constexpr int64_t kThreads = 128, kSectorBytes = 32;
    const std::optional<Axis> columns = take_columns();
    const int64_t busy = int64_t{machine.multiprocessors} * target::kMaxThreads / 4;
    const bool fills_chip = points(outer_) * (columns ? points({*columns}) : 1) >= busy;
    const std::optional<int64_t> length = along_.extent().as_int();
    const bool is_long = most_steps() > (length ? 2 * kSteps : kMostUnknownSteps);
    int64_t steps = may_reorder_ && ((is_long && !fills_chip) || needs_short_runs()) ? kSteps : 0;
    // A kernel needs a loop to bind, and one block of all the steps gives it that.
    if (steps == 0 && outer_.empty() && !columns)
      steps = std::clamp<int64_t>(most_steps(), 1, ir::kMaxExtent);
    const std::vector<Tensor> added = carry(steps);

    std::vector<Axis> inner{along_};
    if (columns) {
      outer_.push_back(*columns);
    } else if (may_reorder_) {
      const auto [vectors, lane] = stage_.split(along_, kSectorBytes / element_bytes_);
      inner = {vectors, lane};
    }
    arrange(inner);
    const auto [block, thread] = stage_.split(fused(stage_, outer_), kThreads);
    stage_.bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
    return added;
  }

 private:
  const scheduling::State& state() const { return *schedule_.operator->(); }

  int64_t most_steps() const {
    return arith::Facts().highest(along_.extent()).value_or(ir::kMaxExtent);
  }

  // Lowering carries only a plain sum in a wider type. Other sums keep their error down by blocks.
  bool needs_short_runs() const {
    return is_float_sum(definition_) && !ir::builtin_op(definition_.reduction()->combiner) &&
           most_steps() > 2 * kTermsInBlock;
  }

  // The loop for the lanes, if the prefix does not run along the last dimension. Dimensions that
  // every read takes whole are fused for it.
  std::optional<Axis> take_columns() {
    if (across_.empty()) return {};
    const auto takes_whole = [&](const Expr& read) {
      const auto uses_it = [&](const Axis& axis) { return ir::uses(read, axis); };
      const auto is_whole = [](const Expr& index, const Axis& axis) { return index.same_as(axis); };
      const auto count = static_cast<ptrdiff_t>(std::min(across_.size(), read->args.size()));
      return std::ranges::none_of(across_, uses_it) ||
             std::equal(read->args.end() - count, read->args.end(), across_.begin(), across_.end(),
                        is_whole);
    };
    if (!std::ranges::all_of(ir::find_all(definition_.expressions(), ir::Op::Read), takes_whole)) {
      outer_.insert(outer_.end(), across_.begin(), across_.end() - 1);
      return across_.back();
    }
    stage_.reorder(concatenated(concatenated(outer_, {along_}), across_));
    return fused(stage_, across_);
  }

  // Carries along the whole axis for a `block` of 0.
  std::vector<Tensor> carry(int64_t block) {
    if (block != 0) {
      const auto [blocks, within] = stage_.split(along_, block);
      outer_.push_back(blocks);
      along_ = within;
    }
    return schedule_.carry(tensor_, along_);
  }

  // Puts `inner` innermost. If there are several, the last is for the lanes.
  void arrange(const std::vector<Axis>& inner) {
    stage_.reorder(concatenated(outer_, inner));
    if (inner.size() > 1) stage_.vectorize(inner.back());
  }

  Schedule& schedule_;
  Tensor tensor_;
  Stage stage_;
  Definition definition_;
  Axis along_;
  bool may_reorder_;  // whether its terms may be grouped in any way
  std::vector<Axis> outer_, across_;
  int64_t element_bytes_ = 8;
};

// The dimension along which a stage is a prefix that may be carried without asking its user.
std::optional<size_t> carried_dimension(const Definition& definition) {
  const std::optional<Prefix> prefix = find_prefix(definition);
  if (!prefix) return {};
  const bool is_fold = prefix->keeps_order && !prefix->is_reversed && prefix->is_simple() &&
                       definition.reduction()->init.empty();
  return is_fold || definition.laws().is_trusted ? std::optional(prefix->dimension) : std::nullopt;
}

// The stage that has a prefix's loops, once a map that reads just its own element is its epilogue.
Tensor with_epilogue(Schedule& schedule, size_t prefix, const Dataflow& flow,
                     const Freedoms& freedoms) {
  const scheduling::StageState& stage = schedule->stages[prefix];
  const Tensor own = stage.results[0];
  if (prefix >= flow.readers.size() || flow.readers[prefix].size() != 1 || stage.is_output ||
      !freedoms.may_move(prefix) || !freedoms.may_schedule(flow.readers[prefix][0]))
    return own;
  const scheduling::StageState& reader = schedule->stages[flow.readers[prefix][0]];
  const Definition& map = reader.definition;
  const auto is_elsewhere = [&](const Expr& read) {
    return std::ranges::count(stage.results, read->tensor()) > 0 &&
           !std::ranges::equal(read->args, map.axes, ir::ByIdentity());
  };
  if (!map.is<ir::Map>() || is_in_scan(*schedule.operator->(), flow.readers[prefix][0]) ||
      has_inner_reduction(map) ||
      !std::ranges::equal(map.shape, stage.definition.shape, ir::ByIdentity()) ||
      std::ranges::any_of(reads_in(scheduling::with_inlined(*schedule.operator->(), map)),
                          is_elsewhere))
    return own;
  schedule[reader.results[0]].inline_reduction(own);
  return reader.results[0];
}

}  // namespace

void carry_whole(Schedule& schedule, const Tensor& tensor) {
  const Definition& definition = schedule->stage_of(tensor)->definition;
  if (const auto dimension = carried_dimension(definition))
    schedule.carry(tensor, Axis(definition.axes[*dimension]));
}

void carry_prefixes(Schedule& schedule, const Machine& machine) {
  const scheduling::State& state = *schedule.operator->();
  const Freedoms freedoms(state);
  std::vector<size_t> pending = state.order;
  std::erase_if(pending, [&](size_t s) {
    return !freedoms.may_schedule(s) || is_in_scan(state, s) ||
           !carried_dimension(state.stages[s].definition);
  });
  if (pending.empty()) return;
  const Dataflow flow(state);
  std::erase_if(pending, [&](size_t s) { return !flow.definitions[s]; });
  for (size_t next = 0; next < pending.size(); ++next) {
    const auto dimension = carried_dimension(state.stages[pending[next]].definition);
    if (!dimension) continue;
    PrefixNest nest(schedule, with_epilogue(schedule, pending[next], flow, freedoms), *dimension);
    for (const Tensor& added : machine.is_gpu() ? nest.for_gpu(machine) : nest.for_cpu(machine))
      pending.push_back(state.stage_index.at(added));
  }
}

}  // namespace tenter::autoschedule
