// The code with which an exported kernel checks the shapes of its arguments. It is loop IR, so a
// shape may use any operation of the language.
#include "driver/export/c_source.h"
#include "ir/limits.h"
#include "ir/print.h"
#include "ir/signature.h"
#include "ir/walk.h"

namespace tenter::driver {

std::string label_of(const Function& function, size_t parameter) {
  return fmt::format("argument {} ({})", parameter + 1,
                     function->parameters[parameter].buffer.name());
}

Function shape_solver(const Function& function, const std::vector<ir::Requirement>& requirements,
                      const Tuple& values) {
  std::vector<size_t> first{0};
  for (const ir::Parameter& parameter : function->parameters) {
    first.push_back(first.back() + parameter.buffer.shape().size());
  }
  const ir::Buffer given("dimensions", {2 * first.back()}, i64);  // extents, and then strides
  const ir::Buffer solved("values", {values.size()}, i64);

  ir::ExprMap<Expr> sizes;
  const auto evaluated = [&](const Expr& formula) {
    return ir::rewrite(ir::substitute(formula, sizes), [](const Expr& e) {
      return e->op == ir::Op::Select ? ir::make(ir::Op::Blend, e.dtype(), e->args) : e;
    });
  };
  std::vector<ir::Stmt> steps;
  const auto check_shape = [&](size_t parameter, const Expr& holds) {
    const ir::Buffer& buffer = function->parameters[parameter].buffer;
    steps.push_back(ir::make(ir::Check{
        holds, fmt::format("{} has the wrong shape. It must be {}", label_of(function, parameter),
                           ir::to_string(buffer.dtype(), buffer.shape()))}));
  };

  for (const ir::SizeEquation& equation : ir::solve_sizes(*function.operator->())) {
    const Expr dimension = given((equation.is_stride ? first.back() : 0) +
                                 first[equation.parameter] + equation.dimension);
    const Expr size = (dimension - evaluated(equation.offset)) / equation.scale;
    if (!equation.is_stride) check_shape(equation.parameter, size >= 0 && size <= ir::kMaxExtent);
    sizes.emplace(function->sizes[equation.size], size);
  }
  for (size_t i = 0; i < function->parameters.size(); ++i) {
    for (size_t at = first[i]; const Expr& extent : function->parameters[i].buffer.shape()) {
      check_shape(i, given(at++) == evaluated(extent));
    }
  }
  for (const auto& [holds, message] : requirements) {
    steps.push_back(ir::make(ir::Check{evaluated(holds), message}));
  }
  for (size_t i = 0; i < values.size(); ++i) {
    steps.push_back(ir::store(solved, {i}, evaluated(values[i])));
  }
  // The digit keeps its symbol apart from every exported kernel's.
  return ir::make_function(
      {"0" + function->name, {{given, false}, {solved, true}}, {}, {}, ir::sequence(steps)});
}

}  // namespace tenter::driver
