// Turns "each point adds to the element at these indices" into "each element sums these points", by
// solving the indices for the axes of the points.
#include <algorithm>

#include "autodiff/contribution.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/walk.h"

namespace tenter::autodiff {
namespace {

using arith::Linear;
using arith::Term;
using ir::Op;

constexpr double kMostWaste = 8;  // a gather's work over a scatter's
constexpr int kMostSplits = 32;
constexpr int64_t kMaxStride = 1LL << 32;  // a larger coefficient may wrap

/// An axis from 0. Its extent is in sizes alone, and is missing where only data bounds it.
struct Unknown {
  Axis axis;
  std::optional<Expr> extent;
};

/// Has an equation `index == axis` for each dimension. Each removes an unknown or becomes a guard,
/// and the unknowns that are left are summed over.
class Solver {
 public:
  Solver(const Contribution& contribution, const std::vector<Axis>& axes)
      : shape_(contribution.target.shape()) {
    for (const Axis& axis : axes) outside_ = outside_.with_loop(axis, axis.extent());
    facts_ = outside_;
    ir::ExprMap<Expr> from_zero;
    for (const ir::Domain& range : contribution.points.domain) {
      const Tuple bounds = ir::substitute(Tuple{range.begin, range.extent}, from_zero);
      const Expr extent = arith::simplify(bounds[1], arith::Facts());
      const Axis axis = new_unknown(unknowns_.size(), range.axis.name(), extent);
      guards_.insert(guards_.end(), {0 <= axis, axis < extent});
      from_zero.insert_or_assign(range.axis, bounds[0] + axis);
      work_ *= size_of(unknowns_.back());
    }
    for (const Expr& guard : ir::substitute(contribution.points.guards, from_zero)) {
      for (const Expr& part : ir::conjuncts(guard)) guards_.push_back(part);
    }
    value_ = ir::substitute(contribution.value, from_zero);
    for (size_t d = 0; d < axes.size(); ++d) {
      equations_.push_back(ir::substitute(contribution.indices[d], from_zero) - axes[d]);
    }
  }

  std::optional<Gather> solve() {
    if (std::ranges::any_of(equations_, [](auto& e) { return e->reads_memory(); })) return {};
    for (int splits = 0; splits < kMostSplits; ++splits) {
      if (!split_divided_axis()) break;
    }
    while (!equations_.empty()) {
      equations_ = arith::simplify(equations_, facts_);
      const auto easiest = std::ranges::min_element(equations_, {}, [&](const Expr& e) {
        return std::ranges::count_if(unknowns_, [&](auto& u) { return ir::uses(e, u.axis); });
      });
      const Expr equation = std::move(*easiest);
      equations_.erase(easiest);
      eliminate(equation);
    }
    return result();
  }

 private:
  double size_of(const Unknown& unknown) const {
    return unknown.extent ? estimate_extent(*unknown.extent, shape_) : 1024;
  }

  bool has_unknown(const Expr& e) const {
    return std::ranges::any_of(unknowns_, [&](auto& u) { return ir::uses(e, u.axis); });
  }

  /// The position of `axis` among the unknowns; their count if it is none of them.
  size_t position_of(const Expr& axis) const {
    return std::ranges::find_if(unknowns_, [&](auto& u) { return u.axis.same_as(axis); }) -
           unknowns_.begin();
  }

  Axis new_unknown(size_t position, const std::string& name, const Expr& extent) {
    std::optional<Expr> hull = arith::simplify(extent, arith::Facts());
    if (extent->reads_memory() || extent->contains(Op::Reduce)) {
      hull.reset();
    } else if (has_unknown(extent)) {
      ir::ExprSet all;
      for (const Unknown& unknown : unknowns_) all.insert(unknown.axis);
      hull = facts_.bounds(extent, all).high;
    }
    const Axis axis = ir::make_axis(name, ir::constant(i64, 0), hull.value_or(extent));
    unknowns_.insert(unknowns_.begin() + static_cast<ptrdiff_t>(position), {axis, hull});
    facts_ = facts_.with_loop(axis, axis.extent());
    return axis;
  }

  void assign(const Axis& axis, const Expr& value) {
    const ir::ExprMap<Expr> change = {{axis, value}};
    unknowns_.erase(unknowns_.begin() + static_cast<ptrdiff_t>(position_of(axis)));
    equations_ = ir::substitute(equations_, change);
    guards_ = ir::substitute(guards_, change);
    value_ = ir::substitute(value_, change);
  }

  /// Where an index has `(v + k) / d` or `(v + k) % d`, makes those two the unknowns in place of v.
  bool split_divided_axis() {
    equations_ = arith::simplify(equations_, facts_);
    Tuple everywhere = equations_;
    everywhere.push_back(value_);
    for (const Expr& node : ir::post_order(everywhere)) {
      if ((node->op != Op::Div && node->op != Op::Mod) || node.dtype() != i64) continue;
      const Linear x = arith::linear(node->args[0]);
      const Expr& d = node->args[1];
      if (x.terms.size() != 1 || x.terms[0].coefficient != 1 || x.constant < 0) continue;
      const size_t at = position_of(x.terms[0].atom);
      if (at == unknowns_.size() || !unknowns_[at].extent || x.constant > kMaxStride) continue;
      if (!only_sizes(d) || !facts_.proves(d >= 1)) continue;
      const auto [axis, extent] = unknowns_[at];
      const bool is_even = x.constant == 0 && facts_.proves(*extent % d == 0);
      if (!is_even && !has_node(equations_, node)) continue;
      const Axis inner = new_unknown(at, axis.name() + ".inner", d);
      const Axis outer =
          new_unknown(at, axis.name() + ".outer", ir::ceil_div(*extent + x.constant, d));
      guards_.insert(guards_.begin(), {0 <= inner, inner < d});
      assign(axis, outer * d + inner - x.constant);
      return true;
    }
    return false;
  }

  static bool only_sizes(const Expr& e) {
    return !e->reads_memory() && std::ranges::all_of(ir::free_variables({e}), [](const Var& v) {
      return v->variable().is_size;
    });
  }

  static bool has_node(const Tuple& roots, const Expr& node) {
    return std::ranges::any_of(ir::find_all(roots, node->op),
                               [&](auto& e) { return e.same_as(node); });
  }

  /// Uses `equation == 0` to remove an unknown, or makes it simpler, or keeps it as a guard.
  void eliminate(const Expr& equation) {
    const Linear form = arith::linear(equation);
    Linear open, known{{}, form.constant};
    for (const Term& term : form.terms)
      (has_unknown(term.atom) ? open : known).terms.push_back(term);
    const std::vector<Term> plain = plain_terms(open);
    if (plain.empty()) return guards_.push_back(equation == 0);
    const Expr target = -arith::to_expr(known);
    if (const int64_t factor = arith::common_factor(open); factor > 1) {
      guards_.insert(guards_.begin(), target % factor == 0);
      return equations_.push_back(arith::to_expr(open) / factor - target / factor);
    }
    for (const Term& term : plain) {
      if (take_residue(term, open, target, std::abs(plain.back().coefficient) > 1)) return;
    }
    // The longest axis goes, so that those left to sum over are short.
    const auto& [axis, coefficient] = plain.back();
    const Expr multiple = (axis * coefficient - equation) * (coefficient > 0 ? 1 : -1);
    const Expr scaled = arith::to_expr(arith::linear(multiple));
    guards_.insert(guards_.begin(), scaled % std::abs(coefficient) == 0);
    assign(Axis(axis), scaled / std::abs(coefficient));
  }

  /// The terms that are an unknown which no other term uses, the shortest first.
  std::vector<Term> plain_terms(const Linear& open) const {
    std::vector<Term> plain;
    for (const Term& term : open.terms) {
      if (term.coefficient > kMaxStride || term.coefficient < -kMaxStride) return {};
      const auto uses = [&](const Term& other) { return ir::uses(other.atom, term.atom); };
      if (term.atom->op == Op::Variable && std::ranges::count_if(open.terms, uses) == 1) {
        plain.push_back(term);
      }
    }
    std::ranges::sort(plain, {}, [&](const Term& term) {
      const size_t at = position_of(term.atom);
      return std::pair(size_of(unknowns_[at]), -static_cast<int64_t>(at));
    });
    return plain;
  }

  /// In `s * o + r == x`, r can only be `x % s + s * t`. For a mixed radix, t is always 0.
  bool take_residue(const Term& term, const Linear& open, const Expr& target, bool is_strided) {
    const size_t at = position_of(term.atom);
    const auto [axis, extent] = unknowns_[at];
    const Linear others = arith::add(open, Linear{{term}}, -1);
    if (std::abs(term.coefficient) != 1 || !extent || others.terms.empty()) return false;
    const Expr rest = arith::to_expr(others);
    Expr period = ir::constant(i64, arith::common_factor(others));
    if (!extent->as_int() && facts_.proves(rest % *extent == 0)) period = *extent;
    const bool is_digit = facts_.proves(*extent <= period);
    if (period.as_int() == 1 || (!is_digit && !is_strided)) return false;
    const Expr x = target * term.coefficient;
    const Expr t = is_digit ? Expr(0) : new_unknown(at, axis.name(), ir::ceil_div(*extent, period));
    equations_.push_back(rest / period + (t - x / period) * term.coefficient);
    assign(axis, x % period + t * period);
    return true;
  }

  std::optional<Gather> result() {
    double elements = 1, points = 1;
    for (const Expr& extent : shape_) elements *= estimate_extent(extent, shape_);
    Gather gather{{}, value_};
    for (const auto& [axis, extent] : std::vector(unknowns_)) {
      if (!extent) return {};
      points *= estimate_extent(*extent, shape_);
      if (extent->as_int() == 1) {
        assign(axis, ir::constant(i64, 0));
      } else {
        gather.points.domain.push_back({axis, ir::constant(i64, 0), *extent});
      }
    }
    if (elements * points > kMostWaste * (work_ + elements)) return {};
    const arith::Facts facts = outside_.with_domain(gather.points.domain);
    ir::ExprSet seen;
    for (const Expr& guard : arith::simplify(guards_, facts)) {
      if (!ir::is_true(guard) && seen.insert(guard).second) gather.points.guards.push_back(guard);
    }
    gather.value = arith::simplify(value_, facts);
    return gather;
  }

  const Shape& shape_;
  arith::Facts outside_;  // the ranges of the element's axes
  arith::Facts facts_;    // and of the unknowns, which holds wherever the guards do
  std::vector<Unknown> unknowns_;
  Tuple equations_;  // each is 0
  Guards guards_;
  Expr value_ = 0;
  double work_ = 1;  // of the scatter
};

}  // namespace

double estimate_extent(const Expr& extent, const Shape& shape) {
  ir::ExprMap<Expr> values;
  for (const Var& size : ir::free_variables(shape)) values.emplace(size, ir::constant(i64, 1024));
  for (const Var& size : ir::free_variables({extent})) values.emplace(size, ir::constant(i64, 16));
  return static_cast<double>(
      std::max<int64_t>(ir::substitute(extent, values).as_int().value_or(1), 1));
}

std::optional<Gather> as_gather(const Contribution& contribution, const std::vector<Axis>& axes) {
  return Solver(contribution, axes).solve();
}

}  // namespace tenter::autodiff
