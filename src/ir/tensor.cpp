// Defining tensors: each constructor checks what it is given and makes an operation.
#include "tenter/tensor.h"

#include "ir/lifetime.h"
#include "ir/limits.h"
#include "ir/node.h"
#include "ir/operation.h"
#include "ir/print.h"
#include "ir/reduction.h"
#include "ir/scan.h"
#include "ir/typing.h"
#include "ir/walk.h"
#include "support/errors.h"
#include "tenter/scatter.h"

namespace tenter {

using ir::Op;
using ir::Operation;

namespace {

// An operation with its shape and axes, and no values yet.
Operation begin_operation(Operation::Kind kind, Shape shape, const ComputeOptions& options) {
  Operation operation{kind, options.name, ir::as_shape(std::move(shape), options.name)};
  const size_t rank = operation.shape.size();
  if (!options.axes.empty() && options.axes.size() != rank) {
    refuse<DefinitionError>("{} has rank {}, so it takes that many names of axes, not {}.",
                            options.name, rank, options.axes.size());
  }
  for (size_t at = 0; at < rank; ++at) {
    const std::string usual = rank <= 4 ? std::string(1, "ijkl"[at]) : fmt::format("i{}", at);
    operation.axes.push_back(
        ir::make_axis(options.axes.empty() ? usual : options.axes[at], 0, operation.shape[at]));
  }
  operation.attrs = options.attrs;
  return operation;
}

// Runs `define`, and adds the tensor's name to what it refuses.
template <class F>
std::vector<Tensor> defining(Operation& operation, const F& define) {
  try {
    define();
  } catch (const DefinitionError& error) {
    refuse<DefinitionError>("in the definition of {}: {}", operation.name, error.what());
  }
  return ir::make_tensors(std::move(operation));
}

template <class Result>
Result trace(const Body<Result>& body, const std::vector<Axis>& axes) {
  if (auto result = body(axes)) return *result;
  refuse<DefinitionError>(
      "the shape has rank {}, so the body must take that many indices, or one std::vector<Expr>.",
      axes.size());
}

// Checks that `values` mean something wherever `axes` have a value.
void check_closed(const Tuple& values, const std::vector<Axis>& axes) {
  const ir::ExprSet own(axes.begin(), axes.end());
  for (const Var& variable : ir::free_variables(values)) {
    if (own.contains(variable) || !ir::is_axis(variable) || ir::OpenStep::contains(variable))
      continue;
    refuse<DefinitionError>(
        "the axis {} is used where it has no value. A reduce axis belongs in the source or where "
        "of a reduction over it, or in the bounds of a later axis, and an index in its own tensor.",
        variable);
  }
  for (const Tensor& input : ir::tensors_read(values)) ir::require_open_steps(input);
  for (const Expr& load : ir::find_all(values, Op::Load)) {
    refuse<DefinitionError>(
        "{} is a buffer, which only a loop program can read. Use a placeholder.",
        load->buffer().name());
  }
  for (const Expr& reduce : ir::find_all(values, Op::Reduce)) {
    for (const Var& variable : ir::outside_variables(ir::reduction_of(reduce).combiner)) {
      if (!ir::is_axis(variable)) continue;
      refuse<DefinitionError>("a Reducer may not use the axis {}. Pass it as one more source.",
                              variable);
    }
  }
}

void set_values(Operation& operation, const Tuple& values) {
  if (values.empty()) refuse<DefinitionError>("the body gives no values. Return at least one.");
  check_closed(values, operation.axes);
  operation.values = values;
  for (const Expr& value : values) operation.dtypes.push_back(value.dtype());
}

}  // namespace

Var size(std::string name) { return size(std::move(name), {}); }

Var size(std::string name, const SizeOptions& options) {
  if (const int64_t typical = options.typical.value_or(0);
      typical < 0 || typical > ir::kMaxExtent) {
    refuse<DefinitionError>("the size {} is typically {}, but a size is from 0 to {}.", name,
                            typical, ir::kMaxExtent);
  }
  ir::Variable variable{std::move(name), ir::next_serial(), true, {}, options.typical};
  return Var(ir::intern(Op::Variable, i64, {}, std::move(variable)));
}

Tensor placeholder(Shape shape, DType dtype, std::string name) {
  return placeholder(std::move(shape), dtype, std::move(name), {});
}

Tensor placeholder(Shape shape, DType dtype, std::string name, const PlaceholderOptions& options) {
  shape = ir::as_shape(std::move(shape), name);
  Operation operation{Operation::Kind::Placeholder, std::move(name), std::move(shape), {dtype}};
  operation.is_strided = options.strided;
  return ir::make_tensors(std::move(operation))[0];
}

Tensor compute(Shape shape, const Body<Expr>& body, ComputeOptions options) {
  Operation operation = begin_operation(Operation::Kind::Compute, std::move(shape), options);
  return defining(operation, [&] { set_values(operation, {trace(body, operation.axes)}); })[0];
}

std::vector<Tensor> compute_tuple(Shape shape, const Body<Tuple>& body, std::string name) {
  Operation operation =
      begin_operation(Operation::Kind::Compute, std::move(shape), {std::move(name)});
  return defining(operation, [&] { set_values(operation, trace(body, operation.axes)); });
}

Tensor scatter(Shape shape, const Axes& domain, const std::vector<Expr>& indices, const Expr& value,
               const ScatterOptions& options) {
  Operation operation = begin_operation(Operation::Kind::Scatter, std::move(shape), {options.name});
  return defining(operation, [&] {
    std::optional<Expr> init;
    if (options.init) init = trace(*options.init, operation.axes);
    const Expr reduce =
        options.combine
            ? (*options.combine)({value}, domain, {init ? Tuple{*init} : Tuple{}, options.where})[0]
            : sum(value, domain, {init, options.where});
    operation.scatter = ir::reduction_of(reduce);
    operation.destination = ir::as_indices(indices, operation.shape, operation.name);
    operation.dtypes = {reduce.dtype()};
    check_closed({reduce}, operation.axes);
    // Only `init` may use the tensor's own indices.
    ir::Reduction points = *operation.scatter;
    points.init.clear();
    check_closed(ir::make_reduce(points), {});
    check_closed(operation.destination, domain.list);
  })[0];
}

}  // namespace tenter
