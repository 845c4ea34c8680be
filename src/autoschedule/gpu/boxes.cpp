#include "autoschedule/gpu/boxes.h"

#include <algorithm>
#include <functional>
#include <ranges>

#include "analysis/reads.h"
#include "ir/arith/simplify.h"
#include "ir/walk.h"

namespace tenter::autoschedule::gpu {
namespace {

using ir::Op;

bool is_digit(const Expr& e) { return e->op == Op::Div || e->op == Op::Mod; }

// Whether indices are sums of multiples of `axes`. If that is `loose`, sizes may be added, and
// there may be quotients and remainders by constants.
bool are_sums_of(const Tuple& indices, const ir::ExprSet& axes, bool loose) {
  return std::ranges::all_of(ir::post_order(indices), [&](const Expr& e) {
    if (e->op == Op::Variable) return axes.contains(e) || (loose && e->variable().is_size);
    if (e->op == Op::Mul) return e->args[0].as_int() || e->args[1].as_int();
    if (is_digit(e)) return loose && e->args[1].as_int() > 0;
    return e->op == Op::Constant || e->op == Op::Add || e->op == Op::Sub || e->op == Op::Neg;
  });
}

// The spatial axes, and the reduce axes that start at sums of those.
ir::ExprSet even_axes(const ir::Definition& definition) {
  ir::ExprSet axes(definition.axes.begin(), definition.axes.end());
  if (!definition.reduction()) return axes;
  for (const ir::Domain& domain : definition.reduction()->domain) {
    if (are_sums_of({domain.begin}, axes, false)) axes.insert(domain.axis);
  }
  return axes;
}

// The axes that tiles must divide. A quotient may vanish only thanks to the ranges of its axes, as
// after a reshape, and a padded tile would exceed those ranges.
analysis::AxisSet axes_to_divide(const Expr& read, const ir::Definition& definition) {
  const auto digits = [&](const arith::Facts& facts) {
    Tuple found = ir::post_order(arith::simplify(read->args, facts));
    std::erase_if(found, std::not_fn(is_digit));
    return found;
  };
  if (!read->contains(Op::Div) && !read->contains(Op::Mod)) return 0;
  arith::Facts facts = analysis::facts_of_elements(definition);
  if (definition.reduction()) facts = facts.with_domain(definition.reduction()->domain);
  const Tuple all = digits({});
  if (digits(facts).size() == all.size()) return 0;
  std::vector<Axis> axes = definition.axes;
  for (const Axis& axis : analysis::domain_axes(definition)) axes.push_back(axis);
  analysis::AxisSet used = 0;
  for (size_t a = 0; a < axes.size(); ++a) {
    if (std::ranges::any_of(all, [&](const Expr& e) { return ir::uses(e, axes[a]); }))
      used |= analysis::only(a);
  }
  return used;
}

}  // namespace

Boxes::Boxes(const scheduling::State& schedule, const Dataflow& flow)
    : schedule_(schedule), flow_(flow), owner_(schedule.stages.size()) {
  for (const size_t s : schedule.order | std::views::reverse) {
    const scheduling::StageState& stage = schedule.stages[s];
    std::vector<std::optional<size_t>> owners;
    for (const Tensor& result : stage.results) {
      for (const size_t reader : named_by_[result]) owners.push_back(owner_[reader]);
    }
    if (!flow.definitions[s] && (!stage.is_inlined || owners.empty())) continue;  // unused
    if (flow.definitions[s]) owners = {s};
    if (std::ranges::count(owners, owners[0]) == std::ssize(owners)) owner_[s] = owners[0];
    for (const Tensor& input : stage.definition.inputs()) named_by_[input].push_back(s);
  }
}

std::vector<Copyable> Boxes::copyable(size_t stage) const {
  const ir::Definition& own = schedule_.stages[stage].definition;
  const ir::Definition& definition = own.reduction() ? own : flow_.definitions[stage].value();
  const Tuple reads = ir::find_all(definition.expressions(), Op::Read);
  const ir::ExprSet axes = even_axes(definition);
  std::unordered_map<Tensor, int> places;
  for (const Expr& read : reads) ++places[read->tensor()];
  const auto is_shared = [&](size_t reader) { return !owner_[reader]; };
  std::vector<Copyable> found;
  for (const Expr& read : reads) {
    const Tensor tensor = read->tensor();
    if (places[tensor] == 1 && are_sums_of(read->args, axes, true) &&
        (own.reduction() || std::ranges::none_of(named_by_.at(tensor), is_shared)))
      found.push_back({tensor, axes_to_divide(read, definition)});
  }
  return found;
}

std::vector<Tensor> Boxes::readers(size_t stage, const Tensor& tensor) const {
  std::vector<Tensor> found;
  for (const size_t reader : named_by_.at(tensor)) {
    if (owner_[reader] == stage) found.push_back(schedule_.stages[reader].results[0]);
  }
  return found;
}

bool Boxes::reads_evenly(size_t stage, const Tensor& tensor) const {
  const ir::Definition& definition = flow_.definitions[stage].value();
  const ir::ExprSet axes = even_axes(definition);
  return std::ranges::all_of(ir::find_all(definition.expressions(), Op::Read), [&](const Expr& e) {
    return e->tensor() != tensor || are_sums_of(e->args, axes, false);
  });
}

}  // namespace tenter::autoschedule::gpu
