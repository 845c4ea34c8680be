// Finds, for each size, a dimension that is affine in it and otherwise known.
#include "ir/signature.h"

#include "ir/arith/linear.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

// Moves the one unknown size of a dimension into an equation, if the dimension is affine in it.
void try_dimension(const FunctionNode& function, size_t parameter, size_t dimension,
                   ExprMap<size_t>& unknown, std::vector<SizeEquation>& equations) {
  const Expr& extent = function.parameters[parameter].buffer->shape[dimension];
  std::vector<Var> sizes = free_variables({extent});
  std::erase_if(sizes, [&](const Var& size) { return !unknown.contains(size); });
  if (sizes.size() != 1) return;
  const std::optional<arith::Affine> affine = arith::affine_in(extent, sizes[0]);
  const int64_t scale = affine ? affine->stride.as_int().value_or(0) : 0;
  if (scale == 0) return;
  equations.push_back({unknown.at(sizes[0]), parameter, dimension, scale, affine->rest});
  unknown.erase(sizes[0]);
}

}  // namespace

std::vector<SizeEquation> solve_sizes(const FunctionNode& function) {
  ExprMap<size_t> unknown;
  for (size_t at = 0; at < function.sizes.size(); ++at) unknown.emplace(function.sizes[at], at);
  std::vector<SizeEquation> equations;
  for (size_t parameter = 0; parameter < function.parameters.size(); ++parameter) {
    for (size_t dimension = 0; const Var& stride : function.parameters[parameter].buffer->strides) {
      equations.push_back(
          {unknown.extract(stride).mapped(), parameter, dimension++, 1, constant(i64, 0), true});
    }
  }
  for (size_t before = 0; !unknown.empty() && unknown.size() != before;) {
    before = unknown.size();
    for (size_t parameter = 0; parameter < function.parameters.size(); ++parameter) {
      const size_t rank = function.parameters[parameter].buffer->shape.size();
      for (size_t dimension = 0; dimension < rank; ++dimension) {
        try_dimension(function, parameter, dimension, unknown, equations);
      }
    }
  }
  for (const Var& size : function.sizes) {
    if (!unknown.contains(size)) continue;
    refuse<DefinitionError>(
        "{0}: a call cannot find the size {1}, because no argument has a dimension a * {1} + b "
        "with a constant a. Add an argument that has {1} as a dimension; nothing need read it.",
        function.name, size.name());
  }
  return equations;
}

}  // namespace tenter::ir
