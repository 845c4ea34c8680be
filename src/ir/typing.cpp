// The rules that give a user's values their types.
#include "ir/typing.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ir/dtypes.h"
#include "ir/fold.h"
#include "ir/limits.h"
#include "ir/print.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

// The type of both, if there is one that needs no cast.
std::optional<DType> widened(DType a, DType b) {
  if (a == b) return a;
  if (a == boolean || b == boolean || (a.is_float() && b.is_float())) return {};
  if (a.is_float() || b.is_float()) return a.is_float() ? a : b;
  if (a.kind() == b.kind()) return a.bits() > b.bits() ? a : b;
  const auto signed_bits = [](DType t) { return is_signed(t) ? t.bits() : 2 * t.bits(); };
  for (DType wide : {i16, i32, i64}) {
    if (wide.bits() >= std::max(signed_bits(a), signed_bits(b))) return wide;
  }
  return {};
}

// Whether converting `literal` to `result` kept its value. A float may round.
bool fits(const Expr& literal, const Expr& result) {
  const Constant &before = literal->constant(), &after = result->constant();
  const DType from = literal.dtype(), to = result.dtype();
  if (to == boolean) return false;
  if (to.is_float()) return from.is_float() || std::isfinite(after.real);
  if (from.is_float()) return fold_cast(after, to, f64).real == before.real;
  return after.bits == before.bits && (before.bits >= 0 || from.kind() == to.kind());
}

void check_extent(const Expr& extent, std::string_view name) {
  if (!extent->is_pure() || std::ranges::any_of(free_variables({extent}), is_axis)) {
    refuse<DefinitionError>(
        "the shape of {} has the extent {}, which depends on data or on an index. Make extents "
        "from constants and from size().",
        name, extent);
  }
  if (const auto value = extent.as_int(); value && (*value < 0 || *value > kMaxExtent)) {
    refuse<DefinitionError>("the shape of {} has the extent {}. An extent must be from 0 to {}.",
                            name, *value, kMaxExtent);
  }
}

}  // namespace

bool is_literal(const Expr& e) { return e->op == Op::Constant && e->constant().is_literal; }

Expr literal_as(const Expr& literal, DType dtype) {
  return intern(Op::Constant, dtype, {}, fold_cast(literal->constant(), literal.dtype(), dtype));
}

DType common_type(const Expr& a, const Expr& b, std::string_view what) {
  const auto yields_to = [](const Expr& literal, const Expr& other) {
    return is_literal(literal) && other.dtype() != boolean &&
           (other.dtype().is_float() || !literal.dtype().is_float());
  };
  if (yields_to(a, b) && !(yields_to(b, a) && a.dtype() == u64)) return b.dtype();
  if (yields_to(b, a)) return a.dtype();
  if (const auto dtype = widened(a.dtype(), b.dtype())) return *dtype;
  refuse<DefinitionError>("{} cannot mix {} ({}) with {} ({}). Use cast on one of them.", what, a,
                          a.dtype(), b, b.dtype());
}

Expr converted(const Expr& value, DType dtype, std::string_view what) {
  if (is_literal(value)) {
    Expr result = literal_as(value, dtype);
    if (fits(value, result)) return result;
    refuse<DefinitionError>(
        "{}: the literal {} does not fit in {}. Work in a type that holds it, or cast the literal.",
        what, value, dtype);
  }
  if (widened(value.dtype(), dtype) == dtype) return make(Op::Cast, dtype, {value});
  refuse<DefinitionError>("{} must be {}, but {} is {}. Use cast.", what, dtype, value,
                          value.dtype());
}

Tuple unified(const Expr& a, const Expr& b, std::string_view what) {
  if (a.dtype() == b.dtype()) return {typed(a), typed(b)};
  const DType dtype = common_type(a, b, what);
  return {converted(a, dtype, what), converted(b, dtype, what)};
}

Tuple unified_numbers(const Expr& a, const Expr& b, std::string_view what) {
  return unified(as_number(a, what), as_number(b, what), what);
}

Expr as_index(const Expr& value, std::string_view what) {
  if (!value.dtype().is_integer()) {
    refuse<DefinitionError>("{} must be an integer, but {} is {}. Use cast.", what, value,
                            value.dtype());
  }
  return is_literal(value) ? converted(value, i64, what) : make(Op::Cast, i64, {value});
}

std::vector<Expr> as_indices(const std::vector<Expr>& indices, const Shape& shape,
                             std::string_view name) {
  if (indices.size() != shape.size()) {
    refuse<DefinitionError>("{} has rank {}, so it takes that many indices, not {}.", name,
                            shape.size(), indices.size());
  }
  const std::string what = fmt::format("an index of {}", name);
  std::vector<Expr> result;
  for (const Expr& index : indices) result.push_back(as_index(index, what));
  return result;
}

Expr as_condition(const Expr& value, std::string_view what) {
  if (value.dtype() == boolean) return value;
  refuse<DefinitionError>("{} needs a boolean, but {} is {}. Compare it, as in x != 0.", what,
                          value, value.dtype());
}

Expr as_number(const Expr& value, std::string_view what) {
  if (value.dtype() != boolean) return value;
  refuse<DefinitionError>(
      "{} needs a number, but {} is a boolean. Use cast to count it as 0 or 1, and && to join "
      "comparisons, as in 0 <= i && i < 5.",
      what, value);
}

Shape as_shape(Shape shape, std::string_view name) {
  if (shape.size() > kMaxRank) {
    refuse<DefinitionError>("{} has rank {}, and the limit is {}. Merge some dimensions.", name,
                            shape.size(), kMaxRank);
  }
  double elements = 1;
  for (Expr& extent : shape) {
    extent = as_index(extent, fmt::format("an extent of {}", name));
    check_extent(extent, name);
    elements *= static_cast<double>(std::max<int64_t>(extent.as_int().value_or(1), 1));
  }
  if (elements > static_cast<double>(kMaxElements)) {
    refuse<DefinitionError>("the shape [{}] of {} is past the limit of {} elements.",
                            fmt::join(shape, ", "), name, kMaxElements);
  }
  return shape;
}

std::string note_on_namesakes(const std::vector<Shape>& shapes) {
  Tuple extents;
  for (const Shape& shape : shapes) extents.insert(extents.end(), shape.begin(), shape.end());
  std::unordered_set<std::string> names;
  for (const Var& size : free_variables(extents)) {
    if (names.insert(size.name()).second) continue;
    return fmt::format(
        " Two different sizes are called {}: each call of size() makes a new one, so call it once.",
        size.name());
  }
  return "";
}

}  // namespace tenter::ir
