// Builds the default schedule: a stage for each operation, with plain loops, at the root.
#include "schedule/state.h"

#include <algorithm>
#include <numeric>

#include "ir/arith/facts.h"
#include "ir/bounds_check.h"
#include "ir/exact_indices.h"
#include "ir/lift.h"
#include "ir/rounding.h"
#include "ir/scan.h"
#include "ir/state.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::scheduling {
namespace {

void add_tensor(State& state, const Tensor& tensor) {
  state.tensor_index.emplace(tensor, state.tensors.size());
  state.tensors.push_back(tensor);
}

// An axis of an update's box, or one that is an index of the destination, is spatial. But a loop
// counts from the axis's begin, so that must not move with an axis whose iterations collide.
void add_scatter_axes(const ir::Scatter& scatter, std::vector<AxisState>& axes) {
  const ir::ExprSet indices(scatter.destination.begin(), scatter.destination.end());
  const bool is_box = ir::start_of_box(scatter.reduction, scatter.destination).has_value();
  ir::ExprSet colliding;
  for (const auto& [axis, begin, extent] : scatter.reduction.domain) {
    const bool collides = !is_box && (!indices.contains(axis) || ir::uses_any(begin, colliding));
    if (collides) colliding.insert(axis);
    axes.push_back({axis, collides ? AxisKind::Reduce : AxisKind::Spatial});
  }
}

// The stage of `tensor`, whose operation has been lifted to `flat`.
StageState stage_of(const Tensor& tensor, const ir::Operation& flat) {
  StageState stage{flat.name, flat.attrs, ir::siblings(tensor), {flat.axes, flat.shape}};
  Definition& definition = stage.definition;
  if (flat.scatter) {
    // No two terms of an update reach one element, so their order cannot matter.
    const bool is_box = ir::start_of_box(*flat.scatter, flat.destination).has_value();
    definition.kind = ir::Scatter{*flat.scatter, flat.destination,
                                  is_box ? ir::Laws() : ir::try_laws(*flat.scatter)};
  } else if (ir::is_one_reduction(flat.values)) {
    // Components that the user dropped, such as an argmax's maximum, still need somewhere to live.
    const ir::Reduction reduction = ir::reduction_of(flat.values[0]);
    definition.kind = ir::Reduce{reduction, ir::try_laws(reduction)};
    std::vector<Tensor> results = make_results(flat.name, definition);
    for (size_t r = 0; r < flat.values.size(); ++r) {
      results[ir::component_of(flat.values[r])] = stage.results[r];
    }
    stage.results = std::move(results);
  } else {
    definition.kind = ir::Map{flat.values};
  }
  definition = ir::with_exact_indices(definition.map(ir::write_out_powers));
  return stage;
}

// A stage for each state. The first holds the loop over the steps, so it runs last.
void add_scan(State& state, const Tensor& tensor) {
  const auto& [step, position, reverse, previous, shapes] = *tensor->scan;
  ScanState scan{step, {}};
  for (const Tensor& result : ir::siblings(tensor)) {
    const size_t own = ir::result_index(result);
    const Definition definition{ir::inserted(previous[own]->axes, position, step), shapes[own],
                                ir::Scan{{tensor->values[own]}, previous[own], position, reverse}};
    scan.members.push_back({add_stage(state, {result.name(), {}, {result}, definition}), position});
    if (own > 0) state.order.push_back(scan.members.back().stage);
  }
  state.order.push_back(scan.lead());
  state.scans.push_back(std::move(scan));
}

void require_shape(State& state, const Tensor& tensor, ir::ExprSet& required) {
  for (const Expr& extent : tensor.shape()) {
    if (!required.insert(extent).second || arith::Facts().proves(extent >= 0)) continue;
    state.requirements.push_back({extent >= 0, fmt::format("tensor {}: its extent {} is negative",
                                                           tensor.name(), to_string(extent))});
  }
}

// An output in place is only another name for its value, so its readers read that instead.
void bypass_outputs_in_place(State& state) {
  const auto of_value = [](const Expr& e) {
    return e->op == ir::Op::Read && e->tensor()->overwrites ? ir::value_of(e->tensor())(e->args)
                                                            : e;
  };
  bool has_any = false;
  for (StageState& stage : state.stages) {
    stage.is_inlined = stage.results[0]->overwrites.has_value();
    has_any = has_any || stage.is_inlined;
    if (has_any)
      stage.definition =
          stage.definition.map([&](const Tuple& all) { return ir::rewrite(all, of_value); });
  }
}

}  // namespace

void reset_loops(StageState& stage) {
  stage.on_warpgroup = false;
  stage.persistence.reset();
  stage.axes.clear();
  stage.relations.clear();
  const auto add_dimensions = [&] {
    for (const Axis& axis : stage.definition.axes) stage.axes.push_back({axis, AxisKind::Spatial});
  };
  match(
      stage.definition, [&](const ir::Map&) { add_dimensions(); },
      [&](const ir::Reduce& reduce) {
        add_dimensions();
        for (const ir::Domain& domain : reduce.reduction.domain)
          stage.axes.push_back({domain.axis, AxisKind::Reduce});
      },
      [&](const ir::Scan& scan) {
        add_dimensions();
        stage.axes[scan.position].axis_kind = AxisKind::Ordered;
      },
      [&](const ir::Scatter& scatter) { add_scatter_axes(scatter, stage.axes); });
  stage.roots.resize(stage.axes.size());
  std::iota(stage.roots.begin(), stage.roots.end(), 0);
  stage.loops = stage.plain_loops();
}

size_t add_stage(State& state, StageState stage) {
  reset_loops(stage);
  for (const Tensor& result : stage.results) {
    add_tensor(state, result);
    state.stage_index.emplace(result, state.stages.size());
  }
  state.stages.push_back(std::move(stage));
  return state.stages.size() - 1;
}

size_t StageState::place_of(const Tensor& result) const {
  return static_cast<size_t>(std::ranges::find(results, result) - results.begin());
}

std::vector<size_t> StageState::plain_loops() const {
  const auto* scan = std::get_if<ir::Scan>(&definition.kind);
  if (scan == nullptr) return roots;
  return ir::inserted(ir::without(roots, scan->position), 0, roots[scan->position]);
}

std::vector<size_t> StageState::ordered_loops() const {
  std::vector<size_t> found = loops;
  std::erase_if(found, [&](size_t loop) { return axes[loop].axis_kind != AxisKind::Ordered; });
  return found;
}

std::vector<size_t> StageState::term_loops() const {
  std::vector<size_t> found;
  for (const size_t loop : loops) {
    if (axes[loop].is_reduce() && axes[loop].axis.extent().as_int() != 1) found.push_back(loop);
  }
  return found;
}

State initial_state(const std::vector<Tensor>& outputs) {
  if (outputs.empty()) refuse<ScheduleError>("a schedule needs at least one output");
  std::ranges::for_each(outputs, ir::require_no_steps);
  State state{outputs};
  ir::ExprSet required;
  const auto add = [&](const Tensor& tensor, const ir::Operation& flat) {
    const ir::Operation safe = ir::check_bounds(flat, state.requirements);
    state.order.push_back(add_stage(state, stage_of(tensor, safe)));
  };
  for (const Tensor& tensor : ir::dataflow(outputs)) {
    require_shape(state, tensor, required);
    if (tensor->kind == ir::Operation::Kind::Placeholder) {
      add_tensor(state, tensor);
      continue;
    }
    if (tensor->scan) {
      add_scan(state, tensor);
      continue;
    }
    ir::Operation operation = *tensor.operator->();
    operation.values = ir::fuse_written_sums(operation.values);
    const ir::Lifted lifted = ir::lift_reductions(operation);
    const size_t parent = state.stages.size() + lifted.reductions.size();
    for (const Tensor& reduction : lifted.reductions) {
      add(reduction, *reduction.operator->());
      state.stages.back().lifted_from = parent;
    }
    add(tensor, lifted.operation);
  }
  bypass_outputs_in_place(state);
  for (const Tensor& output : outputs) {
    if (!state.stage_index.contains(output)) {
      refuse<ScheduleError>("the output {} is a {}. To copy it, define the copy with compute.",
                            output.name(),
                            ir::is_constant_tensor(output) ? "constant" : "placeholder");
    }
    state.stages[state.stage_index.at(ir::value_of(output))].is_output = true;
  }
  return state;
}

const StageState* State::stage_of(const Tensor& tensor) const {
  const auto found = stage_index.find(tensor);
  return found == stage_index.end() ? nullptr : &stages[found->second];
}

}  // namespace tenter::scheduling
