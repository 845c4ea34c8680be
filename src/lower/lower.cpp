// From a schedule to readable, target-free loop IR.
#include <algorithm>
#include <ranges>

#include "ir/arith/simplify.h"
#include "ir/scan.h"
#include "ir/signature.h"
#include "ir/state.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/hoist_constants.h"
#include "lower/in_place.h"
#include "lower/nest.h"
#include "schedule/scans.h"
#include "support/errors.h"

namespace tenter {
namespace {

// Whether the kernel computes `tensor` into the caller's array. Refuses what cannot be an argument.
bool is_computed_argument(const Tensor& tensor, const scheduling::State& schedule) {
  if (ir::is_constant_tensor(tensor)) {
    refuse<DefinitionError>(
        "{} is a constant, which the kernel holds. Take it out of the arguments.", tensor.name());
  }
  if (tensor->kind == ir::Operation::Kind::Placeholder) return false;
  if (schedule.stage_of(tensor) == nullptr) {
    refuse<DefinitionError>(
        "the argument {} is not computed by this schedule. Make it one of the outputs.",
        tensor.name());
  }
  ir::require_no_steps(tensor);
  const scheduling::StageState& stage = *schedule.stage_of(tensor);
  if (stage.is_inlined || stage.attachment || stage.layout || stage.row_padding != 0 ||
      stage.scope == Scope::Shared) {
    refuse<ScheduleError>(
        "{} is an argument, so all of it is stored, as it is declared. Leave it at the root "
        "with no layout, list it among auto_schedule's outputs, or take it out of the arguments.",
        tensor.name());
  }
  return true;
}

// The outputs in place among the arguments.
std::vector<Tensor> outputs_in_place(const std::vector<Tensor>& arguments) {
  const std::unordered_set<Tensor> listed(arguments.begin(), arguments.end());
  std::unordered_set<Tensor> overwritten;
  std::vector<Tensor> outputs;
  for (const Tensor& argument : arguments) {
    if (!argument->overwrites) continue;
    const Tensor& input = *argument->overwrites;
    if (!listed.contains(input)) {
      refuse<DefinitionError>("{} is overwritten in place, but is not among the arguments. Add it.",
                              input.name());
    }
    if (!overwritten.insert(input).second) {
      refuse<DefinitionError>(
          "{} is overwritten in place twice. Make one value of the two, as by updating an update.",
          input.name());
    }
    outputs.push_back(argument);
  }
  return outputs;
}

ir::Parameter parameter_for(const Tensor& argument, const scheduling::State& schedule,
                            const std::vector<Tensor>& in_place) {
  const bool is_computed = is_computed_argument(argument, schedule);
  ir::BufferNode buffer{argument.name(), argument.shape(), argument.dtype()};
  buffer.is_streamed = is_computed && schedule.stage_of(argument)->is_streamed;
  buffer.is_in_place = std::ranges::any_of(
      in_place, [&](const Tensor& output) { return output->overwrites == argument; });
  for (size_t d = 0; argument->is_strided && d < argument.shape().size(); ++d)
    buffer.strides.push_back(ir::make_variable(fmt::format("{}.stride{}", argument.name(), d)));
  return {ir::make_buffer(buffer), is_computed || buffer.is_in_place};
}

void require_known_sizes(const ir::FunctionNode& function, const scheduling::State& schedule) {
  const ir::ExprSet known(function.sizes.begin(), function.sizes.end());
  for (const scheduling::StageState& stage : schedule.stages) {
    Tuple exprs = stage.definition.expressions();
    exprs.insert(exprs.end(), stage.definition.shape.begin(), stage.definition.shape.end());
    if (const ir::Reduction* reduction = stage.definition.reduction())
      exprs.push_back(ir::make_reduce(*reduction)[0]);
    const ir::Epilogue* epilogue = stage.definition.epilogue();
    const ir::ExprSet totals = epilogue != nullptr
                                   ? ir::ExprSet(epilogue->totals.begin(), epilogue->totals.end())
                                   : ir::ExprSet();
    for (const Var& variable : ir::free_variables(exprs)) {
      if (ir::is_axis(variable) || known.contains(variable) || totals.contains(variable)) continue;
      refuse<DefinitionError>(
          "{} uses the size {}, but no argument's shape gives its value. "
          "Add an argument with that size in its shape.",
          stage.name, variable.name());
    }
  }
  ir::solve_sizes(function);
}

ir::Stmt body_of(const scheduling::State& schedule,
                 const std::unordered_map<Tensor, ir::Buffer>& arguments,
                 const std::vector<Tensor>& in_place) {
  for (const Tensor& output : in_place) is_computed_argument(ir::value_of(output), schedule);
  const scheduling::State placed = scheduling::with_steps_attached(schedule);
  return build_nests(lowering::plan_in_place(placed, arguments, in_place));
}

// A call on a GPU is a fixed list of launches.
void require_cpu_versions(const scheduling::State& schedule, const ir::Stmt& body,
                          const ir::ExprSet& sizes) {
  ir::visit(body, [](const ir::Stmt& stmt) {
    const auto* loop = ir::as<ir::For>(stmt);
    if (loop == nullptr || loop->kind != ir::LoopKind::Bound) return true;
    refuse<ScheduleError>(
        "loop {} is bound, but only a CPU schedule can be specialized. Build a kernel for each "
        "range of sizes.",
        loop->variable.name());
  });
  for (const scheduling::Version& version : schedule.versions) {
    for (const Var& size : ir::free_variables({version.condition})) {
      if (sizes.contains(size)) continue;
      refuse<ScheduleError>(
          "the schedule is specialized by the size {}, which no argument's shape gives. Choose an "
          "argument.",
          size.name());
    }
  }
}

}  // namespace

Function lowering::lower_state(const scheduling::State& schedule,
                               const std::vector<Tensor>& arguments, const std::string& name) {
  ir::FunctionNode function{name, {}, {}, {}, ir::nothing()};
  std::unordered_map<Tensor, ir::Buffer> buffers;
  const std::vector<Tensor> in_place = outputs_in_place(arguments);
  Tuple extents;
  for (const Tensor& argument : arguments) {
    if (argument->overwrites) continue;
    function.parameters.push_back(parameter_for(argument, schedule, in_place));
    if (!buffers.emplace(argument, function.parameters.back().buffer).second) {
      refuse<DefinitionError>("{} is listed twice among the arguments. List it once.",
                              argument.name());
    }
    extents.insert(extents.end(), argument.shape().begin(), argument.shape().end());
  }
  for (const Tensor& output : schedule.outputs) {
    if (!buffers.contains(output) && std::ranges::count(in_place, output) == 0)
      refuse<DefinitionError>("the output {} is not among the arguments. Add it.", output.name());
  }
  function.sizes = ir::free_variables(extents);
  for (const ir::Parameter& parameter : function.parameters)
    std::ranges::copy(parameter.buffer->strides, std::back_inserter(function.sizes));
  require_known_sizes(function, schedule);

  // A requirement on an unknown size is about a placeholder that no stage reads any more.
  const ir::ExprSet known(function.sizes.begin(), function.sizes.end());
  for (const ir::Requirement& requirement : schedule.requirements) {
    const auto is_known = [&](const Var& size) { return known.contains(size); };
    if (std::ranges::all_of(ir::free_variables({requirement.holds}), is_known))
      function.requirements.push_back(requirement);
  }
  ConstantHoister hoister(schedule, buffers);
  ir::Stmt body = hoister.hoist(body_of(schedule, buffers, in_place));
  for (const auto& [condition, version] : schedule.versions | std::views::reverse) {
    for (const Tensor& argument : arguments) is_computed_argument(ir::value_of(argument), *version);
    body = ir::make(ir::If{condition, hoister.hoist(body_of(*version, buffers, in_place)), body});
  }
  if (!schedule.versions.empty()) require_cpu_versions(schedule, body, known);
  function.body = arith::simplify(body, arith::facts_of(function));
  function.constants = hoister.constants_for(function.body);
  return ir::make_function(std::move(function));
}

}  // namespace tenter
