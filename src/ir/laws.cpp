// Folds four terms in the ways that schedules do, and compares. Floats of every type are taken as
// f64, so that rounding is far below what counts as a difference.
#include "ir/laws.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "ir/fold.h"
#include "ir/walk.h"

namespace tenter::ir {
namespace {

using Numbers = std::vector<Constant>;

constexpr size_t kTerms = 4;
constexpr int kTrialsOfAKind = 8;
// Relative differences. An f32 constant or an epsilon in a combiner makes a small one.
constexpr double kSuspicious = 1e-5, kPlainlyWrong = 1e-2;

// What the reads of one term give. A combiner may rely on their order, as one that keeps the two
// largest values does, or on their range.
enum class Data : uint8_t { Rising, Falling, Fractions, Signed, Ties };

// The operations that `fold` leaves alone. One that is not here makes a trial say nothing.
double approximate(Op op, double a, double b) {
  switch (op) {
    case Op::Exp: return std::exp(a);
    case Op::Log: return std::log(a);
    case Op::Tanh: return std::tanh(a);
    case Op::Erf: return std::erf(a);
    case Op::Sin: return std::sin(a);
    case Op::Cos: return std::cos(a);
    case Op::Pow: return std::pow(a, b);
    case Op::Expm1: return std::expm1(a);
    case Op::Log1p: return std::log1p(a);
    case Op::Erfc: return std::erfc(a);
    case Op::Sigmoid: return 1 / (1 + std::exp(-a));
    case Op::Softplus: return std::max(a, 0.0) + std::log1p(std::exp(-std::abs(a)));
    case Op::Tan: return std::tan(a);
    case Op::Asin: return std::asin(a);
    case Op::Acos: return std::acos(a);
    case Op::Atan: return std::atan(a);
    case Op::Sinh: return std::sinh(a);
    case Op::Cosh: return std::cosh(a);
    case Op::Atan2: return std::atan2(a, b);
    default: return NAN;
  }
}

DType widest(DType dtype) { return dtype.is_float() ? f64 : dtype; }

// The value of `e`. `known` has those of its leaves, and gains the rest.
Constant calculate(const Expr& e, ExprMap<Constant>& known) {
  if (e->op == Op::Constant) return e->constant();
  if (const auto found = known.find(e); found != known.end()) return found->second;
  constexpr int64_t kAnySize = 7;  // also for an index of the result
  if (e->args.empty()) return {.bits = kAnySize};
  Numbers x;
  for (const Expr& arg : e->args) x.push_back(calculate(arg, known));
  const DType from = widest(e->args[0].dtype());
  if (e->op == Op::Select) return known[e] = x[x[0].bits != 0 ? 1 : 2];
  if (e->op == Op::Cast) return known[e] = fold_cast(x[0], from, widest(e.dtype()));
  if (e->op == Op::Fma) return known[e] = fold_fma(f64, x[0], x[1], x[2]);
  const std::optional<Constant> exact = fold(e->op, from, x.front(), x.back());
  return known[e] = exact.value_or(Constant{.real = approximate(e->op, x[0].real, x.back().real)});
}

Numbers calculate(const Tuple& exprs, ExprMap<Constant> known) {
  Numbers values;
  for (const Expr& e : exprs) values.push_back(calculate(e, known));
  return values;
}

// The largest difference that trials have made to the plain result.
struct Differences {
  double reordered = 0, regrouped = 0;
  bool has_result = false;  // some plain result had no NaN
};

class LawTrials {
 public:
  explicit LawTrials(const Reduction& reduction)
      : reduction_(reduction), identity_(calculate(reduction.combiner.identity, {})) {
    // A test on indices is drawn like a read, since it may hold only far along an axis.
    visit(reduction.sources, [&](const Expr& e) {
      const bool is_test = e.dtype() == boolean && e->is_pure() && e->op != Op::Constant;
      const bool is_input = is_test || e->op == Op::Read || e->op == Op::Reduce;
      if (is_input) inputs_.push_back(e);
      return !is_input;
    });
  }

  Differences run(Data data) {
    Differences worst;
    for (int trial = 0; trial < kTrialsOfAKind; ++trial) {
      const auto [a, b, c, d] = draw_terms(data);
      const Numbers plain = total({a, b, c, d});
      if (std::ranges::any_of(plain, [](const Constant& x) { return std::isnan(x.real); }))
        continue;
      worst.has_result = true;
      worst.reordered = std::max({worst.reordered, distance(plain, total({d, c, b, a})),
                                  distance(plain, total({a, c, b, d}))});
      worst.regrouped =
          std::max({worst.regrouped, distance(plain, total({total({a, b}), total({c, d})})),
                    distance(plain, combine(plain, identity_))});
    }
    return worst;
  }

  bool merges_identities() const { return distance(identity_, total({identity_})) == 0; }

 private:
  std::array<Numbers, kTerms> draw_terms(Data data) {
    std::vector<int64_t> ranks(2 * kTerms * inputs_.size());  // all different, so with no ties
    std::iota(ranks.begin(), ranks.end(), 1);
    // std::shuffle differs between libraries.
    for (size_t at = ranks.size(); at > 1; --at) std::swap(ranks[at - 1], ranks[engine_() % at]);
    std::array<Numbers, kTerms> terms;
    for (size_t t = 0; t < kTerms; ++t) {
      const auto own = ranks.begin() + static_cast<ptrdiff_t>(t * inputs_.size());
      const auto end = own + std::ssize(inputs_);
      if (data == Data::Rising) std::sort(own, end);
      if (data == Data::Falling) std::sort(own, end, std::greater());
      ExprMap<Constant> known;
      for (size_t i = 0; i < inputs_.size(); ++i) {
        known[inputs_[i]] =
            draw(data, inputs_[i].dtype(), ranks[t * inputs_.size() + i], std::ssize(ranks) + 1);
      }
      for (const Domain& range : reduction_.domain) known[range.axis] = {static_cast<int64_t>(t)};
      terms[t] = calculate(reduction_.sources, std::move(known));
    }
    return terms;
  }

  // A value that rises with `rank`, which is from 1 up to `end`.
  Constant draw(Data data, DType dtype, int64_t rank, int64_t end) {
    if (dtype == boolean) return {static_cast<int64_t>(engine_() % 2)};
    if (data == Data::Ties) return fold_cast({1 + rank % 2}, i64, widest(dtype));
    const int64_t sign = data == Data::Signed && engine_() % 2 == 0 ? -1 : 1;
    if (dtype.is_integer()) {
      return fold_cast({data == Data::Fractions ? rank % 2 : sign * rank}, i64, dtype);
    }
    // With the square root, no few values add up to exactly 0.
    const double fraction = std::sqrt((static_cast<double>(rank) - 0.3) / static_cast<double>(end));
    return {.real = data == Data::Fractions ? fraction : static_cast<double>(4 * sign) * fraction};
  }

  Numbers combine(const Numbers& left, const Numbers& right) const {
    const Combiner& combiner = reduction_.combiner;
    ExprMap<Constant> known;
    for (size_t c = 0; c < left.size(); ++c) {
      known[combiner.left[c]] = left[c];
      known[combiner.right[c]] = right[c];
    }
    return calculate(combiner.result, std::move(known));
  }

  Numbers total(std::initializer_list<Numbers> terms) const {
    Numbers so_far = identity_;
    for (const Numbers& term : terms) so_far = combine(so_far, term);
    return so_far;
  }

  static double distance(const Numbers& want, const Numbers& got) {
    double largest = 0;
    for (size_t c = 0; c < want.size(); ++c) {
      const double x = want[c].real, y = got[c].real;
      if (want[c].bits != got[c].bits || (x != y && !std::isfinite(x - y))) return INFINITY;
      if (x != y) largest = std::max(largest, std::abs(x - y) / (1 + std::abs(x)));
    }
    return largest;
  }

  const Reduction& reduction_;
  Numbers identity_;
  Tuple inputs_;
  std::mt19937 engine_;
};

}  // namespace

Laws try_laws(const Reduction& reduction) {
  if (builtin_op(reduction.combiner)) return {};
  LawTrials trials(reduction);
  std::vector<Differences> tried;
  for (const Data data : {Data::Rising, Data::Falling, Data::Fractions}) {
    if (const Differences found = trials.run(data); found.has_result) tried.push_back(found);
  }
  const auto holds_somewhere = [&](double Differences::* law) {
    return tried.empty() || std::ranges::min(tried, {}, law).*law < kPlainlyWrong;
  };
  Laws laws{.may_reorder = holds_somewhere(&Differences::reordered),
            .may_regroup = holds_somewhere(&Differences::regrouped),
            .merges_identities = trials.merges_identities()};

  for (const Data data : {Data::Signed, Data::Ties}) tried.push_back(trials.run(data));
  const auto is_suspicious = [](const Differences& found) {
    return std::max(found.reordered, found.regrouped) > kSuspicious;
  };
  laws.is_trusted = std::ranges::any_of(tried, &Differences::has_result) &&
                    std::ranges::none_of(tried, is_suspicious);
  return laws;
}

Combiner merging(Combiner combiner, const Laws& laws) {
  if (laws.merges_identities) return combiner;
  Expr is_empty = true;
  for (size_t c = 0; c < combiner.right.size(); ++c) {
    is_empty = is_empty && combiner.right[c] == combiner.identity[c];
  }
  for (size_t c = 0; c < combiner.result.size(); ++c) {
    combiner.result[c] = select(is_empty, combiner.left[c], combiner.result[c]);
  }
  return combiner;
}

}  // namespace tenter::ir
