// Small tools for writing the definitions that make up a gradient.
#include "autodiff/contribution.h"

#include <algorithm>
#include <unordered_set>

#include "ir/arith/facts.h"
#include "ir/print.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::autodiff {

Expr conjunction(const Guards& guards) {
  Expr all = ir::constant(boolean, 1);
  for (const Expr& guard : guards) all = ir::and_then(all, guard);
  return all;
}

bool same_shape(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](auto& x, auto& y) { return arith::Facts().proves(x == y); });
}

void require_gradients(const std::string& caller, const std::vector<Tensor>& gradients,
                       const std::vector<Tensor>& inputs) {
  if (gradients.size() != inputs.size()) {
    refuse<DefinitionError>("{}: `backward` gives {} tensors for {} inputs.", caller,
                            gradients.size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor &given = gradients[i], &input = inputs[i];
    if (given.dtype() == input.dtype() && same_shape(given.shape(), input.shape())) continue;
    refuse<DefinitionError>("{}: `backward` gives {} for {}, which is {}.", caller,
                            ir::to_string(given.dtype(), given.shape()), input.name(),
                            ir::to_string(input.dtype(), input.shape()));
  }
}

std::vector<Tensor> reachable(std::vector<Tensor> roots) {
  while (true) {
    std::vector<Tensor> order = ir::dataflow(roots);
    std::unordered_set<Tensor> known(order.begin(), order.end());
    const size_t count = roots.size();
    bool has_own_gradient = false;
    for (const Tensor& tensor : order) {
      if (!tensor->own_gradient) continue;
      has_own_gradient = true;
      for (const Tensor& input : tensor->own_gradient->inputs) {
        if (known.insert(ir::sibling(input, 0)).second) roots.push_back(input);
      }
    }
    if (has_own_gradient) std::ranges::sort(order, {}, [](const Tensor& t) { return t->serial; });
    if (roots.size() == count) return order;
  }
}

Points points_of(const ir::Operation& operation) {
  Points points;
  for (size_t d = 0; d < operation.axes.size(); ++d) {
    points.domain.push_back({operation.axes[d], ir::constant(i64, 0), operation.shape[d]});
  }
  return points;
}

std::vector<Tensor> define_like(const ir::Operation& like, std::string name, const Tuple& values) {
  ir::Operation operation{ir::Operation::Kind::Compute, std::move(name), like.shape, {}};
  ir::ExprMap<Expr> renamed;
  for (const auto& [axis, begin, extent] : points_of(like).domain) {
    operation.axes.push_back(ir::make_axis(axis.name(), begin, extent));
    renamed.emplace(axis, operation.axes.back());
  }
  operation.values = ir::substitute(values, renamed);
  for (const Expr& value : values) operation.dtypes.push_back(value.dtype());
  return ir::make_tensors(std::move(operation));
}

Expr at_axes(const Tensor& tensor, const ir::Operation& operation) {
  return tensor(std::vector<Expr>(operation.axes.begin(), operation.axes.end()));
}

ir::Reduction with_new_axes(const ir::Reduction& reduction) {
  std::vector<Axis> axes;
  ir::ExprMap<Expr> renamed;
  for (const auto& [axis, begin, extent] : reduction.domain) {
    const Tuple bounds = ir::substitute(Tuple{begin, extent}, renamed);
    axes.push_back(ir::make_axis(axis.name(), bounds[0], bounds[1]));
    renamed.insert_or_assign(axis, axes.back());
  }
  return ir::rebind(reduction, {}, axes);
}

}  // namespace tenter::autodiff
