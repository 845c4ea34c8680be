// What the operators share: checks on their arguments, and the types that they work in.
//
// An operator is a function that returns a definition, as a user could have written it. It has no
// schedule or kernel of its own, and only attention has its own gradient.
#pragma once

#include <string_view>

#include "ir/lists.h"
#include "support/errors.h"
#include "tenter/format.h"
#include "tenter/ops.h"
#include "tenter/reduce.h"

namespace tenter::ops {

using ir::inserted;
using ir::without;

/// The indices of one element.
using Indices = std::vector<Expr>;

/// Checks the arguments of one operator. A refusal is a DefinitionError that opens with its name.
struct Checker {
  std::string_view op;
  std::vector<Shape> shapes = {};  ///< those that it compares with each other

  /// Refuses with `message` unless `holds`.
  template <class... A>
  void require(bool holds, fmt::format_string<A...> message, A&&... arguments) const {
    if (!holds) reject(fmt::format(message, std::forward<A>(arguments)...));
  }
  /// Refuses with `message`.
  [[noreturn]] void reject(const std::string& message) const;
  /// Requires an attribute to be at least `least`, and not absurdly large.
  void at_least(int64_t least, std::string_view what, const std::vector<int64_t>& values) const;
  /// Requires `x` to hold floats.
  void floats(const Tensor& x) const;
  /// Requires the two to have one type.
  void same_type(const Tensor& a, const Tensor& b) const;
  /// Requires `dtype` to be a type of numbers that holds every value of `x`, floats if those are.
  void widens(const Tensor& x, DType dtype) const;
  /// The type of a sum of their products: `asked`, which must widen both, or else their one type.
  DType product_type(const Tensor& a, const Tensor& b, std::optional<DType> asked) const;
  /// Requires `vector` to have the shape `[length]`.
  void vector_of(const Expr& length, const Tensor& vector) const;
  /// Requires a bias, if there is one, to have `length` elements of `dtype`.
  void bias_of(const Expr& length, DType dtype, const std::optional<Tensor>& bias) const;
  /// Requires a norm's `epsilon` to be finite and not negative.
  void epsilon(double value) const;
  /// The dimension of `x` that `axis` means; a negative one counts from the end.
  size_t dimension(const Tensor& x, int64_t axis) const;
  /// The same for several, which must be distinct.
  std::vector<size_t> dimensions(const Tensor& x, const std::vector<int64_t>& axes) const;
  /// The shape that two shapes broadcast to.
  Shape broadcast(const Shape& a, const Shape& b) const;
};

/// A tensor as messages show it, such as `A (f32[m, 512])`.
std::string describe(const Tensor& x);
/// Whether the two extents are equal at every size.
bool same_extent(const Expr& a, const Expr& b);
/// Whether the two shapes are.
bool same_shape(const Shape& a, const Shape& b);
/// The indices into `shape` of the element that broadcasting repeats at `at`.
Indices broadcast_indices(const Shape& shape, const Indices& at);
/// `items` with `item` in place of the one at `dimension`.
Indices replaced(Indices items, size_t dimension, const Expr& item);
/// The product of the extents.
Expr element_count(const Shape& shape);
/// `a / b` rounded up, for a positive `b`.
Expr divide_up(const Expr& a, int64_t b);

/// `value` in the type that sums of it are kept in: f32 for a 16-bit float, else its own.
Expr widen(const Expr& value);
/// `total` plus the element `index` of `bias`, if there is one.
Expr plus_bias(const Expr& total, const std::optional<Tensor>& bias, const Expr& index);
/// The float type that can stand in for `dtype` in averages: f64 where f32 would lose digits.
DType real_type(DType dtype);
/// `value` as a `dtype`. An integer result is rounded and saturated.
Expr narrow(DType dtype, const Expr& value);

}  // namespace tenter::ops
