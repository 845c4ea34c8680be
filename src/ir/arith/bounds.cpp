// Symbolic bounds of an index as some of its variables run over their ranges.
#include "ir/arith/simplify.h"
#include "ir/arith/state.h"
#include "ir/walk.h"

namespace tenter::arith {
namespace {

using ir::Op;
using Bound = std::optional<Linear>;

constexpr int kRelaxingSteps = 1000;  // after these, atoms get only constant bounds

class Relaxer {
 public:
  Relaxer(const Facts& facts, const ir::ExprSet& relaxed)
      : facts_(facts), state_(facts.state()), relaxed_(relaxed) {}

  /// One end of `index`, simplified.
  std::optional<Expr> end(const Expr& index, bool upper) {
    steps_ = kRelaxingSteps;
    const Bound found = bound(state_.exact(index), upper);
    if (!found || !state_.fits(*found)) return {};
    return simplify(to_expr(*found), facts_);
  }

 private:
  bool varies(const Expr& e) const { return e->reads_memory() || ir::uses_any(e, relaxed_); }

  /// Replaces the varying atoms by their bounds, the innermost first, so that an extent that uses
  /// an outer variable can cancel it.
  Bound bound(Linear form, bool upper) {
    while (!form.wrapped) {
      const Term* pivot = nullptr;
      size_t varying = 0;
      for (const Term& term : form.terms) {
        if (!varies(term.atom)) continue;
        ++varying;
        if (!pivot || rank(term) > rank(*pivot)) pivot = &term;
      }
      if (!pivot) return form;
      const Term term = *pivot;
      const bool side = upper == (term.coefficient > 0);
      form = add(std::move(form), Linear{{term}}, -1);
      const bool has_steps = --steps_ > 0;
      const Op op = term.atom->op;
      // Taking each arm of a min or max with the other terms lets them cancel.
      if (varying > 1 && varying <= 4 && has_steps && op == (side ? Op::Min : Op::Max)) {
        auto arm = [&](size_t i) {
          return bound(add(form, state_.exact(term.atom->args[i]), term.coefficient), upper);
        };
        const Bound first = arm(0);
        return choose(upper ? Op::Min : Op::Max, first, arm(1), upper);
      }
      Bound replacement = has_steps ? by_operands(term.atom, side) : std::nullopt;
      if (!replacement) replacement = by_constant(term.atom, side);
      if (!replacement) return {};
      form = add(std::move(form), *replacement, term.coefficient);
    }
    return {};
  }

  std::pair<size_t, uint32_t> rank(const Term& term) const {
    return {state_.level(term.atom), term.atom->depth};
  }

  Bound by_constant(const Expr& atom, bool upper) const {
    const int64_t sign = upper ? -1 : 1;
    const Wide least = state_.least(scaled(atom_form(atom), sign));
    if (least <= -INT64_MAX || least >= INT64_MAX) return {};
    return Linear{{}, static_cast<int64_t>(least) * sign};
  }

  /// A bound on `atom` in simpler atoms, which may still vary.
  Bound by_operands(const Expr& atom, bool upper) {
    auto arg = [&](size_t i, bool side) { return bound(state_.exact(atom->args[i]), side); };
    auto both = [&](Op op, size_t first) {
      const Bound a = arg(first, upper);
      return choose(op, a, arg(first + 1, upper), upper);
    };
    switch (atom->op) {
      case Op::Variable: {
        const Loop* loop = state_.loop_of(atom);
        const Bound end = !loop ? std::nullopt : upper ? loop->last : loop->first;
        return end && !end->terms.empty() ? end : std::nullopt;
      }
      case Op::Min:
      case Op::Max: return both(atom->op, 0);
      case Op::Select:
      case Op::Blend: return both(upper ? Op::Max : Op::Min, 1);
      case Op::Abs: {
        if (state_.span(atom).sure.low < 0) return {};
        const Bound plus = arg(0, upper), minus = arg(0, !upper);
        const Bound larger = choose(Op::Max, plus, minus ? scaled(*minus, -1) : minus, upper);
        return upper ? larger : choose(Op::Max, larger, Linear{}, upper);
      }
      case Op::Cast: {
        const std::optional<Expr> wide = state_.widened(atom);
        return wide ? Bound(state_.exact(*wide)) : std::nullopt;
      }
      case Op::Mul: return of_product(atom, upper);
      case Op::Mod: return of_remainder(atom, upper);
      case Op::Div:
      case Op::Shr: {
        const Linear d = state_.exact(atom->args[1]);
        const bool rises = state_.at_least(d, 0);
        const bool falls = atom->op == Op::Div && d.terms.empty() && d.constant < -1;
        if (varies(atom->args[1]) || (!rises && !falls)) return {};
        return apply(atom->op, arg(0, upper == rises), d);
      }
      default: return {};
    }
  }

  Bound apply(Op op, const Bound& a, const Bound& b) const {
    if (!a || !b || !state_.fits(*a) || !state_.fits(*b)) return {};
    return state_.exact(simplify(ir::make(op, i64, {to_expr(*a), to_expr(*b)}), facts_));
  }

  /// The min or max of two bounds. Either alone is an upper bound on a min.
  Bound choose(Op op, const Bound& a, const Bound& b, bool upper) const {
    if (Bound result = apply(op, a, b)) return result;
    if (upper != (op == Op::Min)) return {};
    return a && (!b || state_.fits(*a)) ? a : b;
  }

  Bound of_product(const Expr& product, bool upper) {
    if (state_.product_wraps(product)) return {};
    for (const Expr& factor : factors(product)) {
      const Bound others = exact_quotient({product, 1}, {factor, 1});
      if (!others || !varies(factor)) continue;
      const bool rises = state_.at_least(*others, 0);
      if (!rises && !state_.at_least(scaled(*others, -1), 0)) continue;
      if (Bound end = bound(state_.exact(factor), upper == rises)) {
        return state_.exact_product(*end, *others);
      }
    }
    return {};
  }

  Bound of_remainder(const Expr& atom, bool upper) {
    const Linear x = state_.exact(atom->args[0]), d = state_.exact(atom->args[1]);
    if (!state_.at_least(d, 1)) return {};
    if (!varies(atom->args[1])) {
      const Bound low = bound(x, false), high = bound(x, true);
      const Bound first = apply(Op::Div, low, d), last = apply(Op::Div, high, d);
      if (first && last && state_.at_least(add(*first, *last, -1), 0)) {
        return apply(Op::Mod, upper ? high : low, d);
      }
    }
    return upper && !d.terms.empty() ? Bound(add(d, -1)) : std::nullopt;
  }

  const Facts& facts_;
  const State& state_;
  const ir::ExprSet& relaxed_;
  int steps_ = 0;
};

}  // namespace

Interval Facts::bounds(const Expr& index, const ir::ExprSet& relaxed) const {
  const Expr simple = simplify(as_index(index), *this);
  if (index.dtype() == u64 && state_->span(simple).sure.low < 0) return {};
  Relaxer relaxer(*this, relaxed);
  const Interval ends{relaxer.end(simple, false), relaxer.end(simple, true)};
  if (!ends.low || !ends.high) return ends;
  // Ends that only the range of a type gives are true, but may be too far apart to subtract.
  const Linear width = add(add(state_->exact(*ends.high), state_->exact(*ends.low), -1), 1);
  return state_->fits(width) ? ends : Interval{};
}

}  // namespace tenter::arith
