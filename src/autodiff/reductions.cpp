// Gradients through reductions and scatters.
//
// A sum passes its gradient to every point, and a max or min to the first point that wins. Any
// other reduction is written, for each point, as `(before . point) . after` and differentiated in
// that form. This is quadratic in the points, so `prepare` first turns a long one into a tree.
#include "autodiff/pullback.h"
#include "ir/arith/simplify.h"
#include "ir/lift.h"
#include "ir/reduction.h"
#include "ir/state.h"
#include "ir/walk.h"

namespace tenter::autodiff {
namespace {

using ir::Op;

constexpr int64_t kBranching = 8;
constexpr int kSymbolicLevels = 6;  // leaves n / 2^18 points, whose square is about n at the most

Expr index_constant(int64_t value) { return ir::constant(i64, value); }

bool is_extreme(std::optional<Op> op) { return op == Op::Max || op == Op::Min; }

/// Numbers, none negative, whose lexical order is the order of the points. Usually there is one.
Tuple position_in(const std::vector<ir::Domain>& domain) {
  Tuple position;
  ir::ExprSet earlier;
  for (const auto& [axis, begin, extent] : domain) {
    if (position.empty() || ir::uses_any(extent, earlier)) position.push_back(index_constant(0));
    position.back() = position.back() * extent + (axis - begin);
    earlier.insert(axis);
  }
  return position.empty() ? Tuple{index_constant(0)} : position;
}

Expr comes_before(const Tuple& a, const Tuple& b) {
  Expr before = a.back() < b.back();
  for (size_t i = a.size() - 1; i-- > 0;) before = a[i] < b[i] || (a[i] == b[i] && before);
  return before;
}

/// The `position_in` of the first point that gives a max or min its value; -1 for `init`.
/// Finding it by position, not by comparing with the result, does not depend on rounding.
Tuple winner_of(ir::Reduction reduction, Op op) {
  const Tuple position = position_in(reduction.domain);
  std::vector<DType> dtypes(position.size() + 1, i64);
  dtypes[0] = reduction.sources[0].dtype();
  ir::Combiner combiner = ir::blank_combiner(dtypes);
  const Expr a = combiner.left[0], b = combiner.right[0];
  const Tuple left(combiner.left.begin() + 1, combiner.left.end()),
      right(combiner.right.begin() + 1, combiner.right.end());
  const Expr wins =
      ir::wins_over(op, a, b, left.size() == 1 ? left[0] <= right[0] : comes_before(left, right));
  for (size_t c = 0; c < dtypes.size(); ++c) {
    combiner.result.push_back(select(wins, combiner.left[c], combiner.right[c]));
  }
  combiner.identity = reduction.combiner.identity;
  // Where every point takes part, the identity can stand for the first, as in an argmax.
  const bool is_whole = position.size() == 1 && ir::is_true(reduction.where);
  combiner.identity.resize(dtypes.size(), index_constant(is_whole ? 0 : INT64_MAX));
  reduction.combiner = combiner;
  reduction.sources.insert(reduction.sources.end(), position.begin(), position.end());
  if (!reduction.init.empty()) reduction.init.resize(dtypes.size(), index_constant(-1));
  const Tuple results = ir::make_reduce(reduction);
  return Tuple(results.begin() + 1, results.end());
}

Guards and_also(Guards guards, const Expr& condition) {
  if (!ir::is_true(condition)) guards.push_back(condition);
  return guards;
}

/// The part of `whole` that comes before the point at its own axes, with `init`, or that after it.
ir::Reduction part_beside(const ir::Reduction& whole, bool before) {
  ir::Reduction part = with_new_axes(whole);
  const Tuple here = position_in(whole.domain), there = position_in(part.domain);
  const Expr side = before ? comes_before(there, here) : comes_before(here, there);
  part.where = conjunction({side, part.where});
  if (!before) part.init.clear();
  return part;
}

/// A scatter as a reduction for each element, over the points that land on it.
ir::Operation as_compute(ir::Operation operation) {
  ir::Reduction reduction = *operation.scatter;
  Guards lands = {reduction.where};
  for (size_t d = 0; d < operation.axes.size(); ++d) {
    lands.push_back(operation.destination[d] == operation.axes[d]);
  }
  reduction.where = conjunction(lands);
  return {ir::Operation::Kind::Compute,
          operation.name,
          operation.shape,
          operation.dtypes,
          {},
          operation.axes,
          ir::make_reduce(reduction)};
}

/// `whole` as a reduction of reductions over its last axis, or over blocks of it.
ir::Reduction nested(const ir::Reduction& whole, bool in_blocks) {
  ir::Reduction outer = whole, inner = whole;
  const auto [axis, begin, extent] = whole.domain.back();
  outer.domain.pop_back();
  inner.domain = {whole.domain.back()};
  inner.init.clear();
  if (in_blocks) {
    const Expr zero = index_constant(0), width = index_constant(kBranching);
    const Expr blocks = arith::simplify(ir::ceil_div(extent, width), arith::Facts());
    const Axis block = ir::make_axis(axis.name(), zero, blocks);
    const Axis within = ir::make_axis(axis.name() + ".inner", zero, width);
    const ir::ExprMap<Expr> moved = {{axis, begin + block * width + within}};
    outer.domain.push_back({block, zero, blocks});
    inner.domain = {{within, zero, width}};
    inner.sources = ir::substitute(whole.sources, moved);
    inner.where =
        conjunction({block * width + within < extent, ir::substitute(whole.where, moved)});
  }
  outer.sources = ir::make_reduce(inner);
  outer.where = ir::constant(boolean, 1);
  return outer;
}

/// Whether a tree would make the gradient of `reduction` cheaper, and can have a shape.
bool wants_tree(const ir::Reduction& reduction) {
  const std::optional<Op> op = ir::builtin_op(reduction.combiner);
  if (op == Op::Add || is_extreme(op)) return false;
  double points = 1;
  for (const auto& [axis, begin, extent] : reduction.domain) {
    if (begin->reads_memory() || extent->reads_memory()) return false;
    points *= static_cast<double>(extent.as_int().value_or(INT32_MAX));
  }
  return points > 2 * kBranching;
}

}  // namespace

Prepared prepare(const ir::Operation& operation) {
  Prepared prepared{operation, {}};
  ir::Operation& root = prepared.operation;
  auto lift = [&] {
    ir::Lifted lifted = ir::lift_reductions(root);
    root = std::move(lifted.operation);
    prepared.parts.insert(prepared.parts.end(), lifted.reductions.begin(), lifted.reductions.end());
  };
  if (root.scatter) {
    const std::optional<Op> op = ir::builtin_op(root.scatter->combiner);
    const bool has_winner = is_extreme(op) && position_in(root.scatter->domain).size() == 1;
    if (op != Op::Add && !has_winner && !ir::start_of_box(*root.scatter, root.destination))
      root = as_compute(root);
  }
  lift();
  for (int levels = 0; ir::is_one_reduction(root.values);) {
    const ir::Reduction reduction = ir::reduction_of(root.values[0]);
    if (!wants_tree(reduction)) break;
    const std::optional<int64_t> extent = reduction.domain.back().extent.as_int();
    const bool in_blocks = extent ? *extent > 2 * kBranching : levels < kSymbolicLevels;
    if (!in_blocks && reduction.domain.size() == 1) break;
    levels = in_blocks ? levels + 1 : 0;
    const Tuple results = ir::make_reduce(nested(reduction, in_blocks));
    for (Expr& value : root.values) value = results[ir::component_of(value)];
    root.name = operation.name + ".level" + std::to_string(prepared.parts.size());
    lift();
  }
  root.name = operation.name;
  return prepared;
}

/// The components of `reduction`, as values that the walk takes for constants.
Tuple Pullback::as_constants(const ir::Reduction& reduction) {
  Tuple values = ir::make_reduce(reduction);
  for (const Expr& value : values) is_active_[value] = false;
  return values;
}

/// Each point groups the others in its own way, so halves of a combiner's ties would not add up.
void Pullback::keep_ties_whole(const Tuple& combined, const ir::Reduction& reduction) {
  ir::ExprSet operands(reduction.sources.begin(), reduction.sources.end());
  operands.insert(reduction.init.begin(), reduction.init.end());
  ir::visit(combined, [&](const Expr& e) {
    if (operands.contains(e) || e->op == Op::Reduce) return false;
    whole_ties_.insert(e);
    return true;
  });
}

void Pullback::through_reduction(const Seed& seed, const std::vector<ir::Domain>& domain) {
  const auto& [node, g, guards] = seed;
  const ir::Reduction whole = with_new_axes(ir::reduction_of(node));
  const size_t c = ir::component_of(node);
  const std::optional<Op> op = ir::builtin_op(whole.combiner);
  Seed source{whole.sources[c], g, and_also(guards, whole.where)};
  Seed init{whole.init.empty() ? whole.combiner.identity[c] : whole.init[c], g, guards};
  if (is_extreme(op)) {
    Tuple winner = winner_of(with_new_axes(whole), *op);
    if (ir::is_one_reduction(operation_.values) && node.same_as(operation_.values[0])) {
      const auto stored = define_like(operation_, operation_.name + ".winner", winner);
      for (size_t i = 0; i < winner.size(); ++i) winner[i] = at_axes(stored[i], operation_);
    }
    const Tuple position = position_in(whole.domain);
    for (size_t i = 0; i < winner.size(); ++i) source.guards.push_back(position[i] == winner[i]);
    init.guards.push_back(winner[0] == -1);
  } else if (op != Op::Add) {
    const Tuple so_far = whole.combiner(as_constants(part_beside(whole, true)), whole.sources);
    source.node = whole.combiner(so_far, as_constants(part_beside(whole, false)))[c];
    ir::Reduction points = with_new_axes(whole);
    points.init.clear();
    if (!whole.init.empty()) init.node = whole.combiner(whole.init, as_constants(points))[c];
    if (options_.share_ties) keep_ties_whole({source.node, init.node}, whole);
  }
  std::vector<ir::Domain> inside = domain;
  for (ir::Domain range : whole.domain) {
    for (Expr* bound : {&range.begin, &range.extent}) {
      if ((*bound)->reads_memory()) *bound = select(conjunction(guards), *bound, 0);
    }
    inside.push_back(range);
  }
  walk({source}, inside);
  walk({init}, domain);
}

void Pullback::through_scatter(const Tensor& gradient) {
  const ir::Reduction& whole = *operation_.scatter;
  const std::vector<Expr>& destination = operation_.destination;
  Seed source{whole.sources[0], gradient(destination), and_also({}, whole.where)};
  Seed init{(whole.init.empty() ? whole.combiner.identity : whole.init)[0],
            at_axes(gradient, operation_),
            {}};
  if (is_extreme(ir::builtin_op(whole.combiner))) {
    auto gives = [](const Expr& value, const Expr& result) {
      return value == result || isnan(value);
    };
    const Expr position = position_in(whole.domain)[0];
    const Expr init_wins =
        whole.init.empty() ? false : gives(init.node, at_axes(original_, operation_));
    ir::Operation first = operation_;
    first.name += ".winner";
    first.dtypes = {i64};
    first.scatter = {ir::builtin_combiner(Op::Min, i64),
                     whole.domain,
                     {position},
                     conjunction({whole.where, gives(source.node, original_(destination))}),
                     {select(init_wins, index_constant(-1), index_constant(INT64_MAX))}};
    const Tensor winner = ir::make_tensors(std::move(first))[0];
    source.guards.push_back(position == winner(destination));
    init.guards.push_back(at_axes(winner, operation_) == -1);
  } else if (const std::optional<Tuple> start = ir::start_of_box(whole, destination)) {
    Expr is_in_box = ir::constant(boolean, 1);
    ir::ExprMap<Expr> point;
    for (size_t d = 0; d < destination.size(); ++d) {
      const Expr offset = operation_.axes[d] - ir::substitute((*start)[d], point);
      is_in_box = ir::and_then(is_in_box, offset >= 0 && offset < whole.domain[d].extent);
      point.emplace(whole.domain[d].axis, offset);
    }
    init.guards.push_back(!ir::and_then(is_in_box, ir::substitute(whole.where, point)));
  }
  walk({source}, whole.domain);
  walk({init}, points_of(operation_).domain);
}

}  // namespace tenter::autodiff
