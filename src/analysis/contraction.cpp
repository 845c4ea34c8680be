// Recognises a sum of products, in a definition or in loop IR.
#include "analysis/contraction.h"

#include <algorithm>

#include "analysis/reads.h"
#include "ir/dtypes.h"
#include "ir/walk.h"

namespace tenter::analysis {

const target::MatrixUnit* Contraction::matrix_unit(int64_t lanes) const {
  const DType input = operands[0].dtype();
  return input == operands[1].dtype() ? target::find_matrix_unit(input, accumulator, lanes)
                                      : nullptr;
}

std::optional<std::array<Expr, 2>> factors_of(const Expr& term) {
  if (term->op != ir::Op::Mul) return {};
  std::array<Expr, 2> factors{term->args[0], term->args[1]};
  for (Expr& factor : factors) {
    while (factor->op == ir::Op::Cast && ir::holds_every(factor.dtype(), factor->args[0].dtype()) &&
           factor.dtype().is_float() == factor->args[0].dtype().is_float()) {
      factor = Expr(factor->args[0]);
    }
  }
  return factors;
}

std::optional<Contraction> find_contraction(const Expr& term, const Tuple& spatial,
                                            const Tuple& terms) {
  if (term->op != ir::Op::Mul) return {};
  Contraction found{{term->args[0], term->args[1]}, term.dtype()};
  for (Expr& operand : found.operands) {
    if (operand->op == ir::Op::Cast) operand = Expr(operand->args[0]);
    if (operand->op != ir::Op::Read && operand->op != ir::Op::Load) return {};
  }
  for (const Expr& axis : spatial) {
    const bool in_left = ir::uses(found.operands[0], axis),
               in_right = ir::uses(found.operands[1], axis);
    if (in_left && in_right) found.batch.insert(axis);
    if (in_left && !in_right) found.rows.insert(axis);
    if (!in_left && in_right) found.columns.insert(axis);
  }
  found.terms.insert(terms.begin(), terms.end());
  return found;
}

std::optional<Contraction> find_contraction(const ir::Definition& definition) {
  const ir::Reduction* sum = definition.reduction();
  if (!definition.is<ir::Reduce>() || ir::builtin_op(sum->combiner) != ir::Op::Add) return {};
  const std::vector<Axis> axes = definition.axes, terms = domain_axes(definition);
  auto found =
      find_contraction(sum->sources[0], {axes.begin(), axes.end()}, {terms.begin(), terms.end()});
  if (!found) return {};
  const ir::ExprSet spatial(axes.begin(), axes.end());
  const auto varies = [&](const ir::Domain& d) {
    return ir::uses_any(d.begin, spatial) || ir::uses_any(d.extent, spatial);
  };
  found->is_rectangular = ir::is_true(sum->where) && std::ranges::none_of(sum->domain, varies);
  return found;
}

bool has_terms_by_blocks(const ir::Definition& definition, int64_t side) {
  const ir::ExprSet spatial(definition.axes.begin(), definition.axes.end());
  const Tuple bounds = where_and_bounds(*definition.reduction());
  // A spatial axis may appear only as `axis / c`, where `side` divides c.
  bool is_uniform = bounds[0]->is_pure();
  ir::visit(bounds, [&](const Expr& e) {
    is_uniform = is_uniform && !spatial.contains(e);
    return e->op != ir::Op::Div || !spatial.contains(e->args[0]) ||
           e->args[1].as_int().value_or(1) % side != 0;
  });
  return is_uniform;
}

}  // namespace tenter::analysis
