// Writes a reduction's range as limits on one position, and looks for the one limit that moves.
#include "analysis/prefix.h"

#include <algorithm>

#include "analysis/estimate.h"
#include "analysis/reads.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/limits.h"
#include "ir/walk.h"

namespace tenter::analysis {
namespace {

using ir::Op;

// The constant by which `index` grows with `variable`.
std::optional<int64_t> slope_in(const Expr& index, const Expr& variable) {
  const auto affine = index->is_pure() ? arith::affine_in(index, variable) : std::nullopt;
  return affine ? affine->stride.as_int() : std::nullopt;
}

// Adds what must be at least 0 for `slack` to be. `min(a, b) - k` gives `a - k` and `b - k`.
void add_limits(const Expr& slack, const ir::ExprSet& moving, Tuple& limits) {
  constexpr size_t kMostLimits = 16;  // each min or max doubles them
  const arith::Linear form = arith::linear(slack);
  for (const arith::Term& term : form.terms) {
    const Op splits = term.coefficient > 0 ? Op::Min : Op::Max;
    if (term.atom->op != splits || !ir::uses_any(term.atom, moving) || limits.size() > kMostLimits)
      continue;
    const Expr rest = arith::to_expr(arith::add(form, arith::Linear{{term}}, -1));
    for (const Expr& side : term.atom->args)
      add_limits(rest + side * term.coefficient, moving, limits);
    return;
  }
  limits.push_back(arith::to_expr(form));
}

// `sum(select(k <= i, x, 0))` as a sum with a `where`.
ir::Reduction with_mask_as_where(ir::Reduction reduction, const Expr& index) {
  const Expr term = reduction.sources[0];
  if (has_masked_term(reduction) && ir::uses(term->args[0], index)) {
    reduction.where = ir::and_then(reduction.where, term->args[0]);
    reduction.sources[0] = term->args[1];
  }
  return reduction;
}

// Limits, solved for the reduce axis: `begin <= axis < end` and `stride * axis <= moving`.
struct Ends {
  std::optional<Expr> begin, end, moving;
  int64_t stride = 0;
};

// Looks for a prefix along one dimension and one reduce axis.
class PrefixFinder {
 public:
  PrefixFinder(const ir::Definition& definition, size_t dimension, size_t side)
      : facts_(facts_of_elements(definition)),
        dimension_(dimension),
        side_(side),
        index_(definition.axes[dimension]),
        last_(definition.shape[dimension] - 1),
        terms_(with_mask_as_where(*definition.reduction(), index_)),
        axis_(terms_.domain[side].axis) {
    terms_.init.clear();
  }

  std::optional<Prefix> find() {
    if (!take_limits()) return {};
    follow_reads();
    if (std::ranges::any_of(others(), [&](const Expr& e) { return ir::uses(e, index_); }))
      return {};
    const std::optional<Expr> moving = moving_limit();
    if (!moving) return {};
    if (slope_in(*moving, axis_).value_or(0) > 0) change_axis(-axis_, -1);
    const std::optional<Ends> ends = solve_limits();
    return ends ? prefix(*ends) : std::nullopt;
  }

 private:
  // Moves the axis's bounds, and the comparisons in `where` that use the index, to `limits_`.
  bool take_limits() {
    const auto [axis, begin, extent] = terms_.domain[side_];
    if (!begin->is_pure() || !extent->is_pure()) return false;
    const ir::ExprSet moving{index_, axis_};
    add_limits(axis - begin, moving, limits_);
    add_limits(begin + extent - 1 - axis, moving, limits_);
    Tuple rest;
    for (const Expr& holds : ir::conjuncts(terms_.where)) {
      const auto slack = holds->is_pure() && ir::uses(holds, index_)
                             ? arith::slack(arith::simplify(holds, facts_))
                             : std::nullopt;
      if (slack) {
        add_limits(*slack, moving, limits_);
      } else {
        rest.push_back(holds);
      }
    }
    terms_.where = ir::all_of(rest);
    const auto uses_other_side = [&](const ir::Domain& other) {
      const auto uses_it = [&](const Expr& limit) { return ir::uses(limit, other.axis); };
      return !other.axis.same_as(axis_) && std::ranges::any_of(limits_, uses_it);
    };
    return std::ranges::none_of(terms_.domain, uses_other_side);
  }

  // All that is left of the reduction once the limits are out.
  Tuple others() const {
    Tuple all = terms_.sources;
    all.push_back(terms_.where);
    for (size_t d = 0; d < terms_.domain.size(); ++d) {
      if (d != side_) all.insert(all.end(), {terms_.domain[d].begin, terms_.domain[d].extent});
    }
    return all;
  }

  // Puts `value` in the place of the axis. `direction` is its slope in the axis.
  void change_axis(const Expr& value, int64_t direction) {
    const auto change = [&](const Expr& e) {
      return arith::simplify(ir::substitute(e, {{axis_, value}}), arith::Facts());
    };
    for (Tuple* exprs : {&limits_, &terms_.sources})
      std::ranges::transform(*exprs, exprs->begin(), change);
    terms_.where = change(terms_.where);
    for (ir::Domain& side : terms_.domain)
      side = {side.axis, change(side.begin), change(side.extent)};
    direction_ *= direction;
  }

  // Where a term reads `x(i - k)`, changes variables so that `i - k` is the axis.
  void follow_reads() {
    for (const Expr& read : ir::find_all(terms_.sources, Op::Read)) {
      for (const Expr& at : read->args) {
        const int64_t along = slope_in(at, axis_).value_or(0);
        const int64_t across = slope_in(at, index_).value_or(0);
        if (std::abs(along) == 1 && across != 0)
          return change_axis((axis_ - index_ * across) * along, along);
      }
    }
  }

  // The one limit that uses the index, once those that the fixed ones imply are gone.
  std::optional<Expr> moving_limit() {
    const auto moves = [&](const Expr& limit) { return ir::uses(limit, index_); };
    arith::Facts known = facts_.with_range(axis_, -4 * ir::kMaxExtent, 8 * ir::kMaxExtent);
    for (const Expr& limit : limits_) {
      if (!moves(limit)) known = known.assuming(limit >= 0);
    }
    if (std::ranges::count_if(limits_, moves) > 1)
      std::erase_if(limits_, [&](const Expr& e) { return moves(e) && known.proves(e >= 0); });
    if (std::ranges::count_if(limits_, moves) != 1) return {};
    return *std::ranges::find_if(limits_, moves);
  }

  std::optional<Ends> solve_limits() const {
    Ends ends;
    auto& [begin, end, moving, stride] = ends;
    for (const Expr& limit : limits_) {
      const int64_t slope = slope_in(limit, axis_).value_or(0);
      if (slope == 0) return {};
      const Expr rest = arith::affine_in(limit, axis_).value().rest;
      if (ir::uses(limit, index_)) {
        moving = rest;
        stride = -slope;
      } else if (slope > 0) {
        begin = begin ? maximum(*begin, -(rest / slope)) : -(rest / slope);
      } else {
        end = end ? minimum(*end, rest / -slope + 1) : rest / -slope + 1;
      }
    }
    return ends;
  }

  // By now it is the upper end that moves, by `pace / stride` positions for each element.
  std::optional<Prefix> prefix(const Ends& ends) {
    const auto& [begin, end, moving, stride] = ends;
    const int64_t pace = slope_in(moving.value(), index_).value_or(0);
    if (!begin || pace == 0 || pace > ir::kMaxExtent || pace < -ir::kMaxExtent || stride <= 0)
      return {};

    const bool is_reversed = pace < 0;
    const auto is_long = [](const ir::Domain& side) { return side.extent.as_int() != 1; };
    const bool keeps_order =
        is_reversed == (direction_ < 0) &&
        std::none_of(terms_.domain.begin(), terms_.domain.begin() + static_cast<ptrdiff_t>(side_),
                     is_long);

    // An element's terms end at `edge`, and its neighbour's at `behind`. The head is all that lies
    // behind the first element.
    const Expr edge = *moving / stride + 1, behind = (*moving - std::abs(pace)) / stride + 1;
    const Expr start =
        ir::substitute(behind, {{index_, is_reversed ? last_ : ir::constant(i64, 0)}});
    std::optional<ir::Reduction> head;
    if (!facts_.proves(start <= *begin))
      head = PrefixFinder(*this).between(*begin, minimum(start, end.value_or(start)));

    // The step is the positions from `behind` to `edge`, of which there are at most `count`.
    const int64_t count = (std::abs(pace) - 1) / stride + 1;
    const Expr zero = ir::constant(i64, 0), extent = ir::constant(i64, count);
    const Axis offset = ir::make_axis(axis_.name(), zero, extent);
    Expr position = behind;
    if (count > 1) position += direction_ > 0 ? Expr(offset) : count - 1 - offset;
    ir::Reduction step =
        at(position, *begin <= position && position < edge && position < end.value_or(edge));
    if (count > 1) {
      // It stands where the axis stood, or before the first bound that `at` guarded with it.
      const auto uses_offset = [&](const ir::Domain& side) {
        return ir::uses(side.begin, offset) || ir::uses(side.extent, offset);
      };
      const auto first = step.domain.begin();
      step.domain.insert(std::find_if(first, first + static_cast<ptrdiff_t>(side_), uses_offset),
                         {offset, zero, extent});
    }
    return Prefix{dimension_, is_reversed, keeps_order, step, head};
  }

  // The terms at one position, which is in range if `is_inside`.
  ir::Reduction at(const Expr& position, const Expr& is_inside) {
    change_axis(position, 1);
    terms_.domain.erase(terms_.domain.begin() + static_cast<ptrdiff_t>(side_));
    const Expr inside = arith::simplify(is_inside, facts_);
    terms_.where = ir::and_then(inside, terms_.where);
    for (ir::Domain& side : terms_.domain) {  // `where` does not guard a bound
      for (Expr* bound : {&side.begin, &side.extent}) {
        if ((*bound)->reads_memory()) *bound = select(inside, *bound, 0);
      }
    }
    return terms_;
  }

  // Those at a range of positions, in the order in which they were written.
  ir::Reduction between(const Expr& from, const Expr& to) {
    const Expr begin = arith::simplify(direction_ > 0 ? from : 1 - to, facts_);
    const Expr extent = arith::simplify(to - from, facts_);
    const Axis axis = ir::make_axis(axis_.name(), begin, extent);
    change_axis(axis * direction_, 1);
    terms_.domain[side_] = {axis, begin, extent};
    return terms_;
  }

  arith::Facts facts_;
  size_t dimension_;  // of the result
  size_t side_;       // the place of `axis_` in the reduction's domain
  Axis index_;        // the result's axis along `dimension_`
  Expr last_;         // its last value
  ir::Reduction terms_;
  Axis axis_;
  Tuple limits_;           // each is at least 0 at every term
  int64_t direction_ = 1;  // of `axis_`, against that of the axis as it was written
};

}  // namespace

std::optional<Prefix> find_prefix(const ir::Definition& definition, size_t dimension) {
  if (!definition.is<ir::Reduce>() || has_inner_reduction(definition)) return {};
  const ir::Reduction reduction =
      with_mask_as_where(*definition.reduction(), definition.axes[dimension]);
  const auto moves = [&](const Expr& e) { return ir::uses(e, definition.axes[dimension]); };
  if (std::ranges::none_of(where_and_bounds(reduction), moves)) return {};
  for (size_t side = 0; side < reduction.domain.size(); ++side) {
    if (auto prefix = PrefixFinder(definition, dimension, side).find()) return prefix;
  }
  return {};
}

std::optional<Prefix> find_prefix(const ir::Definition& definition) {
  std::optional<Prefix> longest;
  for (size_t d = 0; d < definition.axes.size(); ++d) {
    if (longest && estimate(definition.shape[d]) < estimate(definition.shape[longest->dimension]))
      continue;
    if (auto prefix = find_prefix(definition, d)) longest = std::move(prefix);
  }
  return longest;
}

}  // namespace tenter::analysis
