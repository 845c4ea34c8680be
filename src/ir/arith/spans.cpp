// Interval arithmetic: constant bounds of expressions, and from them whether a sum may wrap.
#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "ir/arith/state.h"
#include "ir/dtypes.h"
#include "ir/limits.h"
#include "ir/walk.h"

namespace tenter::arith {
namespace {

using ir::Op;

constexpr Limits kAnyIndex{INT64_MIN, INT64_MAX};
constexpr Wide kUsualSize = Wide{1} << 30;
constexpr int kMaxSpanDepth = 64;

Span exactly(Limits limits) { return {limits, limits}; }
bool within(Limits a, Limits b) { return b.low <= a.low && a.high <= b.high; }
Wide magnitude(Limits a) { return std::max(-a.low, a.high); }
Limits clamped(Limits a, Limits to) {
  return {std::clamp(a.low, to.low, to.high), std::clamp(a.high, to.low, to.high)};
}

Limits limits_of(DType dtype) {
  if (dtype == boolean) return {0, 1};
  const Wide count = Wide{1} << dtype.bits();
  return ir::is_signed(dtype) ? Limits{-count / 2, count / 2 - 1} : Limits{0, count - 1};
}

/// The span of an i64 that had this span before wrapping.
Span wrapped(const Span& span) {
  if (!span.fits()) return exactly(kAnyIndex);
  return {clamped(span.sure, kAnyIndex), span.usual};
}

Limits times(Limits a, Limits b) {
  const auto [low, high] =
      std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

/// Adds `scale * a`. A huge bound becomes one that no number of others can cancel.
void add_scaled(Limits& sum, Limits a, int64_t scale) {
  constexpr Wide kHuge = Wide{1} << 96;
  const auto [low, high] = times(a, {scale, scale});
  sum.low += low < -kHuge ? -kInfinity : std::min(low, kHuge);
  sum.high += high > kHuge ? kInfinity : std::max(high, -kHuge);
}

Limits quotient(Limits a, Limits b) {
  if (b.low < 0 && b.high >= 0) return {-magnitude(a), magnitude(a)};
  if (b.high < 0) return quotient({-a.high, -a.low}, {-b.high, -b.low});
  const Wide least = std::max<Wide>(b.low, 1), most = std::max<Wide>(b.high, 1);
  const Limits q{floor_div(a.low, a.low < 0 ? least : most),
                 floor_div(a.high, a.high < 0 ? most : least)};
  return b.low > 0 ? q : Limits{std::min<Wide>(q.low, 0), std::max<Wide>(q.high, 0)};
}

Limits remainder(Limits a, Limits b) {
  if (b.low == b.high && b.low > 0 && floor_div(a.low, b.low) == floor_div(a.high, b.low)) {
    const Wide base = floor_div(a.low, b.low) * b.low;
    return {a.low - base, a.high - base};
  }
  const Wide high = std::max<Wide>(b.high - 1, 0);
  return {std::min<Wide>(b.low + 1, 0), a.low >= 0 ? std::min(high, a.high) : high};
}

Limits combine(Op op, Limits a, Limits b) {
  switch (op) {
    case Op::Div: return quotient(a, b);
    case Op::Mod: return remainder(a, b);
    case Op::Min: return {std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::Max: return {std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::Abs: return {std::max({a.low, -a.high, Wide{0}}), magnitude(a)};
    case Op::And:
      if (a.low < 0 && b.low < 0) return kAnyIndex;
      return {0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
    case Op::Or:
    case Op::Xor:
      if (a.low < 0 || b.low < 0) return kAnyIndex;
      return {0, (Wide{1} << std::bit_width(static_cast<uint64_t>(a.high | b.high))) - 1};
    case Op::Shl:
    case Op::Shr: {
      if (!within(b, {0, 62})) return kAnyIndex;
      const Limits power{Wide{1} << b.low, Wide{1} << b.high};
      return op == Op::Shl ? times(a, power) : quotient(a, power);
    }
    default: return {std::min(a.low, b.low), std::max(a.high, b.high)};  // a choice
  }
}

/// Whether sizes, rather than constants or data, set how large `atom` can be.
bool grows_with_sizes(const Expr& atom, const Span& span) {
  const Wide usual = magnitude(span.usual);
  return magnitude(span.sure) > usual && (usual < INT32_MAX || !atom->reads_memory());
}

/// The span of a product, before wrapping. A product of sizes counts the elements of one array, so
/// its `usual` span is taken to be little more than one size's. Powers of a loop variable are not.
Span product_span(const State& state, const Expr& product) {
  const std::vector<Expr> atoms = factors(product);
  Span total = state.span(atoms[0]);
  bool has_grown = grows_with_sizes(atoms[0], total);
  for (size_t i = 1; i < atoms.size(); ++i) {
    if (!total.fits()) return exactly({-kInfinity, kInfinity});
    const Span a = wrapped(total), b = state.span(atoms[i]);
    total = {times(a.sure, b.sure), times(a.usual, b.usual)};
    const bool is_size = atoms[i]->op == Op::Variable && atoms[i]->variable().is_size;
    if (!grows_with_sizes(atoms[i], b) || !std::exchange(has_grown, true)) continue;
    if (atoms[i].same_as(atoms[i - 1]) && !is_size) continue;
    const Wide allowance =
        std::clamp<Wide>(std::min(magnitude(a.usual), magnitude(b.usual)), 1, kUsualSize / 4);
    total.usual = {total.usual.low / allowance, total.usual.high / allowance};
  }
  return total;
}

/// Narrows the span of `x % c` by what divides `x`: `(320 * n + 255) % 256` is 63 or more.
Span remainder_span(const State& state, const Expr& atom, Span span) {
  const int64_t period = atom->args[1].as_int().value_or(0);
  if (period <= 0) return span;
  const Linear x = state.exact(atom->args[0]);
  const int64_t step = std::gcd(state.stride(x), period);
  const Wide first = x.constant - floor_div(x.constant, step) * step;
  return exactly(clamped(span.sure, {first, period - step + first}));
}

Span cast_span(const State& state, const Expr& atom) {
  const Expr& value = atom->args[0];
  if (value.dtype().is_float()) return exactly(truncated_limits(state, value).value_or(kAnyIndex));
  if (const std::optional<Expr> wide = state.widened(atom)) return state.span(*wide);
  if (value.dtype() == i32 && value->op == Op::Cast && value->args[0].dtype().is_float()) {
    const std::optional<Limits> whole = truncated_limits(state, value->args[0]);
    if (whole && whole->low >= INT32_MIN && whole->high <= INT32_MAX) return exactly(*whole);
  }
  if (value.dtype() != u64) return exactly(limits_of(value.dtype()));
  const int64_t period = value->op == Op::Mod ? value->args[1].as_int().value_or(0) : 0;
  return exactly(period > 0 ? Limits{0, period - 1} : kAnyIndex);
}

/// The span of `e` before wrapping, from its operands alone.
Span derived_span(const State& state, const Expr& e) {
  switch (e->op) {
    case Op::Fail: return exactly({0, 0});
    case Op::Cast: return cast_span(state, e);
    case Op::Variable:
      if (const Loop* loop = state.loop_of(e)) return loop->span;
      if (e->variable().is_size) return {{0, ir::kMaxExtent}, {0, kUsualSize}};
      return {kAnyIndex, {-kUsualSize, kUsualSize}};
    case Op::Neg:
    case Op::Add:
    case Op::Sub:
    case Op::Mul: {
      const Linear& form = linear(e, *state.forms);
      if (coefficient_of(form, e) == 0) return state.span(form);
      return e->op == Op::Mul ? product_span(state, e) : exactly(kAnyIndex);
    }
      // clang-format off
    case Op::Div: case Op::Mod: case Op::Min: case Op::Max: case Op::Abs: case Op::And: case Op::Or:
    case Op::Xor: case Op::Shl: case Op::Shr: case Op::Select: case Op::Blend: {
      // clang-format on
      const Span a = state.span(e->args[e->args.size() == 3 ? 1 : 0]);
      const Span b = state.span(e->args.back());
      const Span span{combine(e->op, a.sure, b.sure), combine(e->op, a.usual, b.usual)};
      return e->op == Op::Mod ? remainder_span(state, e, span) : span;
    }
    default: return exactly(kAnyIndex);
  }
}

}  // namespace

bool Span::fits() const { return within(sure, kAnyIndex) || magnitude(usual) <= (Wide{1} << 62); }

Expr as_index(const Expr& value) {
  if (value->op == Op::Constant) return ir::constant(i64, value->constant().bits);
  return value.dtype() == i64 ? value : ir::make(Op::Cast, i64, {value});
}

Span State::span(const Expr& index) const {
  if (index->op == Op::Constant) return exactly({index->constant().bits, index->constant().bits});
  if (auto found = spans.find(index); found != spans.end()) return found->second;
  if (span_depth > kMaxSpanDepth && !index->args.empty()) return exactly(kAnyIndex);
  ++span_depth;
  Span result = wrapped(derived_span(*this, index));
  --span_depth;
  for (const auto& known : inequalities) {
    if (known->terms.size() != 1 || !known->terms[0].atom.same_as(index)) continue;
    const Limits allowed = known->terms[0].coefficient > 0 ? Limits{-known->constant, kInfinity}
                                                           : Limits{-kInfinity, known->constant};
    result.sure = clamped(allowed, result.sure);
  }
  result.usual = clamped(result.usual, result.sure);
  spans.emplace(index, result);
  return result;
}

Span State::span(const Linear& form) const {
  if (form.wrapped) return exactly({-kInfinity, kInfinity});
  Span sum = exactly({form.constant, form.constant});
  for (const Term& term : form.terms) {
    const Span atom = span(term.atom);
    add_scaled(sum.sure, atom.sure, term.coefficient);
    add_scaled(sum.usual, atom.usual, term.coefficient);
  }
  return sum;
}

Linear State::exact(const Expr& index) const {
  const Expr wide = as_index(index);
  const Linear& form = linear(wide, *forms);
  const bool negatable = std::none_of(form.terms.begin(), form.terms.end(),
                                      [](auto& term) { return term.coefficient == INT64_MIN; });
  return negatable && fits(form) ? form : atom_form(wide);
}

bool State::product_wraps(const Expr& atom) const {
  return atom->op == Op::Mul && !product_span(*this, atom).fits();
}

std::optional<Linear> State::exact_product(const Linear& a, const Linear& b) const {
  std::optional<Linear> product = multiply(a, b);
  if (!product || product->wrapped) return {};
  for (const Term& term : product->terms) {
    if (product_wraps(term.atom)) return {};
  }
  return product;
}

std::optional<Expr> State::widened(const Expr& atom) const {
  if (atom->op != Op::Cast || !atom->args[0].dtype().is_integer()) return {};
  const Expr& value = atom->args[0];
  const bool is_choice = value->op == Op::Select || value->op == Op::Blend;
  if (!is_choice && (value->op < Op::Cast || value->op > Op::Shr)) return {};
  std::vector<Expr> args = value->args;
  for (size_t i = is_choice ? 1 : 0; i < args.size(); ++i) {
    if (args[i].dtype().is_float()) return {};
    args[i] = as_index(args[i]);
    if (value.dtype() == u64 && value->op != Op::And && span(args[i]).sure.low < 0) return {};
  }
  const Expr wide = value->op == Op::Cast ? args[0] : ir::make(value->op, i64, std::move(args));
  if (!within(span(wide).sure, limits_of(value.dtype()))) return {};
  return wide;
}

std::optional<Linear> State::difference(const Expr& comparison) const {
  if (comparison->op < Op::Eq || comparison->op > Op::Le) return {};
  const DType dtype = comparison->args[0].dtype();
  if (dtype.is_float()) return {};
  const Linear a = exact(comparison->args[0]), b = exact(comparison->args[1]);
  if (dtype == u64 && (span(a).sure.low < 0 || span(b).sure.low < 0)) return {};
  return add(b, a, -1);
}

int64_t State::stride(const Linear& form, int depth) const {
  int64_t result = 0;
  for (const auto& [atom, coefficient] : form.terms) {
    int64_t step = 0;
    const Op op = atom->op;
    if (depth < 4 && (op == Op::Mod || op == Op::Min || op == Op::Max || op == Op::Select)) {
      for (size_t i = atom->args.size() - 2; i < atom->args.size(); ++i) {
        const Linear arm = exact(atom->args[i]);
        const int64_t offset = arm.constant == INT64_MIN ? 1 : arm.constant;
        step = std::gcd(step, std::gcd(stride(arm, depth + 1), offset));
      }
    }
    if (step == 0 || step > INT32_MAX || std::abs(coefficient) > INT32_MAX) step = 1;
    result = std::gcd(result, step * coefficient);
  }
  return result;
}

const Loop* State::loop_of(const Expr& variable) const {
  for (const auto& loop : loops) {
    if (loop->variable.same_as(variable)) return loop.get();
  }
  return nullptr;
}

size_t State::level(const Expr& atom) const {
  if (atom->depth > kMaxSpanDepth) return loops.size();  // not worth a walk
  auto [at, is_new] = levels.emplace(atom, loops.size());
  while (is_new && at->second > 0 && !ir::uses(atom, loops[at->second - 1]->variable)) --at->second;
  return at->second;
}

}  // namespace tenter::arith
