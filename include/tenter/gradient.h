// Gradients of any definition, as ordinary tensors. docs/gradients.md has the rules.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tenter/array.h"
#include "tenter/tensor.h"

#pragma GCC visibility push(default)
namespace tenter {

/// For each of `inputs`, a new tensor of its shape and type: the derivative of the sum of
/// `head * output` with respect to it. `head` is held fixed, and has the output's shape and type.
std::vector<Tensor> gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                             const Tensor& head);

/// The rules that `gradient` follows where there is no derivative.
struct GradientOptions {
  /// A tie in `maximum` or `minimum` of two values gives each half, not all to the first.
  bool share_ties = false;
};
/// The same, with options. As a template, it yields to a program's own function of this name.
template <class = void>
std::vector<Tensor> gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                             const Tensor& head, const GradientOptions& options);

/// The gradients of a `loss` that has one element, with a head of 1. A template likewise.
template <class = void>
std::vector<Tensor> gradient(const Tensor& loss, const std::vector<Tensor>& inputs,
                             const GradientOptions& options = {});

/// A copy of `value` with a backward pass of your own. From the gradient of the copy, `backward`
/// makes one for each of `inputs`, in its shape and type. Nothing passes back in any other way.
/// Each `gradient` that reaches the copy calls `backward`, so it should capture by value.
template <class = void>
Tensor with_gradient(const Tensor& value, const std::vector<Tensor>& inputs,
                     std::function<std::vector<Tensor>(const Tensor& head)> backward);

/// What `check_gradient` compares, and how closely.
struct GradientCheckOptions {
  /// A hand-written backward pass to check in place of `gradient`. It is given the head.
  std::function<std::vector<Tensor>(const Tensor& head)> backward = {};
  /// The largest error that passes. The default suits the narrowest float in the definition.
  std::optional<double> tolerance = {};
  double step = 1e-6;      ///< of the differences, times the larger of 1 and the element's size
  int64_t samples = 1000;  ///< the most elements of each input to try
  uint64_t seed = 0;       ///< picks the head and the elements
};

/// The element at which a gradient is furthest from its finite differences.
struct GradientCheck {
  bool passed = true;          ///< whether `error` is within the tolerance
  int64_t checked = 0;         ///< how many elements were tried
  std::string input;           ///< the name of the input
  std::vector<int64_t> index;  ///< the element's indices
  double analytic = 0;         ///< what the gradient says
  double numeric = 0;          ///< the central difference
  double error = 0;            ///< the distance, over `1 + abs(numeric)`
};

/// Compares the gradients for the placeholders `inputs`, under a random head, with finite
/// differences taken in f64. `values` has an array for each placeholder that `output` needs.
GradientCheck check_gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                             const std::vector<std::pair<Tensor, Array>>& values,
                             const GradientCheckOptions& options = {});

/// One line that says whether it passed, and names the worst element.
std::string to_string(const GradientCheck& check);

}  // namespace tenter
#pragma GCC visibility pop
