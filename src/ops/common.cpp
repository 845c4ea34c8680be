// What the operators share: checks on their arguments, and the types that they work in.
#include "ops/common.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "ir/dtypes.h"
#include "ir/typing.h"

namespace tenter::ops {

void Checker::reject(const std::string& message) const {
  refuse<DefinitionError>("{}: {}{}", op, message, ir::note_on_namesakes(shapes));
}

void Checker::at_least(int64_t least, std::string_view what,
                       const std::vector<int64_t>& values) const {
  // Products of two attributes must not overflow.
  constexpr int64_t kMost = int64_t{1} << 30;
  require(
      std::ranges::all_of(values, [&](int64_t value) { return least <= value && value <= kMost; }),
      "{} is {}, but it must be from {} to {}.", what, fmt::join(values, ", "), least, kMost);
}

void Checker::floats(const Tensor& x) const {
  require(x.dtype().is_float(), "{} must hold floats. Cast it first.", describe(x));
}

void Checker::same_type(const Tensor& a, const Tensor& b) const {
  require(a.dtype() == b.dtype(), "{} and {} must have one type. Cast one of them first.",
          describe(a), describe(b));
}

void Checker::widens(const Tensor& x, DType dtype) const {
  const DType own = x.dtype();
  const bool keeps_sign = !ir::is_signed(own) || ir::is_signed(dtype);
  const bool is_wider =
      own.is_float() == dtype.is_float() && own.bits() < dtype.bits() && keeps_sign;
  require(dtype != boolean && (dtype == own || (own == boolean && dtype.is_integer()) || is_wider),
          "dtype is {}, but it must be a type of numbers like those of {}, and hold them all. Ask "
          "for a wider one, or cast first.",
          dtype, describe(x));
}

DType Checker::product_type(const Tensor& a, const Tensor& b, std::optional<DType> asked) const {
  if (!asked) {
    same_type(a, b);
    return a.dtype();
  }
  widens(a, *asked);
  widens(b, *asked);
  return *asked;
}

void Checker::vector_of(const Expr& length, const Tensor& vector) const {
  require(same_shape(vector.shape(), {length}), "{} must have the shape [{}].", describe(vector),
          length);
}

void Checker::bias_of(const Expr& length, DType dtype, const std::optional<Tensor>& bias) const {
  if (!bias) return;
  vector_of(length, *bias);
  require(bias->dtype() == dtype, "the bias {} must be {}. Cast it first.", describe(*bias), dtype);
}

void Checker::epsilon(double value) const {
  require(value >= 0 && std::isfinite(value),
          "epsilon is {}, but it must be finite and not negative.", value);
}

size_t Checker::dimension(const Tensor& x, int64_t axis) const {
  const auto rank = std::ssize(x.shape());
  require(-rank <= axis && axis < rank, "{} has no axis {}.", describe(x), axis);
  return static_cast<size_t>(axis < 0 ? axis + rank : axis);
}

std::vector<size_t> Checker::dimensions(const Tensor& x, const std::vector<int64_t>& axes) const {
  std::vector<size_t> found;
  for (int64_t axis : axes) {
    found.push_back(dimension(x, axis));
    require(std::ranges::count(found, found.back()) == 1, "the axes [{}] name axis {} twice.",
            fmt::join(axes, ", "), found.back());
  }
  return found;
}

Shape Checker::broadcast(const Shape& a, const Shape& b) const {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Expr &x = a[a.size() - back], &y = b[b.size() - back];
    require(x.as_int() == 1 || y.as_int() == 1 || same_extent(x, y),
            "the shapes [{}] and [{}] do not broadcast: {} and {} must be the same, or one be 1.",
            fmt::join(a, ", "), fmt::join(b, ", "), x, y);
    result[result.size() - back] = x.as_int() == 1 ? y : x;
  }
  return result;
}

std::string describe(const Tensor& x) {
  return fmt::format("{} ({}[{}])", x.name(), x.dtype(), fmt::join(x.shape(), ", "));
}

bool same_extent(const Expr& a, const Expr& b) {
  return a.same_as(b) || simplify(a - b).as_int() == 0;
}

bool same_shape(const Shape& a, const Shape& b) { return std::ranges::equal(a, b, same_extent); }

Indices broadcast_indices(const Shape& shape, const Indices& at) {
  Indices indices(at.end() - std::ssize(shape), at.end());
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d].as_int() == 1) indices[d] = 0;
  }
  return indices;
}

Indices replaced(Indices items, size_t dimension, const Expr& item) {
  items[dimension] = item;
  return items;
}

Expr element_count(const Shape& shape) {
  Expr count = 1;
  for (const Expr& extent : shape) count *= extent;
  return count;
}

Expr divide_up(const Expr& a, int64_t b) { return (a + (b - 1)) / b; }

Expr widen(const Expr& value) {
  return value.dtype() == f16 || value.dtype() == bf16 ? cast(f32, value) : value;
}

Expr plus_bias(const Expr& total, const std::optional<Tensor>& bias, const Expr& index) {
  return bias ? total + widen((*bias)(index)) : total;
}

DType real_type(DType dtype) { return dtype == f32 || dtype.bits() <= 16 ? f32 : f64; }

Expr narrow(DType dtype, const Expr& value) {
  if (!dtype.is_integer() || value.dtype() == dtype) return cast(dtype, value);
  if (!value.dtype().is_integer())
    return cast(dtype, value.dtype().is_float() ? round(value) : value);
  // Casts from floats saturate, so these are the ends of the range that both types hold.
  const auto end = [&](double infinity) {
    const Expr own = cast(value.dtype(), infinity), other = cast(dtype, infinity);
    const auto distance = [](const Expr& e) { return abs(cast(f64, e)); };
    return select(distance(own) < distance(other), own, cast(value.dtype(), other));
  };
  return cast(dtype, clamp(value, end(-HUGE_VAL), end(HUGE_VAL)));
}

}  // namespace tenter::ops
