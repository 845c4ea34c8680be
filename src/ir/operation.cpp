// Tensors as results of operations, and the graph that they form.
#include "ir/operation.h"

#include <algorithm>

#include "ir/lifetime.h"
#include "ir/lists.h"
#include "ir/typing.h"
#include "ir/walk.h"

namespace tenter {
namespace {

// Every expression of an operation that may read a tensor.
Tuple roots_of(const ir::Operation& operation) {
  Tuple roots = operation.values;
  if (operation.scatter) {
    roots = operation.destination;
    roots.push_back(ir::make_reduce(*operation.scatter)[0]);
  }
  if (operation.overwrites)
    roots.push_back((*operation.overwrites)(Tuple(operation.axes.begin(), operation.axes.end())));
  if (operation.scan) {
    for (const Tensor& previous : operation.scan->previous) {
      roots.push_back(previous->values[0]);
      roots.push_back(previous(Tuple(previous->axes.begin(), previous->axes.end())));
    }
  }
  return roots;
}

// An axis that an operation uses and does not bind is the index of a scan's step.
void add_steps(ir::Operation& operation, const std::vector<Var>& variables,
               const std::vector<Tensor>& inputs) {
  ir::ExprSet known(operation.axes.begin(), operation.axes.end());
  known.insert(operation.steps.begin(), operation.steps.end());
  if (operation.scatter) {
    for (const ir::Domain& side : operation.scatter->domain) known.insert(side.axis);
  }
  const auto add = [&](const Var& variable) {
    if (ir::is_axis(variable) && known.insert(variable).second)
      operation.steps.emplace_back(variable);
  };
  if (operation.scan) {
    known.insert(operation.scan->step);
  } else {
    std::ranges::for_each(variables, add);
  }
  for (const Tensor& input : inputs) std::ranges::for_each(input->steps, add);
  std::ranges::sort(operation.steps, {}, [](const Axis& step) { return step->variable().serial; });
}

ir::Origin find_origin(const ir::Operation& operation, const std::vector<Var>& variables,
                       const std::vector<Tensor>& inputs) {
  if (operation.elements) return ir::Origin::Constants;
  if (operation.kind == ir::Operation::Kind::Placeholder ||
      !std::ranges::all_of(variables, ir::is_axis) || !ir::free_variables(operation.shape).empty())
    return ir::Origin::Call;
  ir::Origin origin = ir::Origin::Indices;
  for (const Tensor& input : inputs) origin = std::max(origin, input->origin);
  return origin;
}

}  // namespace

Expr Tensor::operator()(const std::vector<Expr>& indices) const {
  return ir::make(ir::Op::Read, dtype(), ir::as_indices(indices, shape(), name()), *this);
}

const std::string& Tensor::name() const { return operation_->result_names[index_]; }
const Shape& Tensor::shape() const {
  return operation_->scan ? operation_->scan->shapes[index_] : operation_->shape;
}
DType Tensor::dtype() const { return operation_->dtypes[index_]; }
const Attrs& Tensor::attrs() const { return operation_->attrs; }

std::vector<Tensor> Tensor::inputs() const { return ir::tensors_read(roots_of(*operation_)); }

namespace ir {

std::vector<Tensor> tensors_read(const Tuple& exprs) {
  std::vector<Tensor> tensors;
  std::unordered_set<Tensor> seen;
  for (const Expr& read : find_all(exprs, Op::Read)) {
    if (seen.insert(read->tensor()).second) tensors.push_back(read->tensor());
  }
  return tensors;
}

std::vector<Tensor> make_tensors(Operation operation) {
  for (Tuple* part : {&operation.shape, &operation.values, &operation.destination}) {
    for (Expr& e : *part) e = typed(e);
  }
  const Tuple roots = roots_of(operation);
  const std::vector<Var> variables = free_variables(roots);
  const std::vector<Tensor> inputs = tensors_read(roots);
  add_steps(operation, variables, inputs);
  operation.origin = find_origin(operation, variables, inputs);
  if (auto& scan = operation.scan) {
    scan->shapes.clear();
    for (const Tensor& previous : scan->previous)
      scan->shapes.push_back(inserted(previous.shape(), scan->position, operation.shape[0]));
  }
  const size_t count = operation.dtypes.size();
  operation.result_names.assign(count, operation.name);
  for (size_t at = 0; count > 1 && at < count; ++at) {
    operation.result_names[at].append(".").append(std::to_string(at));
  }
  operation.serial = next_serial();
  return siblings(Tensor(std::make_shared<const Operation>(std::move(operation))));
}

std::vector<Domain> element_domains(const Operation& operation) {
  std::vector<Domain> domains;
  for (size_t d = 0; d < operation.axes.size(); ++d)
    domains.push_back({operation.axes[d], constant(i64, 0), operation.shape[d]});
  return domains;
}

std::vector<Tensor> siblings(const Tensor& tensor) {
  std::vector<Tensor> all;
  for (size_t at = 0; at < tensor->dtypes.size(); ++at) all.push_back(sibling(tensor, at));
  return all;
}

std::vector<Tensor> dataflow(const std::vector<Tensor>& outputs) {
  struct Step {
    Tensor tensor;
    bool inputs_are_done;
  };
  std::vector<Step> pending;
  const auto push = [&](const std::vector<Tensor>& tensors) {
    for (auto at = tensors.rbegin(); at != tensors.rend(); ++at) {
      pending.push_back({sibling(*at, 0), false});
    }
  };
  std::vector<Tensor> order;
  std::unordered_set<Tensor> seen;
  push(outputs);
  while (!pending.empty()) {
    const Step step = pending.back();
    pending.pop_back();
    if (step.inputs_are_done) {
      order.push_back(step.tensor);
    } else if (seen.insert(step.tensor).second) {
      pending.push_back({step.tensor, true});
      push(step.tensor.inputs());
    }
  }
  return order;
}

}  // namespace ir
}  // namespace tenter
