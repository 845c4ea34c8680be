// What the primitives share: looking up a step's arguments, common rules, and common edits.
#include <fmt/ranges.h>

#include <algorithm>

#include "schedule/primitives.h"
#include "schedule/relations.h"

namespace tenter::scheduling {

Edit::Edit(State& schedule, const Step& given) : state(schedule), step(given) {
  const auto is_missing = [&](size_t tensor) { return tensor >= state.tensors.size(); };
  if (is_missing(step.tensor) || std::ranges::any_of(step.others, is_missing)) {
    tenter::refuse<ScheduleError>("a saved step does not fit this definition");
  }
  const Tensor& tensor = state.tensors[step.tensor];
  const StageState* own = state.stage_of(tensor);
  const std::string subject = own != nullptr ? "stage " + own->name : "tensor " + tensor.name();
  const auto describe = [&](const std::vector<std::string>& arguments) {
    return fmt::format("{}{}{}({}) on {}", step.site, step.site.empty() ? "" : ": ",
                       row_of(step.primitive).name, fmt::join(arguments, ", "), subject);
  };
  origin = describe({});
  std::vector<std::string> arguments;
  for (const size_t other : step.others) arguments.push_back(state.tensors[other].name());
  for (const size_t axis : step.axes) {
    if (axis >= owner().axes.size()) refuse("the stage has no axis number {}", axis);
    arguments.push_back(name(axis));
  }
  origin = describe(arguments);
}

size_t Edit::stage_of(size_t tensor) const {
  const auto found = state.stage_index.find(state.tensors[tensor]);
  if (found == state.stage_index.end()) {
    refuse("{} is a placeholder, so it has no stage. Use cache_read to get one.",
           state.tensors[tensor].name());
  }
  return found->second;
}

StageState& Edit::owner() const {
  const bool is_consumers = row_of(step.primitive).kind == PrimitiveRow::Kind::ConsumersLoops;
  return is_consumers ? state.stages[stage_of(other(0))] : stage();
}

size_t Edit::axis(size_t place) const {
  if (place >= step.axes.size()) refuse("it needs at least {} loops.", place + 1);
  return step.axes[place];
}

size_t Edit::other(size_t place) const {
  if (place >= step.others.size()) refuse("it needs at least one more tensor.");
  return step.others[place];
}

int64_t Edit::number(size_t place, int64_t low, int64_t high, std::string_view meaning) const {
  if (place >= step.numbers.size()) refuse("{} is missing.", meaning);
  const int64_t value = step.numbers[place];
  if (value < low || value > high) {
    refuse("{} is {}, but must be from {} to {}.", meaning, value, low, high);
  }
  return value;
}

size_t Edit::position(size_t place) const {
  const StageState& nest = owner();
  if (nest.is_inlined) {
    refuse("{} is inlined, so it has no loops. Call compute_root on it first.", nest.name);
  }
  const auto found = std::ranges::find(nest.loops, axis(place));
  if (found == nest.loops.end()) {
    std::vector<std::string> present;
    for (const size_t loop : nest.loops) present.push_back(name(loop));
    refuse(
        "{} is no longer a loop: an earlier step replaced it. loops() gives those that are there "
        "now: {}.",
        name(axis(place)), fmt::format("{}", fmt::join(present, ", ")));
  }
  return static_cast<size_t>(found - nest.loops.begin());
}

std::optional<std::string> work_on_loop(const State& state, const AxisState& loop) {
  const std::string& name = loop.axis.name();
  switch (loop.kind) {
    case ir::LoopKind::Serial: break;
    case ir::LoopKind::Parallel: return name + " is parallel";
    case ir::LoopKind::Vector: return name + " is vectorized";
    case ir::LoopKind::Unrolled:
    case ir::LoopKind::UnrollHint: return name + " is unrolled";
    case ir::LoopKind::Matrix: return name + " is tensorized";
    case ir::LoopKind::Bound: return name + " is bound";
  }
  if (!loop.attached.empty()) {
    return fmt::format("{} is computed at {}", state.stages[loop.attached[0]].name, name);
  }
  if (loop.auto_unroll) return name + " has an auto_unroll";
  if (!loop.prefetches.empty()) return name + " has a prefetch";
  return std::nullopt;
}

std::optional<std::string> work_on_loops(const State& state, const StageState& stage) {
  for (const size_t loop : stage.loops) {
    if (auto work = work_on_loop(state, stage.axes[loop])) return work;
  }
  if (!stage.relations.empty()) return "its loops have been split, fused or skewed";
  if (stage.loops != stage.plain_loops()) return "its loops have been reordered";
  if (stage.block_terms) return "it accumulates in blocks";
  return std::nullopt;
}

void require_free_order(const Edit& edit) {
  if (edit.stage().definition.laws().may_reorder) return;
  edit.refuse(
      "this changes the order of the terms, and the function of the stage's Reducer is not "
      "commutative: on trial values, another order gave another result.\nA recurrence needs its "
      "order kept. Leave the reduce loops in order, and run the spatial ones in parallel or in "
      "lanes.");
}

void require_free_grouping(const Edit& edit) {
  if (edit.stage().definition.laws().may_regroup) return;
  edit.refuse(
      "this combines partial results, and on trial values that gave another result: the function "
      "of the stage's Reducer is not associative, or its identity is not one.\nCorrect the "
      "Reducer, or keep the terms in order and run the spatial loops in parallel or in lanes.");
}

std::vector<Tensor> insert_stage(const Edit& edit, const std::string& name, Definition definition,
                                 Scope scope, const std::vector<size_t>& readers) {
  std::vector<Tensor> results = make_results(name, definition);
  StageState stage{name, {}, results, std::move(definition)};
  stage.scope = scope;
  stage.storage_origin = edit.origin;
  std::vector<size_t>& order = edit.state.order;
  order.insert(std::ranges::find_first_of(order, readers), add_stage(edit.state, std::move(stage)));
  return results;
}

Tuple reads_of(const std::vector<Tensor>& tensors, const std::vector<Axis>& axes) {
  Tuple reads;
  for (const Tensor& tensor : tensors) reads.push_back(tensor(Tuple(axes.begin(), axes.end())));
  return reads;
}

void drop_reduce_loops(StageState& stage) {
  const auto is_reduce = [&](size_t axis) { return stage.axes[axis].is_reduce(); };
  std::erase_if(stage.relations, [&](const Relation& r) { return is_reduce(inputs_of(r)[0]); });
  std::erase_if(stage.roots, is_reduce);
  std::erase_if(stage.loops, is_reduce);
}

}  // namespace tenter::scheduling
