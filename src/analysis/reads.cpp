// What a stage reads.
#include "analysis/reads.h"

#include <algorithm>

#include "analysis/estimate.h"
#include "ir/arith/linear.h"
#include "ir/limits.h"
#include "ir/walk.h"

namespace tenter::analysis {

using ir::Definition;
using ir::Op;

Tuple body_of(const Definition& definition) {
  const auto terms = [](const ir::Reduction& reduction, const Tuple& indices) {
    Tuple body = reduction.sources;
    body.push_back(reduction.where);
    body.insert(body.end(), indices.begin(), indices.end());
    return body;
  };
  return match(
      definition, [](const ir::Map& map) { return map.values; },
      [](const ir::Scan& scan) { return scan.values; },
      [&](const ir::Reduce& reduce) { return terms(reduce.reduction, {}); },
      [&](const ir::Scatter& scatter) { return terms(scatter.reduction, scatter.destination); });
}

ir::ExprSet case_axes(const Tuple& exprs, const Tuple& axes, const Shape& extents) {
  constexpr int64_t kMostCases = 8;
  ir::ExprSet found;
  for (const Expr& choice : ir::find_all(exprs, Op::Select)) {
    const Expr& test = choice->args[0];
    if (test->op != Op::Eq || !(test->args[0].as_int() || test->args[1].as_int())) continue;
    for (size_t d = 0; d < axes.size(); ++d) {
      const bool is_tested = test->args[0].same_as(axes[d]) || test->args[1].same_as(axes[d]);
      const int64_t cases = extents[d].as_int().value_or(0);
      if (is_tested && cases > 1 && cases <= kMostCases) found.insert(axes[d]);
    }
  }
  return found;
}

ir::ExprSet case_axes(const Definition& map) {
  if (!map.is<ir::Map>()) return {};
  return case_axes(map.values(), Tuple(map.axes.begin(), map.axes.end()), map.shape);
}

Tuple reads_in(const Definition& definition) { return ir::find_all(body_of(definition), Op::Read); }

Tuple where_and_bounds(const ir::Reduction& reduction) {
  Tuple all{reduction.where};
  for (const ir::Domain& side : reduction.domain) all.insert(all.end(), {side.begin, side.extent});
  return all;
}

std::vector<Axis> domain_axes(const Definition& definition) {
  std::vector<Axis> axes;
  if (!definition.reduction()) return axes;
  for (const ir::Domain& side : definition.reduction()->domain) axes.push_back(side.axis);
  return axes;
}

arith::Facts facts_of_elements(const Definition& definition) {
  arith::Facts facts;
  for (size_t d = 0; d < definition.axes.size(); ++d)
    facts = facts.with_loop(definition.axes[d], definition.shape[d]);
  return facts;
}

bool is_from_sizes(const Expr& e) {
  return e->is_pure() && std::ranges::all_of(ir::free_variables({e}),
                                             [](const Var& v) { return v->variable().is_size; });
}

bool has_bounds_from_data(const ir::Reduction& reduction) {
  return std::ranges::any_of(reduction.domain, [](const ir::Domain& side) {
    return !side.begin->is_pure() || !side.extent->is_pure();
  });
}

bool has_masked_term(const ir::Reduction& reduction) {
  const Expr& term = reduction.sources[0];
  return ir::builtin_op(reduction.combiner) && term->op == ir::Op::Select &&
         term->args[2].same_as(reduction.combiner.identity[0]);
}

bool has_plain_bounds(const Definition& definition) {
  return !definition.reduction() ||
         std::ranges::all_of(definition.reduction()->domain, [](const ir::Domain& domain) {
           return !domain.begin->reads_memory() && !domain.extent->reads_memory() &&
                  std::ranges::none_of(ir::free_variables({domain.extent}), ir::is_axis);
         });
}

bool has_inner_reduction(const Definition& definition) {
  return std::ranges::any_of(definition.expressions(),
                             [](const Expr& e) { return e->contains(Op::Reduce); });
}

std::optional<int64_t> stride_of(const Expr& read, const Expr& axis) {
  double stride = 0;
  for (size_t d = 0; d < read->args.size(); ++d) {
    const auto affine = arith::affine_in(read->args[d], axis);
    if (!affine) return std::nullopt;
    stride = stride * static_cast<double>(estimate(read->tensor().shape()[d])) +
             static_cast<double>(estimate(affine->stride));
  }
  return static_cast<int64_t>(std::clamp<double>(stride, -ir::kMaxElements, ir::kMaxElements));
}

std::optional<size_t> plain_dimension(const Expr& read, const Expr& axis) {
  const auto uses_it = [&](const Expr& index) { return ir::uses(index, axis); };
  const auto found = std::ranges::find_if(read->args, uses_it);
  if (std::ranges::count_if(read->args, uses_it) != 1 || !found->same_as(axis)) return {};
  return found - read->args.begin();
}

}  // namespace tenter::analysis
