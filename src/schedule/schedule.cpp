// Schedule and Stage: they turn a user's handles into steps.
#include "tenter/schedule.h"

#include <algorithm>
#include <filesystem>

#include "ir/dtypes.h"
#include "ir/print.h"
#include "ir/state.h"
#include "schedule/primitives.h"
#include "support/deep_stack.h"

namespace tenter {
namespace {

using scheduling::Primitive;
using scheduling::StageState;
using scheduling::State;
using scheduling::Step;

std::string text_of(const CallSite& site) {
  const bool is_cpp = site.file.empty();
  const std::filesystem::path file = is_cpp ? site.location.file_name() : site.file.c_str();
  return fmt::format("{}:{}", file.filename().string(), is_cpp ? site.location.line() : site.line);
}

Step step_at(const CallSite& site, Primitive primitive, std::vector<int64_t> numbers = {},
             std::vector<size_t> others = {}) {
  return {primitive, 0, {}, std::move(numbers), std::move(others), text_of(site)};
}

size_t find_tensor(const State& state, const Tensor& tensor, const std::string& site) {
  const auto found = state.tensor_index.find(ir::value_of(tensor));
  if (found == state.tensor_index.end()) {
    refuse<ScheduleError>(
        "{}{}tensor {} is not in this schedule: no output needs it, or another "
        "schedule made it.",
        site, site.empty() ? "" : ": ", tensor.name());
  }
  return found->second;
}

// Searches from the end, since rfactor can leave a stale entry for the same axis.
size_t find_axis(const StageState& stage, const Axis& axis, const Step& step) {
  for (size_t a = stage.axes.size(); a-- > 0;) {
    if (stage.axes[a].axis.same_as(axis)) return a;
  }
  refuse<ScheduleError>(
      "{}: {}: {} is not an axis of stage {}. Get its axes from axes(), reduce_axes() or loops(); "
      "for a reduction inside an expression, get the stage from Schedule::reduction; after "
      "cache_write or rfactor, the old reduce axes belong to the new stage.",
      step.site, row_of(step.primitive).name, axis.name(), stage.name);
}

// The stage behind a Stage handle, unless a later step has made the handle stale.
const StageState& live_stage(const State& state, size_t index) {
  if (index >= state.stages.size()) {
    refuse<ScheduleError>(
        "this stage was made before specialize, and belongs to that version. Make it again.");
  }
  const StageState& stage = state.stages[index];
  if (const size_t now = state.stage_index.at(stage.results[0]); now != index) {
    refuse<ScheduleError>(
        "compute_with has merged stage {} into {}. Get the stage from the schedule again.",
        stage.name, state.stages[now].name);
  }
  return stage;
}

std::vector<Axis> root_axes(const StageState& stage, bool reduce) {
  std::vector<Axis> axes;
  for (const size_t root : stage.roots) {
    if (stage.axes[root].is_reduce() == reduce) axes.push_back(stage.axes[root].axis);
  }
  return axes;
}

// Applies a step that adds a stage, and returns the new result that matches `tensor`.
Tensor add_stage_for(State& state, const Tensor& tensor, Step step,
                     const std::vector<Tensor>& readers = {}) {
  for (const Tensor& reader : readers) step.others.push_back(find_tensor(state, reader, step.site));
  step.tensor = find_tensor(state, tensor, step.site);
  support::run_on_deep_stack([&] { apply(state, step); });
  const std::vector<Tensor>& made = state.stages.back().results;
  if (row_of(step.primitive).kind == scheduling::PrimitiveRow::Kind::NewInput) return made[0];
  // Under an epilogue, partial results are not the stage's own.
  const StageState& old = state.stages[state.stage_index.at(ir::value_of(tensor))];
  const bool is_partial =
      old.definition.epilogue() != nullptr && step.primitive != Primitive::Recompute;
  return made[is_partial ? 0 : old.place_of(ir::value_of(tensor))];
}

}  // namespace

Stage::Stage(ir::Handle<State> state, size_t index) : state_(std::move(state)), index_(index) {}

std::vector<Axis> Stage::axes() const { return root_axes(live_stage(*state_, index_), false); }

std::vector<Axis> Stage::reduce_axes() const {
  return root_axes(live_stage(*state_, index_), true);
}

std::vector<Axis> Stage::loops() const {
  const StageState& stage = live_stage(*state_, index_);
  std::vector<Axis> loops;
  for (const size_t loop : stage.loops) loops.push_back(stage.axes[loop].axis);
  return loops;
}

void Stage::require_count(size_t actual, size_t asked, const char* call, CallSite site) const {
  if (actual == asked) return;
  refuse<ScheduleError>("{}: {}<{}>() on stage {}: it has {}.", text_of(site), call, asked,
                        live_stage(*state_, index_).name, actual);
}

std::vector<Axis> Stage::apply(Step step, const std::vector<Axis>& axes) {
  const StageState& stage = live_stage(*state_, index_);
  step.tensor = state_->tensor_index.at(stage.results[0]);
  for (const Axis& axis : axes) step.axes.push_back(find_axis(stage, axis, step));
  const size_t before = stage.axes.size();
  scheduling::apply(*state_, step);
  std::vector<Axis> made;
  for (size_t a = before; a < stage.axes.size(); ++a) made.push_back(stage.axes[a].axis);
  return made;
}

Stage Stage::chain(Step step, const std::vector<Axis>& axes) {
  apply(std::move(step), axes);
  return *this;
}

std::vector<Axis> Stage::split(const Axis& loop, const std::vector<int64_t>& factors,
                               CallSite site) {
  return apply(step_at(site, Primitive::Split, factors), {loop});
}

std::array<Axis, 2> Stage::split_parts(const Axis& loop, int64_t outer_extent, CallSite site) {
  const auto parts = apply(step_at(site, Primitive::SplitParts, {outer_extent}), {loop});
  return {parts[0], parts[1]};
}

std::array<Axis, 4> Stage::tile(const Axis& x, const Axis& y, int64_t x_factor, int64_t y_factor,
                                CallSite site) {
  // A refusal of any of the three steps takes all of them back.
  StageState before = live_stage(*state_, index_);
  const size_t steps = state_->trace.size();
  try {
    const auto [xo, xi] = split(x, std::array{x_factor}, site);
    const auto [yo, yi] = split(y, std::array{y_factor}, site);
    reorder({xo, yo, xi, yi}, site);
    return {xo, yo, xi, yi};
  } catch (const ScheduleError&) {
    state_->stages[index_] = std::move(before);
    state_->trace.resize(steps);
    throw;
  }
}

Axis Stage::fuse(const std::vector<Axis>& adjacent, CallSite site) {
  return apply(step_at(site, Primitive::Fuse), adjacent)[0];
}

Axis Stage::skew(const Axis& loop, const Axis& other, int64_t factor, CallSite site) {
  return apply(step_at(site, Primitive::Skew, {factor}), {loop, other})[0];
}

Stage Stage::reorder(const std::vector<Axis>& outermost_first, CallSite site) {
  return chain(step_at(site, Primitive::Reorder), outermost_first);
}

Stage Stage::vectorize(const Axis& loop, CallSite site) {
  return chain(step_at(site, Primitive::Vectorize), {loop});
}

Stage Stage::vectorize_reduce(const Axis& loop, CallSite site) {
  return chain(step_at(site, Primitive::VectorizeReduce), {loop});
}

Stage Stage::rebase(const Axis& axis, CallSite site) {
  return support::on_deep_stack([&] { return chain(step_at(site, Primitive::Rebase), {axis}); });
}

Axis Stage::tighten(const Axis& axis, CallSite site) {
  return support::on_deep_stack(
      [&] { return apply(step_at(site, Primitive::Tighten), {axis})[0]; });
}

Stage Stage::inline_reduction(const Tensor& reduction, CallSite site) {
  const Step step = step_at(site, Primitive::InlineReduction, {},
                            {find_tensor(*state_, reduction, text_of(site))});
  return support::on_deep_stack([&] { return chain(step, {}); });
}

Stage Stage::compute_with(const Tensor& sibling, CallSite site) {
  const Step step =
      step_at(site, Primitive::ComputeWith, {}, {find_tensor(*state_, sibling, text_of(site))});
  return support::on_deep_stack([&] { return chain(step, {}); });
}

Stage Stage::unroll(const Axis& loop, CallSite site) {
  return chain(step_at(site, Primitive::Unroll), {loop});
}

Stage Stage::auto_unroll(const Axis& below, int64_t max_steps, Unroll how, CallSite site) {
  return chain(step_at(site, Primitive::AutoUnroll, {max_steps, static_cast<int64_t>(how)}),
               {below});
}

Stage Stage::parallel(const Axis& loop, CallSite site) {
  return chain(step_at(site, Primitive::Parallel), {loop});
}

Stage Stage::bind(const Axis& loop, Gpu index, CallSite site) {
  return chain(step_at(site, Primitive::Bind, {static_cast<int64_t>(index)}), {loop});
}

Stage Stage::tensorize(const Axis& row, const Axis& column, const Axis& term, CallSite site) {
  return chain(step_at(site, Primitive::Tensorize), {row, column, term});
}

Stage Stage::tensorize_warpgroup(const Axis& row, const Axis& column, const Axis& term,
                                 CallSite site) {
  return chain(step_at(site, Primitive::TensorizeWarpgroup), {row, column, term});
}

Stage Stage::persist(int64_t band, int64_t blocks, CallSite site) {
  return chain(step_at(site, Primitive::Persist, {band, blocks}), {});
}

Stage Stage::prefetch(const Tensor& tensor, const Axis& loop, int64_t distance, CallSite site) {
  const size_t fetched = find_tensor(*state_, tensor, text_of(site));
  return chain(step_at(site, Primitive::Prefetch, {distance}, {fetched}), {loop});
}

Stage Stage::accumulate_in_blocks(int64_t terms, CallSite site) {
  return chain(step_at(site, Primitive::AccumulateInBlocks, {terms}), {});
}

Stage Stage::compute_at(const Stage& consumer, const Axis& loop, CallSite site) {
  if (consumer.state_ != state_) {
    refuse<ScheduleError>("{}: compute_at on stage {}: the consumer belongs to another schedule.",
                          text_of(site), live_stage(*state_, index_).name);
  }
  const StageState& owner = live_stage(*state_, consumer.index_);
  Step step = step_at(site, Primitive::ComputeAt, {}, {state_->tensor_index.at(owner.results[0])});
  step.axes = {find_axis(owner, loop, step)};
  return chain(step, {});
}

Stage Stage::compute_inline(CallSite site) {
  return chain(step_at(site, Primitive::ComputeInline), {});
}

Stage Stage::compute_root(CallSite site) {
  return chain(step_at(site, Primitive::ComputeRoot), {});
}

Stage Stage::set_scope(Scope scope, CallSite site) {
  return chain(step_at(site, Primitive::SetScope, {static_cast<int64_t>(scope)}), {});
}

Stage Stage::store_as(const std::vector<Axis>& dimensions, CallSite site) {
  return chain(step_at(site, Primitive::StoreAs), dimensions);
}

Stage Stage::pipeline(int64_t depth, CallSite site) {
  return chain(step_at(site, Primitive::Pipeline, {depth}), {});
}

Stage Stage::pipeline_bulk(int64_t depth, CallSite site) {
  return chain(step_at(site, Primitive::PipelineBulk, {depth}), {});
}

Stage Stage::stream_stores(CallSite site) {
  return chain(step_at(site, Primitive::StreamStores), {});
}

Stage Stage::pad_rows(int64_t elements, CallSite site) {
  return chain(step_at(site, Primitive::PadRows, {elements}), {});
}

Schedule::Schedule(const Tensor& output) : Schedule(std::vector<Tensor>{output}) {}

Schedule::Schedule(const std::vector<Tensor>& outputs)
    : state_(std::make_shared<State>(
          support::on_deep_stack([&] { return scheduling::initial_state(outputs); }))) {}

Schedule::Schedule(const Schedule& other) : state_(std::make_shared<State>(*other.state_)) {}

Schedule& Schedule::operator=(const Schedule& other) {
  if (this != &other) state_ = std::make_shared<State>(*other.state_);
  return *this;
}

Stage Schedule::operator[](const Tensor& tensor) {
  find_tensor(*state_, tensor, "");
  const auto found = state_->stage_index.find(ir::value_of(tensor));
  if (found == state_->stage_index.end()) {
    refuse<ScheduleError>("{} is a placeholder, so it has no stage. Use cache_read to get one.",
                          tensor.name());
  }
  return {state_, found->second};
}

std::vector<Tensor> Schedule::tensors() const { return state_->tensors; }

Tensor Schedule::tensor(const std::string& name, std::optional<size_t> which) const {
  std::vector<Tensor> named = state_->tensors;
  std::erase_if(named, [&](const Tensor& tensor) { return tensor.name() != name; });
  if (which ? *which < named.size() : named.size() == 1) return named[which.value_or(0)];
  refuse<ScheduleError>("the schedule has {} tensors called {}. {}", named.size(), ir::quote(name),
                        named.empty() ? "tensors() lists those that it has."
                                      : fmt::format("Say which, from 0 to {}.", named.size() - 1));
}

Tensor Schedule::reduction(const Tensor& tensor, const Axis& axis, CallSite site) {
  const size_t parent = (*this)[tensor].index_;
  const auto reduces = [&](const StageState& stage) {
    return std::ranges::any_of(
        stage.axes, [&](const auto& a) { return a.is_reduce() && a.axis.same_as(axis); });
  };
  if (reduces(state_->stages[parent])) return tensor;
  std::vector<Tensor> found;
  for (const StageState& stage : state_->stages) {
    if (stage.lifted_from == parent && reduces(stage)) found.push_back(stage.results[0]);
  }
  if (found.size() == 1) return found[0];
  refuse<ScheduleError>("{}: reduction({}, {}): {}", text_of(site), tensor.name(), axis.name(),
                        found.empty()
                            ? "no stage of its body reduces over that axis."
                            : "several reductions use that axis. Give each an axis of its own.");
}

Tensor Schedule::cache_read(const Tensor& tensor, Scope scope, const std::vector<Tensor>& readers,
                            CallSite site) {
  const Step step = step_at(site, Primitive::CacheRead, {static_cast<int64_t>(scope)});
  return add_stage_for(*state_, tensor, step, readers);
}

Tensor Schedule::widen(const Tensor& tensor, DType dtype, const std::vector<Tensor>& readers,
                       CallSite site) {
  const Step step =
      step_at(site, Primitive::Widen, {std::ranges::find(ir::kDTypes, dtype) - ir::kDTypes});
  return add_stage_for(*state_, tensor, step, readers);
}

Tensor Schedule::cache_write(const Tensor& tensor, Scope scope, CallSite site) {
  return add_stage_for(*state_, tensor,
                       step_at(site, Primitive::CacheWrite, {static_cast<int64_t>(scope)}));
}

Tensor Schedule::recompute(const Tensor& tensor, const std::vector<Tensor>& readers,
                           CallSite site) {
  return add_stage_for(*state_, tensor, step_at(site, Primitive::Recompute), readers);
}

std::vector<Tensor> Schedule::carry(const Tensor& tensor, const Axis& loop, CallSite site) {
  Step step = step_at(site, Primitive::Carry);
  step.tensor = find_tensor(*state_, tensor, step.site);
  step.axes = {find_axis(state_->stages[(*this)[tensor].index_], loop, step)};
  const size_t known = state_->stages.size();
  support::run_on_deep_stack([&] { apply(*state_, step); });
  std::vector<Tensor> made;
  for (size_t s = known; s < state_->stages.size(); ++s)
    made.push_back(state_->stages[s].results[0]);
  return made;
}

Tensor Schedule::hoist(const Tensor& tensor, const std::vector<Axis>& axes, CallSite site) {
  Step step = step_at(site, Primitive::Hoist);
  const StageState& stage = state_->stages[(*this)[tensor].index_];
  for (const Axis& axis : axes) step.axes.push_back(find_axis(stage, axis, step));
  return add_stage_for(*state_, tensor, step);
}

Tensor Schedule::separate(const Tensor& tensor, const Axis& axis, CallSite site) {
  Step step = step_at(site, Primitive::Separate);
  step.axes = {find_axis(state_->stages[(*this)[tensor].index_], axis, step)};
  return add_stage_for(*state_, tensor, step);
}

void Schedule::specialize(const Tensor& tensor, size_t dimension, int64_t most, CallSite site) {
  Step step = step_at(site, Primitive::Specialize, {static_cast<int64_t>(dimension), most});
  step.tensor = find_tensor(*state_, tensor, step.site);
  support::run_on_deep_stack([&] { apply(*state_, step); });
}

Tensor Schedule::rfactor(const Tensor& tensor, const Axis& axis, size_t position, CallSite site) {
  Step step = step_at(site, Primitive::Rfactor, {static_cast<int64_t>(position)});
  step.axes = {find_axis(state_->stages[(*this)[tensor].index_], axis, step)};
  return add_stage_for(*state_, tensor, step);
}

}  // namespace tenter
