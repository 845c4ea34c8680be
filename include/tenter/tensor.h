// Tensors: inputs, and values defined element by element from other tensors.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tenter/expr.h"
#include "tenter/handle.h"

#pragma GCC visibility push(default)
namespace tenter {

class Array;
namespace ir {
struct Operation;
}

/// Notes on a tensor. They mean nothing to the compiler, and show in the printed IR.
using Attrs = std::map<std::string, std::variant<int64_t, double, std::string>>;

/// An immutable definition of an array's values. Copies are cheap, and name the same tensor.
class Tensor {
 public:
  /// An empty one, to be assigned later. Any other use throws.
  Tensor() = default;

  /// The element at these indices, one for each dimension, of any integer types.
  template <std::convertible_to<Expr>... I>
  Expr operator()(I... indices) const {
    return (*this)(std::vector<Expr>{Expr(indices)...});
  }
  /// The same, for any rank.
  Expr operator()(const std::vector<Expr>& indices) const;

  /// The name it was given. The results of `compute_tuple` are `name.0`, `name.1` and so on.
  const std::string& name() const;
  /// The extents of its dimensions.
  const Shape& shape() const;
  /// The type of its elements.
  DType dtype() const;
  /// The notes it was given.
  const Attrs& attrs() const;
  /// The tensors it reads, in order of first use.
  std::vector<Tensor> inputs() const;

  /// Whether the two are the same tensor, not merely alike.
  bool operator==(const Tensor&) const = default;

  /// Internal: one result of an operation.
  explicit Tensor(std::shared_ptr<const ir::Operation> operation, size_t index = 0)
      : operation_(std::move(operation)), index_(index) {}
  /// Internal: the operation, which is opaque outside the compiler.
  const ir::Operation* operator->() const { return operation_.get(); }

 private:
  friend struct ir::Operation;
  friend struct std::hash<Tensor>;

  ir::Handle<const ir::Operation> operation_;
  size_t index_ = 0;
};

/// An extent that each call works out from its arrays, from a dimension of the form `a * n + b`.
Var size(std::string name);

/// What is known of a size beforehand.
struct SizeOptions {
  /// The value that automatic schedules favour. Every value still works.
  std::optional<int64_t> typical = {};
};
/// The same, with options.
Var size(std::string name, const SizeOptions& options);

/// An input. One of shape `{}` is a scalar argument.
Tensor placeholder(Shape shape, DType dtype, std::string name);

/// Which arrays an input takes.
struct PlaceholderOptions {
  /// Takes an array with any strides, such as a slice or a transpose, with no copy. It is fastest
  /// where the last stride is 1.
  bool strided = false;
};
/// The same, with options.
Tensor placeholder(Shape shape, DType dtype, std::string name, const PlaceholderOptions& options);

/// A tensor that holds a copy of `values`, and is no argument of a kernel. Whatever depends on
/// constants alone, a schedule's packed copies included, is computed once and not at each call.
template <class = void>
Tensor constant(const Array& values, std::string name);

/// A function of a tensor's indices. It is called once, with symbols, when the tensor is defined.
template <class Result>
class Body {
 public:
  /// From a callable that takes a `Var` for each dimension, or a `const std::vector<Expr>&`.
  template <class F>
    requires(!std::same_as<F, Body>)
  Body(F function)
      : call_([function = std::move(function)](const std::vector<Axis>& axes) mutable {
          return call<0, false>(function, axes);
        }) {}

  /// Internal: its value at `axes`, or nothing if it takes another number of indices.
  std::optional<Result> operator()(const std::vector<Axis>& axes) const { return call_(axes); }

 private:
  static constexpr size_t kMostParameters = 16;
  template <size_t>
  using Index = const Axis&;

  template <class F, size_t... I>
  static constexpr bool takes(std::index_sequence<I...>) {
    return std::is_invocable_v<F&, Index<I>...>;
  }

  template <class F, size_t... I>
  static Result spread(F& function, const std::vector<Axis>& axes, std::index_sequence<I...>) {
    return function(axes[I]...);
  }

  // The vector comes last: merely asking would compile a generic lambda's body for one.
  template <size_t N, bool TakesIndices, class F>
  static std::optional<Result> call(F& function, const std::vector<Axis>& axes) {
    if constexpr (N <= kMostParameters) {
      constexpr bool fits = takes<F>(std::make_index_sequence<N>());
      if constexpr (fits) {
        if (axes.size() == N) return spread(function, axes, std::make_index_sequence<N>());
      }
      return call < N + 1, TakesIndices || fits > (function, axes);
    } else if constexpr (TakesIndices) {
      return std::nullopt;
    } else {
      static_assert(std::is_invocable_v<F&, const std::vector<Expr>&>,
                    "a body takes one Var for each dimension, or a const std::vector<Expr>&");
      return Result(function(std::vector<Expr>(axes.begin(), axes.end())));
    }
  }

  std::function<std::optional<Result>(const std::vector<Axis>&)> call_;
};

/// What a computed tensor is called in messages and in the printed IR.
struct ComputeOptions {
  std::string name = "compute";        ///< of the result
  std::vector<std::string> axes = {};  ///< a loop name for each dimension
  Attrs attrs = {};                    ///< notes, which `Tensor::attrs` returns
};

/// The tensor whose element at each index is `body` of that index.
Tensor compute(Shape shape, const Body<Expr>& body, ComputeOptions options = {});
/// The same, given just a name.
template <std::convertible_to<std::string> S>
Tensor compute(Shape shape, const Body<Expr>& body, S name) {
  return compute(std::move(shape), body, ComputeOptions{.name = std::move(name)});
}
/// Several tensors of one shape, computed in one loop nest.
std::vector<Tensor> compute_tuple(Shape shape, const Body<Tuple>& body, std::string name);

}  // namespace tenter
#pragma GCC visibility pop

/// Hashes a tensor by identity.
template <>
struct std::hash<tenter::Tensor> {
  size_t operator()(const tenter::Tensor& tensor) const {
    return std::hash<const void*>()(tensor.operator->()) + tensor.index_;
  }
};
