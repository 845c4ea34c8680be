// Proves `form >= goal` as Fourier-Motzkin elimination would, but with a budget: the innermost atom
// is replaced by each of its known bounds in turn. Assumptions are learnt here too, since learning
// one may need a proof, and a proof by cases learns each case's condition.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <utility>

#include "ir/arith/state.h"

namespace tenter::arith {
namespace {

using ir::Op;

constexpr int kSteps = 800;  // the budget of one search, counted in terms
constexpr int kStepsOfACase = 8;
constexpr int kMaxLearningDepth = 4;
constexpr size_t kMaxAssumedOnPath = 4;
constexpr int kMaxSearchDepth = 32;
constexpr size_t kMaxKnown = 256;  // conditions, and inequalities, that are kept

Wide ceil_div(Wide a, Wide b) { return -floor_div(-a, b); }
bool is_huge(Wide value) { return value < INT64_MIN || value > INT64_MAX; }

/// Whether a lower bound on `term` needs each operand of its atom, rather than any one.
bool needs_cases(const Term& term) {
  const Op op = term.atom->op;
  if (op == Op::Select || op == Op::Blend) return true;
  return term.coefficient > 0 ? op == Op::Min : op == Op::Max || op == Op::Abs;
}

/// Whether `condition` has this value just where its first two operands both have it.
bool needs_both(const Expr& condition, bool value) {
  if (condition->op == Op::Select) return value && ir::is_false(condition->args[2]);  // a lazy &&
  return condition->op == (value ? Op::And : Op::Or);
}

class Prover {
 public:
  /// A lower bound on `form`; see State::least.
  Wide least(const State& state, Linear form, Wide goal) {
    const Limits limits = state.span(form).sure;
    if (is_huge(goal)) goal = kInfinity;
    const bool hopeless = goal != kInfinity && limits.high < goal;
    if (limits.low >= goal || hopeless || form.terms.empty() || form.wrapped || steps_ <= 0 ||
        depth_ >= kMaxSearchDepth) {
      return limits.low;
    }
    // Dividing by the common factor is what rounds a bound to whole numbers.
    const int64_t factor = common_factor(form), offset = std::exchange(form.constant, 0);
    for (Term& term : form.terms) term.coefficient /= factor;
    steps_ -= static_cast<int>(form.terms.size());
    ++depth_;
    const Wide rest =
        eliminate(state, form, goal == kInfinity ? goal : ceil_div(goal - offset, factor));
    --depth_;
    return is_huge(rest) ? limits.low : std::max(limits.low, rest * factor + offset);
  }

  /// Adds that `condition` has this value.
  void learn_condition(State& state, const Expr& condition, bool value) {
    if (condition->op == Op::Not) return learn_condition(state, condition->args[0], !value);
    if (condition->op == Op::Constant) state.impossible |= ir::is_true(condition) != value;
    if (condition->op == Op::Constant || state.truths.size() >= kMaxKnown) return;
    for (const Truth& truth : state.truths) {
      if (truth.condition.same_as(condition) && truth.value == value) return;
    }
    state.truths.push_back({condition, value});
    if (needs_both(condition, value)) {
      learn_condition(state, condition->args[0], value);
      learn_condition(state, condition->args[1], value);
    } else if (const std::optional<Linear> difference = state.difference(condition)) {
      learn_comparison(state, condition->op, *difference, value);
    }
  }

  /// Adds `form >= 0`, and what it says about the operands of its atoms.
  void learn_inequality(State& state, Linear form, int depth = 0) {
    const Limits limits = state.span(form).sure;
    state.impossible |= limits.high < 0;
    if (form.wrapped || limits.low >= 0 || limits.high < 0) return;
    if (state.inequalities.size() >= kMaxKnown) return;
    const int64_t factor = common_factor(form);
    for (Term& term : form.terms) term.coefficient /= factor;
    form.constant = static_cast<int64_t>(floor_div(form.constant, factor));
    state.inequalities.push_back(std::make_shared<const Linear>(form));
    if (form.terms.size() == 1) state.spans.clear();
    if (depth > kMaxLearningDepth) return;
    learn_factors(state, form, depth);
    for (const Term& term : form.terms) {
      const std::vector<Linear> bounds = by_definition(state, term.atom, term.coefficient < 0);
      for (const Linear& bound : bounds) {
        const int64_t weight = std::abs(coefficient_of(bound, term.atom));
        learn_inequality(state, add(scaled(form, weight), bound, std::abs(term.coefficient)),
                         depth + 1);
      }
      if (!bounds.empty()) break;
    }
  }

 private:
  bool at_least(const State& state, const Linear& form, Wide goal) {
    return least(state, form, goal) >= goal;
  }

  void learn_comparison(State& state, Op op, const Linear& difference, bool value) {
    if (op == Op::Lt || op == Op::Le)
      return learn_inequality(state, slack_of(op, difference, value));
    for (const Linear& side : {difference, scaled(difference, -1)}) {
      if ((op == Op::Eq) == value) {
        learn_inequality(state, side);
      } else if (at_least(state, side, 0)) {
        return learn_inequality(state, add(side, -1));
      }
    }
  }

  /// If `a * b >= 1` and `a >= 0`, both are at least 1.
  void learn_factors(State& state, const Linear& form, int depth) {
    if (form.constant >= 0) return;
    for (const Expr& factor : factors(form.terms[0].atom)) {
      std::optional<Linear> rest = Linear{};
      for (const Term& term : form.terms) {
        const std::optional<Linear> part = exact_quotient(term, {factor, 1});
        const bool usable = rest && part && !state.product_wraps(term.atom);
        rest = usable ? std::optional(add(*rest, *part)) : std::nullopt;
      }
      if (!rest || rest->terms.empty() || state.span(factor).sure.low < 0) continue;
      learn_inequality(state, add(state.exact(factor), -1), depth + 1);
      return learn_inequality(state, add(*rest, -1), depth + 1);
    }
  }

  /// Forms that are at least 0 by what `atom` means, and bound it from below or from above.
  std::vector<Linear> by_definition(const State& state, const Expr& atom, bool below) {
    auto arg = [&](size_t i) { return state.exact(atom->args[i]); };
    auto bound = [&](const Linear& by, int64_t multiple = 1) {
      return scaled(add(by, atom_form(atom), -multiple), below ? -1 : 1);
    };
    switch (atom->op) {
      case Op::Min:
      case Op::Max:
        if (below != (atom->op == Op::Max)) return {};
        return {bound(arg(0)), bound(arg(1))};
      case Op::Abs:
        if (!below || state.span(atom).sure.low < 0) return {};
        return {bound(arg(0)), bound(scaled(arg(0), -1))};
      case Op::Cast:
        if (const std::optional<Expr> wide = state.widened(atom))
          return {bound(state.exact(*wide))};
        return {};
      case Op::Div: {  // c * (x / c) is x - x % c
        const int64_t c = atom->args[1].as_int().value_or(0);
        if (c <= 0) return {};
        const Limits rest = state.span(ir::make(Op::Mod, i64, atom->args)).sure;
        return {bound(add(arg(0), -static_cast<int64_t>(below ? rest.high : rest.low)), c)};
      }
      case Op::Mod: {
        if (!at_least(state, arg(1), 1)) return {};
        if (below) return {bound({})};
        std::vector<Linear> bounds;
        if (!atom->args[1].as_int()) bounds.push_back(bound(add(arg(1), -1)));
        if (state.span(atom->args[0]).sure.low >= 0) bounds.push_back(bound(arg(0)));
        return bounds;
      }
      default: return {};
    }
  }

  /// Forms that are at least 0 and bound `atom` on one side: all but the assumed ones.
  std::vector<Linear> bounds_of(const State& state, const Expr& atom, bool below) {
    std::vector<Linear> bounds = by_definition(state, atom, below);
    const int64_t sign = below ? 1 : -1;
    if (const Loop* loop = atom->op == Op::Variable ? state.loop_of(atom) : nullptr) {
      const std::optional<Linear>& end = below ? loop->first : loop->last;
      if (end && !end->terms.empty())
        bounds.push_back(scaled(add(atom_form(atom), *end, -1), sign));
    }
    if (atom->op == Op::Mul && !state.product_wraps(atom))
      add_factor_bounds(state, atom, below, bounds);
    // A constant that only says how large a size can be proves nothing of interest.
    const Span span = state.span(atom);
    const Wide limit = below ? span.sure.low : span.sure.high;
    if (limit == (below ? span.usual.low : span.usual.high) && limit != INT64_MIN) {
      bounds.push_back(scaled(add(atom_form(atom), -static_cast<int64_t>(limit)), sign));
    }
    return bounds;
  }

  /// Bounds a product by bounding one factor, where the sign of the others is known.
  void add_factor_bounds(const State& state, const Expr& product, bool below,
                         std::vector<Linear>& bounds) {
    std::vector<Expr> atoms = factors(product);
    std::sort(atoms.begin(), atoms.end(),
              [&](auto& a, auto& b) { return state.level(a) > state.level(b); });
    for (const Expr& factor : atoms) {
      const std::optional<Linear> others = exact_quotient({product, 1}, {factor, 1});
      if (!others || factor->op == Op::Mul || steps_ <= 0) continue;
      const Limits sign = state.span(*others).sure;
      if (sign.low < 0 && sign.high > 0) continue;
      for (const Linear& bound : bounds_of(state, factor, below == (sign.low >= 0))) {
        steps_ -= static_cast<int>(atoms.size() * bound.terms.size());
        auto scaled_bound = state.exact_product(bound, scaled(*others, sign.low >= 0 ? 1 : -1));
        if (scaled_bound) bounds.push_back(std::move(*scaled_bound));
      }
    }
  }

  /// The assumed inequalities that bound `atom` on one side by other atoms.
  static std::vector<Linear> assumed(const State& state, const Expr& atom, bool below) {
    std::vector<Linear> bounds;
    for (auto known = state.inequalities.rbegin(); known != state.inequalities.rend(); ++known) {
      const int64_t weight = coefficient_of(**known, atom);
      if (weight != 0 && (weight > 0) == below && (*known)->terms.size() > 1) {
        bounds.push_back(**known);
      }
    }
    return bounds;
  }

  /// Removes the innermost atom of `form` in each way that is known, and goes on with the rest.
  Wide eliminate(const State& state, const Linear& form, Wide goal) {
    auto rank = [&](const Term& t) {
      return std::tuple(needs_cases(t), state.level(t.atom), t.atom->depth);
    };
    const Term& pivot = *std::max_element(form.terms.rbegin(), form.terms.rend(),
                                          [&](auto& a, auto& b) { return rank(a) < rank(b); });
    const bool below = pivot.coefficient > 0;
    if (is_huge(goal)) goal = kInfinity;
    Wide best = -kInfinity;
    auto reached_by = [&](const std::vector<Linear>& bounds) {
      for (const Linear& bound : bounds) {
        if (best < goal && steps_ > 0)
          best = std::max(best, least_using(state, form, pivot, bound, goal));
      }
      return best >= goal;
    };
    // Assumptions can lead in a circle, so a path bounds each atom by them once on each side.
    auto is_pivot = [&](const Term& t) {
      return t.atom.same_as(pivot.atom) && (t.coefficient > 0) == below;
    };
    if (path_.size() < kMaxAssumedOnPath && std::none_of(path_.begin(), path_.end(), is_pivot)) {
      path_.push_back(pivot);
      reached_by(assumed(state, pivot.atom, below));
      path_.pop_back();
    }
    if (best >= goal) return best;
    if (needs_cases(pivot)) best = std::max(best, least_by_cases(state, form, pivot, goal));
    if (goal != kInfinity && clears_divisor(state, form, pivot, goal)) return std::max(best, goal);
    if (best < goal) reached_by(bounds_of(state, pivot.atom, below));
    return best;
  }

  /// Subtracts the multiple of `bound`, which is at least 0, that cancels `pivot`.
  Wide least_using(const State& state, const Linear& form, const Term& pivot, const Linear& bound,
                   Wide goal) {
    const int64_t weight = coefficient_of(bound, pivot.atom);
    if (bound.wrapped || weight == 0 || (weight > 0) != (pivot.coefficient > 0)) return -kInfinity;
    const int64_t common = std::gcd(weight, pivot.coefficient), scale = std::abs(weight) / common;
    const Wide result =
        least(state, add(scaled(form, scale), bound, -std::abs(pivot.coefficient) / common),
              goal == kInfinity ? goal : (goal - 1) * scale + 1);
    return is_huge(result) ? -kInfinity : ceil_div(result, scale);
  }

  /// The lesser bound of the two values that the pivot's atom chooses between.
  Wide least_by_cases(const State& state, const Linear& form, const Term& pivot, Wide goal) {
    const auto& args = pivot.atom->args;
    const bool is_abs = pivot.atom->op == Op::Abs;
    if (is_abs && state.span(pivot.atom).sure.low < 0) return -kInfinity;
    const Linear rest = add(form, atom_form(pivot.atom), -pivot.coefficient);
    Wide worst = kInfinity;
    for (const bool first : {true, false}) {
      const Linear arm = state.exact(is_abs ? args[0] : args[args.size() - (first ? 2 : 1)]);
      const Linear whole =
          add(rest, arm, is_abs && !first ? -pivot.coefficient : pivot.coefficient);
      std::optional<State> guarded;
      if (args.size() == 3 && (steps_ -= kStepsOfACase) > 0) {
        learn_condition(guarded.emplace(static_cast<const Knowledge&>(state)), args[0], first);
        if (guarded->impossible) continue;
      }
      worst = std::min(worst, least(guarded ? *guarded : state, whole, goal));
      if (goal != kInfinity && worst < goal) return -kInfinity;
    }
    return worst;
  }

  /// Proves `form >= goal` for a pivot `x / d` with a symbolic `d`, by multiplying through by `d`.
  bool clears_divisor(const State& state, const Linear& form, const Term& pivot, Wide goal) {
    if (pivot.atom->op != Op::Div || pivot.atom->args[1].as_int() || is_huge(1 - goal))
      return false;
    const Linear x = state.exact(pivot.atom->args[0]), d = state.exact(pivot.atom->args[1]);
    const Linear rest = add(form, atom_form(pivot.atom), -pivot.coefficient);
    const auto product = state.exact_product(add(rest, static_cast<int64_t>(1 - goal)), d);
    if (!product || !at_least(state, d, 1)) return false;
    const Linear multiple = pivot.coefficient > 0 ? add(add(x, d, -1), 1) : x;
    return at_least(state, add(*product, multiple, pivot.coefficient), 1);
  }

  int steps_ = kSteps, depth_ = 0;
  std::vector<Term> path_;  // the pivots that assumptions have bounded on the way here
};

/// `State::decides`, without its memo.
bool derive(const State& state, const Expr& condition, bool value) {
  for (const Truth& truth : state.truths) {
    if (truth.condition.same_as(condition)) return truth.value == value;
  }
  const Op op = condition->op;
  auto operand = [&](size_t i) { return state.decides(condition->args[i], value); };
  if (op == Op::Not) return state.decides(condition->args[0], !value);
  if (needs_both(condition, value)) return operand(0) && operand(1);
  if (needs_both(condition, !value)) return operand(0) || operand(1);
  const std::optional<Linear> difference = state.difference(condition);
  if (!difference || difference->wrapped) return false;
  if (op == Op::Lt || op == Op::Le) return state.at_least(slack_of(op, *difference, value), 0);
  const Linear opposite = scaled(*difference, -1);
  if ((op == Op::Eq) == value) return state.at_least(*difference, 0) && state.at_least(opposite, 0);
  const int64_t stride = state.stride(*difference);
  if (stride != 0 && difference->constant % stride != 0) return true;
  for (const Truth& truth : state.truths) {
    if (truth.condition->op != (truth.value ? Op::Ne : Op::Eq)) continue;
    const std::optional<Linear> known = state.difference(truth.condition);
    for (const int64_t sign : {1, -1}) {
      if (known && state.span(add(*known, *difference, sign)).sure == Limits{0, 0}) return true;
    }
  }
  return state.at_least(*difference, 1) || state.at_least(opposite, 1);
}

}  // namespace

Wide State::least(const Linear& form, Wide goal) const { return Prover().least(*this, form, goal); }

bool State::decides(const Expr& condition, bool value) const {
  if (impossible && value) return true;
  if (condition->op == Op::Constant) return ir::is_true(condition) == value;
  auto& memo = decided[value ? 1 : 0];
  if (auto found = memo.find(condition); found != memo.end()) return found->second;
  const bool answer = derive(*this, condition, value);
  memo.emplace(condition, answer);
  return answer;
}

Facts learn(const Facts& facts, const Expr& condition, bool value) {
  const State& known = facts.state();
  auto state = std::make_shared<State>(static_cast<const Knowledge&>(known));
  Prover().learn_condition(*state, condition, value);
  const bool is_new =
      state->truths.size() != known.truths.size() || state->impossible != known.impossible;
  return is_new ? Facts(std::move(state)) : facts;
}

void learn_inequality(State& state, const Linear& form) { Prover().learn_inequality(state, form); }

Linear slack_of(Op op, const Linear& difference, bool value) {
  return add(scaled(difference, value ? 1 : -1), (op == Op::Lt) == value ? -1 : 0);
}

std::optional<Expr> slack(const Expr& condition) {
  const bool value = condition->op != Op::Not;
  const Expr& ordering = value ? condition : condition->args[0];
  if (ordering->op != Op::Lt && ordering->op != Op::Le) return {};
  if (ordering->args[0].dtype() != i64) return {};
  const State state{Knowledge{}};
  const Linear form = slack_of(ordering->op, *state.difference(ordering), value);
  return state.fits(form) ? std::optional(to_expr(form)) : std::nullopt;
}

}  // namespace tenter::arith
