// Scalar expressions. docs/language.md has the rules for types and values.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenter/dtype.h"

#pragma GCC visibility push(default)
namespace tenter {

namespace ir {
struct Node;
}

/// An immutable scalar expression. Copies are cheap, and may be shared between threads.
class Expr {
 public:
  /// A literal. It keeps its full value until an operand, a cast or a reduction gives it a type.
  template <class T>
    requires std::is_arithmetic_v<T>
  Expr(T literal) : Expr(from_literal(static_cast<Widest<T>>(literal))) {}

  /// The type of its value.
  DType dtype() const;
  /// The value of an integer constant.
  std::optional<int64_t> as_int() const;
  /// Whether the two are the very same expression; `==` builds a comparison instead.
  bool same_as(const Expr& other) const { return node_ == other.node_; }

  /// Short for `*this = *this + other`.
  Expr& operator+=(const Expr& other);
  /// Short for `*this = *this - other`.
  Expr& operator-=(const Expr& other);
  /// Short for `*this = *this * other`.
  Expr& operator*=(const Expr& other);
  /// Short for `*this = *this / other`.
  Expr& operator/=(const Expr& other);

  /// Internal: see below.
  class Operand;

  /// Internal: wraps a node of the compiler's.
  explicit Expr(std::shared_ptr<const ir::Node> node) : node_(std::move(node)) {}
  /// Internal: the node, which is opaque outside the compiler.
  const ir::Node* operator->() const { return node_.get(); }

 private:
  template <class T>
  using Widest = std::conditional_t<
      std::is_same_v<T, bool>, bool,
      std::conditional_t<std::is_floating_point_v<T>, double,
                         std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>>;
  static Expr from_literal(bool value);
  static Expr from_literal(int64_t value);
  static Expr from_literal(uint64_t value);
  static Expr from_literal(double value);

  std::shared_ptr<const ir::Node> node_;
};

/// Internal: a parameter that takes whatever an Expr does, but only by a conversion. So a program's
/// own function of the same name is chosen over ours, even if it is a template.
class Expr::Operand : public Expr {
 public:
  /// An expression or a literal.
  template <class T>
    requires std::is_convertible_v<const T&, Expr>
  Operand(const T& value) : Expr(value) {}
};

/// A variable. It has an identity of its own: the name is only for printing.
class Var : public Expr {
 public:
  /// A new i64 variable.
  explicit Var(std::string name);
  /// The name it was given.
  const std::string& name() const;

  /// Internal: an expression that is known to be a variable.
  explicit Var(const Expr& variable) : Expr(variable) {}
};

/// A variable with a range: an index of a tensor, a reduce axis, or a loop of a schedule.
class Axis : public Var {
 public:
  /// How many values it takes over its tensor's whole shape.
  Expr extent() const;

  /// Internal: an expression that is known to be an axis.
  explicit Axis(const Expr& axis) : Var(axis) {}
};

/// The extents of a tensor's dimensions.
using Shape = std::vector<Expr>;
/// Several values that are computed together.
using Tuple = std::vector<Expr>;

/// @{
/// Arithmetic. Integers wrap; their `/` and `%` round down, and give 0 for a zero divisor.
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator%(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
/// @}

/// `a / b` rounded toward zero, as C's `/` on integers. An integer divisor of 0 gives 0.
template <class = void>
Expr trunc_div(const Expr::Operand& a, const Expr::Operand& b);
/// The remainder with the sign of `a`, as C's `%` and fmod. An integer divisor of 0 gives 0.
template <class = void>
Expr trunc_mod(const Expr::Operand& a, const Expr::Operand& b);

/// @{
/// Comparisons, which give booleans. Only `!=` holds for a NaN.
Expr operator<(const Expr& a, const Expr& b);
Expr operator<=(const Expr& a, const Expr& b);
Expr operator>(const Expr& a, const Expr& b);
Expr operator>=(const Expr& a, const Expr& b);
Expr operator==(const Expr& a, const Expr& b);
Expr operator!=(const Expr& a, const Expr& b);
/// @}

/// @{
/// Logic on booleans. Both sides are evaluated: use `select` to guard a read.
Expr operator&&(const Expr& a, const Expr& b);
Expr operator||(const Expr& a, const Expr& b);
Expr operator!(const Expr& a);
/// @}

/// @{
/// Bit operations. A count that is negative, or the width or more, shifts every bit out.
Expr operator&(const Expr& a, const Expr& b);
Expr operator|(const Expr& a, const Expr& b);
Expr operator^(const Expr& a, const Expr& b);
Expr operator<<(const Expr& a, const Expr& count);
Expr operator>>(const Expr& a, const Expr& count);
/// @}

/// Every bit flipped. On a boolean it is `!`.
template <class = void>
Expr operator~(const Expr::Operand& a);

/// `then` where the condition holds, else `otherwise`. It guards the reads in its arms.
Expr select(const Expr& condition, const Expr& then, const Expr& otherwise);
/// Converts. Float to integer truncates and saturates, NaN to 0; to boolean is `!= 0`.
Expr cast(DType dtype, const Expr& value);
/// The same bits, read as another type of the same width.
template <class = void>
Expr bitcast(DType dtype, const Expr::Operand& value);
/// The smaller of two values. NaN propagates.
Expr minimum(const Expr& a, const Expr& b);
/// The larger of two values. NaN propagates.
Expr maximum(const Expr& a, const Expr& b);
/// `minimum(maximum(value, low), high)`.
Expr clamp(const Expr& value, const Expr& low, const Expr& high);
/// The magnitude. The lowest signed integer wraps to itself.
Expr abs(const Expr& x);
/// -1 or 1, in the type of x. A zero or a NaN is left as it is.
template <class = void>
Expr sign(const Expr::Operand& x);
/// Rounds down.
Expr floor(const Expr& x);
/// Rounds up.
Expr ceil(const Expr& x);
/// Rounds to the nearest whole number, and halves to the even one.
Expr round(const Expr& x);
/// The square root.
Expr sqrt(const Expr& x);
/// `1 / sqrt(x)`.
template <class = void>
Expr rsqrt(const Expr::Operand& x);
/// e to the power x.
Expr exp(const Expr& x);
/// `exp(x) - 1`, accurate near 0.
template <class = void>
Expr expm1(const Expr::Operand& x);
/// The natural logarithm.
Expr log(const Expr& x);
/// `log(1 + x)`, accurate near 0.
template <class = void>
Expr log1p(const Expr::Operand& x);
/// `1 / (1 + exp(-x))`. It and its gradient are finite for every finite x.
template <class = void>
Expr sigmoid(const Expr::Operand& x);
/// `log(1 + exp(x))`. It and its gradient are finite for every finite x.
template <class = void>
Expr softplus(const Expr::Operand& x);
/// The hyperbolic sine.
template <class = void>
Expr sinh(const Expr::Operand& x);
/// The hyperbolic cosine.
template <class = void>
Expr cosh(const Expr::Operand& x);
/// The hyperbolic tangent.
Expr tanh(const Expr& x);
/// The error function.
Expr erf(const Expr& x);
/// `1 - erf(x)`, accurate for a large x.
template <class = void>
Expr erfc(const Expr::Operand& x);
/// The sine of an angle in radians.
Expr sin(const Expr& x);
/// The cosine of an angle in radians.
Expr cos(const Expr& x);
/// The tangent of an angle in radians.
template <class = void>
Expr tan(const Expr::Operand& x);
/// The angle from -pi / 2 to pi / 2 whose sine is x.
template <class = void>
Expr asin(const Expr::Operand& x);
/// The angle from 0 to pi whose cosine is x.
template <class = void>
Expr acos(const Expr::Operand& x);
/// The angle from -pi / 2 to pi / 2 whose tangent is x.
template <class = void>
Expr atan(const Expr::Operand& x);
/// The angle of the point (x, y), from -pi to pi, as C's atan2.
template <class = void>
Expr atan2(const Expr::Operand& y, const Expr::Operand& x);
/// `base` to the power `exponent`, as C's pow.
Expr pow(const Expr& base, const Expr& exponent);
/// `a * b + c`, rounded once. It is slow on a CPU that has no such instruction.
template <class = void>
Expr fma(const Expr::Operand& a, const Expr::Operand& b, const Expr::Operand& c);
/// Whether x is a NaN.
Expr isnan(const Expr& x);
/// Whether x is infinite, of either sign.
template <class = void>
Expr isinf(const Expr::Operand& x);

/// Says that `begin <= variable < end`.
struct Range {
  Var variable;   ///< what the range bounds
  int64_t begin;  ///< its lowest value
  int64_t end;    ///< one past its highest
};
/// An expression with the same value wherever the `given` ranges hold.
Expr simplify(const Expr& expr, const std::vector<Range>& given = {});

/// Whether the two are equal up to the names of bound variables.
bool structurally_equal(const Expr& a, const Expr& b);
/// A hash that is equal for structurally equal expressions, and the same on every run.
uint64_t structural_hash(const Expr& expr);

/// The expression as it appears in printed IR.
std::string to_string(const Expr& expr);
/// Writes `to_string(expr)`.
std::ostream& operator<<(std::ostream& out, const Expr& expr);

}  // namespace tenter
#pragma GCC visibility pop
