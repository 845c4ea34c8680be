// The automatic schedule for GPUs: partitions the stages into kernels as a CPU's does, and gives
// each kernel the cheapest of its nests.
#include <algorithm>

#include "autoschedule/gpu/steps.h"
#include "autoschedule/merge.h"
#include "autoschedule/sort_by.h"
#include "ir/walk.h"
#include "schedule/primitives.h"

namespace tenter::autoschedule::gpu {
namespace {

// A call that is too small to fill the chip takes a launch's time whatever its schedule. So sizes
// of which nothing is known are taken to make a tensor far larger than that.
ir::ExprMap<int64_t> filling_sizes(const scheduling::State& state) {
  constexpr int64_t kLeastSize = 1 << 10, kLargeTensor = 1 << 24;
  ir::ExprMap<int64_t> sizes;
  std::vector<Shape> shapes;
  for (const Tensor& tensor : state.tensors) {
    for (const Var& size : ir::free_variables(tensor.shape())) {
      if (typical_value(size)) continue;
      sizes.emplace(size, kLeastSize);
      shapes.push_back(tensor.shape());
    }
  }
  for (int64_t next = 2 * kLeastSize; next <= kLargeTensor; next *= 2) {
    const AssumedSizes assumed(sizes);
    const auto is_large = [](const Shape& shape) { return estimate(shape) >= kLargeTensor; };
    if (std::ranges::any_of(shapes, is_large)) break;
    for (auto& [size, value] : sizes) value = next;
  }
  return sizes;
}

// Whether a stage only moves or pads the elements of a stored tensor.
bool is_stored_copy(const scheduling::State& state, const scheduling::StageState& stage) {
  if (stage.is_output || stage.is_inlined || !stage.definition.is<ir::Map>() ||
      stage.results.size() != 1)
    return false;
  Expr value = stage.definition.values()[0];
  if (value->op == ir::Op::Select && value->args[2]->op == ir::Op::Constant)
    value = Expr(value->args[1]);
  if (value->op != ir::Op::Read) return false;
  const scheduling::StageState* source = state.stage_of(value->tensor());
  return source == nullptr || !source->is_inlined;
}

// A product fetches each element of an operand once for many uses, and can pad it as it does.
void inline_copied_operands(Schedule& schedule, const Freedoms& freedoms) {
  const scheduling::State& state = *schedule.operator->();
  for (const size_t reader : state.order) {
    const Definition& definition = state.stages[reader].definition;
    if (!freedoms.may_schedule(reader) || !definition.is<ir::Reduce>() ||
        reads_in(definition).size() < 2)
      continue;
    for (const Tensor& input : definition.inputs()) {
      const auto found = state.stage_index.find(input);
      if (found != state.stage_index.end() && freedoms.may_move(found->second) &&
          is_stored_copy(state, state.stages[found->second]))
        schedule[input].compute_inline();
    }
  }
}

void schedule_kernels(Schedule& schedule, const Freedoms& freedoms, const Multiprocessor& chip,
                      Trial& trial) {
  const scheduling::State& state = *schedule.operator->();
  const Dataflow flow(state);
  const Boxes boxes(state, flow);
  GroupPrices prices(state, boxes, chip);
  const std::vector<Group> groups = partition(state, flow, freedoms, prices);
  const auto is_scatter = [&](size_t stage) { return flow.definitions[stage]->is<ir::Scatter>(); };
  // Steps rewrite definitions, so all prices come first.
  for (const Group& group : groups) {
    if (group.stages.size() == 1 && !is_scatter(group.stages[0])) prices.nests(group.stages[0]);
  }
  for (const Group& group : groups) {
    const size_t root = group.stages[0];
    const KernelScope kernel(state, group.stages);
    if (group.stages.size() > 1) {
      take_steps(schedule, group.stages, pick(prices.plans(group.stages), trial, root, "tile"));
    } else if (is_scatter(root)) {
      spread_scatter(schedule, root);
    } else {
      take_steps(schedule, root, pick(prices.nests(root), trial, root, "nest"),
                 std::bind_front(&Boxes::readers, &boxes, root), chip);
    }
  }
}

}  // namespace
}  // namespace tenter::autoschedule::gpu

void tenter::autoschedule::sketch_for_gpu(Schedule& schedule, const Freedoms& freedoms,
                                          const Machine& machine, Trial& trial) {
  const scheduling::State& state = *schedule.operator->();
  const target::Multiprocessor chip = target::multiprocessor_of(machine);
  const AssumedSizes sizes(gpu::filling_sizes(state));
  // The operations that a multiprocessor does while a float comes from memory.
  inline_by_cost(schedule, chip.instructions_per_cycle * target::kWarp * sizeof(float) /
                               chip.memory_bytes_per_cycle);
  gpu::inline_copied_operands(schedule, freedoms);
  gpu::use_matrix_units(schedule, freedoms, machine, trial);

  Freedoms rest = freedoms;
  for (const size_t stage : state.order) {
    if (work_on_loops(state, state.stages[stage])) rest.settle(stage);
  }
  box_triangles(schedule, rest);
  fuse_epilogues(schedule, rest);
  fuse_siblings(schedule, rest);
  gpu::schedule_kernels(schedule, rest, chip, trial);

  std::vector<size_t> turns(state.stages.size());
  for (size_t turn = 0; turn < state.order.size(); ++turn) turns[state.order[turn]] = turn;
  sort_by(schedule->expected, [&](const auto& kernel) { return turns[kernel.stages[0]]; });
}
