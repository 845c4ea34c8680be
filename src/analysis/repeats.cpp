// Finds the subexpressions of a map that would be cheaper as a stage of their own.
#include "analysis/repeats.h"

#include <algorithm>
#include <numeric>

#include "analysis/access.h"
#include "analysis/reads.h"
#include "ir/bounds_check.h"
#include "ir/walk.h"

namespace tenter::analysis {
namespace {

using ir::Op;

// Gathers parts into one map over some of another's dimensions.
class SharedMap {
 public:
  SharedMap(const ir::Definition& map, const std::vector<size_t>& dimensions, const Shape& shape) {
    repeats_.shared.shape = shape;
    for (size_t d = 0; d < dimensions.size(); ++d) {
      const Axis& old = map.axes[dimensions[d]];
      repeats_.shared.axes.push_back(ir::make_axis(old.name(), ir::constant(i64, 0), shape[d]));
      own_axes_.emplace(old, repeats_.shared.axes.back());
    }
    facts_ = facts_of_elements(repeats_.shared);
  }

  // `formula` is in the old map's axes. It is refused if it needs a guard that stands outside it.
  bool add(const Expr& part, const Expr& formula, Tuple indices) {
    if (formula->contains(Op::Fail) || formula->contains(Op::Reduce)) return false;
    const Expr value = ir::substitute(formula, own_axes_);
    const auto is_foreign = [&](const Var& variable) {
      const auto is_it = [&](const Axis& axis) { return axis.same_as(variable); };
      return !variable->variable().is_size && std::ranges::none_of(repeats_.shared.axes, is_it);
    };
    if (std::ranges::any_of(ir::free_variables({value}), is_foreign) ||
        !ir::proves_reads({value}, facts_)) {
      return false;
    }
    const auto [place, is_new] = places_.try_emplace(value, values_.size());
    if (is_new) values_.push_back(value);
    repeats_.uses.push_back({part, place->second, std::move(indices)});
    return true;
  }

  Repeats finish() && {
    repeats_.shared.kind = ir::Map{std::move(values_)};
    return std::move(repeats_);
  }

 private:
  Repeats repeats_;
  ir::ExprMap<Expr> own_axes_;
  arith::Facts facts_;
  Tuple values_;
  ir::ExprMap<size_t> places_;
};

// A part that depends on an axis through one index alone.
struct Shifted {
  Expr index, extent;  // of the dimension that it reads there
  Expr formula;        // with the axis itself in that index's place
};

// Those of all nodes that use `axis`; nothing for one that uses it in another way.
ir::ExprMap<std::optional<Shifted>> shifts_of(const Tuple& values, const Axis& axis) {
  ir::ExprMap<std::optional<Shifted>> shifts;
  for (const Expr& e : ir::post_order(values)) {
    if (e.same_as(axis)) shifts[e] = std::nullopt;
    Tuple args = e->args;
    std::vector<Shifted> inside;
    size_t users = 0;
    for (size_t a = 0; a < args.size(); ++a) {
      const auto found = shifts.find(args[a]);
      if (found == shifts.end()) continue;
      ++users;
      if (e->op == Op::Read) {
        inside.push_back({args[a], e->tensor().shape()[a], axis});
      } else if (found->second) {
        inside.push_back(*found->second);
      } else {
        continue;
      }
      args[a] = inside.back().formula;
    }
    if (users == 0) continue;
    const auto is_like_first = [&](const Shifted& other) {
      return other.index.same_as(inside[0].index) && other.extent.same_as(inside[0].extent);
    };
    std::optional<Shifted>& own = shifts[e];
    if (inside.size() == users && std::ranges::all_of(inside, is_like_first))
      own = Shifted{inside[0].index, inside[0].extent, ir::with_args(e, args)};
  }
  return shifts;
}

}  // namespace

Repeats invariant_parts(const ir::Definition& map, const std::vector<size_t>& kept) {
  Shape shape;
  Tuple indices;
  AxisSet wanted = 0;
  for (const size_t d : kept) {
    shape.push_back(map.shape[d]);
    indices.push_back(map.axes[d]);
    wanted |= only(d);
  }
  SharedMap shared(map, kept, shape);
  AccessFinder finder(Tuple(map.axes.begin(), map.axes.end()), {});
  ir::visit(map.values(), [&](const Expr& e) {
    const auto is_float = [](const Expr& arg) { return arg.dtype().is_float(); };
    const bool is_index = !is_float(e) && std::ranges::none_of(e->args, is_float);
    return is_index || e->op == Op::Read || finder.uses(e) != wanted || !shared.add(e, e, indices);
  });
  return std::move(shared).finish();
}

Repeats shifted_parts(const ir::Definition& map, size_t dimension) {
  const auto shifts = shifts_of(map.values(), map.axes[dimension]);
  ir::ExprMap<int> copies;
  for (const Expr& e : ir::post_order(map.values())) {
    const auto found = shifts.find(e);
    if (found != shifts.end() && found->second && e->op != Op::Read)
      ++copies[found->second->formula];
  }
  std::vector<size_t> dimensions(map.axes.size());
  std::iota(dimensions.begin(), dimensions.end(), 0);
  const arith::Facts facts = facts_of_elements(map);
  std::optional<SharedMap> shared;
  Shape shape = map.shape;
  ir::visit(map.values(), [&](const Expr& e) {
    const auto found = shifts.find(e);
    if (found == shifts.end() || !found->second || copies[found->second->formula] < 2) return true;
    const auto& [index, extent, formula] = *found->second;
    // The part may hold the guard that keeps this index in range.
    if (!index->is_pure() || !facts.proves(index >= 0) || !facts.proves(index < extent))
      return true;
    if (!shared) {
      shape[dimension] = extent;
      shared.emplace(map, dimensions, shape);
    }
    Tuple indices(map.axes.begin(), map.axes.end());
    indices[dimension] = index;
    return !extent.same_as(shape[dimension]) || !shared->add(e, formula, indices);
  });
  return shared ? std::move(*shared).finish() : Repeats();
}

}  // namespace tenter::analysis
