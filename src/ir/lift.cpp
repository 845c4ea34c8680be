// A lifted reduction is computed over a whole box, even where the selects around it would have
// skipped it. So if its reads are not provably in range there, it takes those conditions along.
#include "ir/lift.h"

#include <algorithm>
#include <ranges>

#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

using arith::Facts;

// Each path to a guarded reduction makes a tensor, and a DAG can have exponentially many.
constexpr size_t kMaxGuardedReductions = 4096;

// What is around an expression, and what has been lifted there.
struct Surroundings {
  std::vector<Domain> axes;
  std::vector<Expr> conditions;
  ExprMap<Expr>* anywhere;  // memo of results that hold under any conditions
  ExprMap<Expr> here = {};  // memo of results that depend on these conditions

  Surroundings under(const Expr& condition) const {
    Surroundings inner{axes, conditions, anywhere};
    if (!is_true(condition)) inner.conditions.push_back(condition);
    return inner;
  }
};

// The enclosing axes that `exprs` use, with those that their bounds use, outermost first.
std::vector<Domain> axes_used(const Tuple& exprs, const std::vector<Domain>& enclosing) {
  const std::vector<Var> free = free_variables(exprs);
  ExprSet wanted(free.begin(), free.end());
  std::vector<Domain> used;
  for (const Domain& domain : enclosing | std::views::reverse) {
    if (wanted.erase(domain.axis) == 0) continue;
    used.insert(used.begin(), domain);
    for (const Var& outer : free_variables({domain.begin, domain.extent})) wanted.insert(outer);
  }
  return used;
}

// A box around `axes`, from sizes alone, and the condition that picks their points out of it.
struct Hull {
  std::vector<Domain> box;
  Expr inside;
};

std::optional<Hull> hull_of(const std::vector<Domain>& axes, const std::vector<Domain>& steps) {
  const Facts facts = Facts().with_domain(steps).with_domain(axes);
  ExprSet all;
  for (const Domain& domain : steps) all.insert(domain.axis);
  for (const Domain& domain : axes) all.insert(domain.axis);
  Hull hull{{}, constant(boolean, 1)};
  for (const auto& [axis, begin, extent] : axes) {
    const Expr end = begin + extent;
    if (!end->is_pure()) return std::nullopt;
    Domain side{axis, begin, extent};
    if (uses_any(begin, all) || uses_any(extent, all)) {
      const auto [low, high] = facts.bounds(axis, all);
      if (!low || !high) return std::nullopt;
      side = {axis, *low, *high - *low + 1};
      hull.inside = hull.inside && begin <= axis && axis < end;
    }
    side.extent = arith::simplify(maximum(side.extent, 0), Facts());
    hull.box.push_back(side);
  }
  return hull;
}

// The same value where `guard` holds. Elsewhere it reads nothing.
Reduction guarded_by(const Expr& guard, Reduction reduction) {
  for (Domain& domain : reduction.domain) {
    if (domain.begin->reads_memory()) domain.begin = select(guard, domain.begin, 0);
    if (domain.extent->reads_memory()) domain.extent = select(guard, domain.extent, 0);
  }
  reduction.where = and_then(guard, reduction.where);
  for (size_t c = 0; c < reduction.init.size(); ++c) {
    reduction.init[c] = select(guard, reduction.init[c], reduction.combiner.identity[c]);
  }
  return reduction;
}

class Lifter {
 public:
  explicit Lifter(const Operation& parent) : parent_(parent), steps_(step_domains(parent)) {}

  Expr lift(const Expr& e, Surroundings& around) {
    if (!e->contains(Op::Reduce)) return e;
    if (const auto found = around.anywhere->find(e); found != around.anywhere->end()) {
      return found->second;
    }
    if (const auto found = around.here.find(e); found != around.here.end()) {
      ++guard_uses_;
      return found->second;
    }
    const size_t before = guard_uses_;
    const Tuple same = e->op == Op::Reduce ? make_reduce(reduction_of(e)) : Tuple{e};
    const Tuple results =
        e->op == Op::Reduce ? lift_out(reduction_of(e), around) : Tuple{lift_below(e, around)};
    ExprMap<Expr>& memo = guard_uses_ == before ? *around.anywhere : around.here;
    for (size_t c = 0; c < same.size(); ++c) memo.emplace(same[c], results[c]);
    return memo.at(e);
  }

  // Lifts what stands in the parts of `reduction`, and in `destination` if it is a scatter.
  Reduction lift_parts(Reduction reduction, Surroundings& around,
                       std::vector<Expr>* destination = nullptr) {
    for (Expr& init : reduction.init) init = lift(init, around);
    ExprMap<Expr> memo;
    Surroundings inside{around.axes, around.conditions, &memo};
    for (Domain& domain : reduction.domain) {
      domain.begin = lift(domain.begin, inside);
      domain.extent = lift(domain.extent, inside);
      inside.axes.push_back(domain);
      // What is lifted out of an empty axis must fail no check, even if it does not use the axis.
      inside = inside.under(domain.extent >= 1);
    }
    reduction.where = lift(reduction.where, inside);
    Surroundings chosen = inside.under(reduction.where);
    for (Expr& source : reduction.sources) source = lift(source, chosen);
    if (destination != nullptr) {
      for (Expr& index : *destination) index = lift(index, chosen);
    }
    return reduction;
  }

  std::vector<Tensor> made;

 private:
  Expr lift_below(const Expr& e, Surroundings& around) {
    std::vector<Expr> args;
    if (e->op == Op::Select) {
      const Expr condition = lift(e->args[0], around);
      Surroundings then = around.under(condition), otherwise = around.under(!condition);
      args = {condition, lift(e->args[1], then), lift(e->args[2], otherwise)};
    } else {
      for (const Expr& arg : e->args) args.push_back(lift(arg, around));
    }
    return with_args(e, std::move(args));
  }

  Tuple lift_out(Reduction reduction, Surroundings& around) {
    if (reduction.domain.empty()) {
      Tuple values = value_without_axes(reduction);
      for (Expr& value : values) value = lift(value, around);
      return values;
    }
    reduction = lift_parts(renamed_apart(std::move(reduction), around), around);
    Tuple values = make_reduce(reduction);
    auto hull = hull_of(axes_used(values, around.axes), steps_);
    if (!hull || !proves_reads(values, Facts().with_domain(steps_).with_domain(hull->box))) {
      Expr guard = constant(boolean, 1);
      for (const Expr& condition : around.conditions) guard = and_then(guard, condition);
      ++guard_uses_;
      if (!is_true(guard) && ++guarded_ > kMaxGuardedReductions) {
        refuse<DefinitionError>(
            "tensor {}: more than {} reductions stand under selects. Compute them as tensors.",
            parent_.name, kMaxGuardedReductions);
      }
      reduction = guarded_by(guard, std::move(reduction));
      values = make_reduce(reduction);
      hull = hull_of(axes_used(values, around.axes), steps_);
      if (!hull) return values;
      values = make_reduce(guarded_by(hull->inside, std::move(reduction)));
    }
    return define(values, hull->box);
  }

  // Conditions and bounds from outside must not be captured by an axis that is used again.
  static Reduction renamed_apart(Reduction reduction, const Surroundings& around) {
    Tuple context = around.conditions;
    context.push_back(make_reduce(reduction)[0]);
    ExprSet outer;
    for (const Domain& domain : axes_used(context, around.axes)) outer.insert(domain.axis);
    const auto hides = [&](const Domain& own) { return outer.contains(own.axis); };
    if (std::ranges::none_of(reduction.domain, hides)) return reduction;
    ExprMap<Expr> renamed;
    for (Domain& domain : reduction.domain) {
      const Expr begin = substitute(domain.begin, renamed);
      const Expr extent = substitute(domain.extent, renamed);
      const Axis fresh = make_axis(domain.axis.name(), begin, extent);
      renamed.emplace(domain.axis, fresh);
      domain = {fresh, begin, extent};
    }
    reduction.sources = substitute(reduction.sources, renamed);
    reduction.where = substitute(reduction.where, renamed);
    return reduction;
  }

  // A tensor of `values` over `box`, and the reads of it that stand for them.
  Tuple define(const Tuple& values, const std::vector<Domain>& box) {
    Operation lifted{Operation::Kind::Compute, parent_.name + ".reduce", {}, {}};
    if (!made.empty()) lifted.name += std::to_string(made.size());
    ExprMap<Expr> moved;
    std::vector<Expr> indices;
    for (const auto& [axis, begin, extent] : box) {
      lifted.shape.push_back(extent);
      lifted.axes.push_back(make_axis(axis.name(), constant(i64, 0), extent));
      moved.emplace(axis, lifted.axes.back() + begin);
      indices.push_back(axis - begin);
    }
    lifted.values = substitute(values, moved);
    for (const Expr& value : values) lifted.dtypes.push_back(value.dtype());
    Tuple reads;
    for (const Tensor& result : make_tensors(std::move(lifted))) {
      if (reads.empty()) made.push_back(result);
      reads.push_back(result(indices));
    }
    return reads;
  }

  const Operation& parent_;
  std::vector<Domain> steps_;  // a lifted tensor has a value in each, and no dimension for them
  size_t guard_uses_ = 0;      // rises whenever a result depends on the conditions around it
  size_t guarded_ = 0;         // reductions that were lifted with a guard
};

}  // namespace

bool is_one_reduction(const Tuple& values) {
  const ExprSet distinct(values.begin(), values.end());
  if (values.empty() || values[0]->op != Op::Reduce || distinct.size() != values.size()) {
    return false;
  }
  const Reduction reduction = reduction_of(values[0]);
  const Tuple components = make_reduce(reduction);
  const auto is_value = [&](const Expr& component) { return distinct.contains(component); };
  return !reduction.domain.empty() &&
         static_cast<size_t>(std::ranges::count_if(components, is_value)) == values.size();
}

Lifted lift_reductions(const Operation& operation) {
  Lifter lifter(operation);
  ExprMap<Expr> memo;
  Surroundings around{element_domains(operation), {}, &memo};
  Operation flat = operation;
  if (operation.scatter) {
    flat.scatter = lifter.lift_parts(*operation.scatter, around, &flat.destination);
  } else if (is_one_reduction(operation.values)) {
    const Tuple components = make_reduce(lifter.lift_parts(reduction_of(flat.values[0]), around));
    for (Expr& value : flat.values) value = components[component_of(value)];
  } else {
    for (Expr& value : flat.values) value = lifter.lift(value, around);
  }
  return {std::move(flat), std::move(lifter.made)};
}

}  // namespace tenter::ir
