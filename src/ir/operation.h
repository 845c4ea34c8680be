// What stands behind a Tensor. `tensor->` reaches it, and `result_index(tensor)` picks the result.
#pragma once

#include "ir/reduction.h"
#include "tenter/array.h"

namespace tenter::ir {

/// A backward pass that takes the place of an operation's own.
struct OwnGradient {
  std::vector<Tensor> inputs;
  std::function<std::vector<Tensor>(const Tensor& head)> backward;  ///< one for each of `inputs`
};

/// What a scan has beside its next states.
struct Recurrence {
  Axis step;        ///< the index `t`, over all the steps
  size_t position;  ///< of the steps, among each result's dimensions
  bool reverse;
  std::vector<Tensor> previous;    ///< one for each state
  std::vector<Shape> shapes = {};  ///< of the results; set by `make_tensors`
};

/// What a tensor's values depend on. It takes the highest of its inputs' origins.
enum class Origin : uint8_t {
  Indices,
  Constants,
  Call,  ///< a placeholder or a size
};

/// The results of one placeholder, compute, scatter or scan. Immutable once a Tensor holds it.
struct Operation {
  enum class Kind : uint8_t {
    Placeholder,
    Compute,
    Scatter,
    Previous,  ///< a scan's state as its step reads it; `values` is what the first step reads
    Scan,  ///< `shape` is the number of steps; `values` has each next state, in its Previous's axes
  };

  Kind kind;
  std::string name;
  Shape shape;                ///< i64 expressions of sizes alone
  std::vector<DType> dtypes;  ///< one for each result
  Attrs attrs = {};
  std::vector<Axis> axes = {};  ///< one for each dimension; none for a placeholder
  Tuple values = {};            ///< Compute: each result, in `axes`; reductions stand anywhere

  /// Scatter, which has one result: each element starts as `init` (in `axes`) or the identity,
  /// and each point of the domain combines its source into the element at `destination`.
  std::optional<Reduction> scatter = {};
  std::vector<Expr> destination = {};

  std::optional<Recurrence> scan = {};
  /// The step indices of the scans whose steps it belongs to, outermost first. `make_tensors` adds
  /// those that it uses, directly or through what it reads.
  std::vector<Axis> steps = {};

  std::vector<std::string> result_names = {};  ///< set by `make_tensors`
  uint64_t serial = 0;                         ///< order of creation; set by `make_tensors`

  std::optional<OwnGradient> own_gradient = {};  ///< from `with_gradient`
  std::optional<Tensor> overwrites = {};         ///< the input of `in_place`; see state.h
  bool is_strided = false;                       ///< a placeholder that takes any strides

  std::optional<Array> elements = {};  ///< of a constant: a placeholder that no call gives
  Origin origin = Origin::Call;        ///< set by `make_tensors`

  /// The way into a Tensor's private part. Call `result_index` or `sibling` instead.
  static auto& index_in(auto& tensor) { return tensor.index_; }
};

/// Which of its operation's results `tensor` is.
inline size_t result_index(const Tensor& tensor) { return Operation::index_in(tensor); }
/// Another result of the operation that `tensor` is a result of.
inline Tensor sibling(Tensor tensor, size_t index) {
  Operation::index_in(tensor) = index;
  return tensor;
}

/// Whether `tensor` was made by `constant`.
inline bool is_constant_tensor(const Tensor& tensor) { return tensor->elements.has_value(); }
/// Whether it is a constant, or is computed from some with no placeholder, size or scan's step.
/// Such a stage at the root, unless it is an output, runs once and not in each call.
inline bool depends_on_constants_alone(const Tensor& tensor) {
  return tensor->origin == Origin::Constants && tensor->steps.empty();
}

/// The ranges of an operation's `axes`.
std::vector<Domain> element_domains(const Operation& operation);
/// The tensors that `exprs` read, in order of first use.
std::vector<Tensor> tensors_read(const Tuple& exprs);
/// The results of a new operation. It checks nothing: the public constructors do.
std::vector<Tensor> make_tensors(Operation operation);
/// Every result of the operation that `tensor` is a result of.
std::vector<Tensor> siblings(const Tensor& tensor);
/// The first result of each operation that `outputs` need, producers first. Placeholders and
/// the tensors of scans' steps are among them.
std::vector<Tensor> dataflow(const std::vector<Tensor>& outputs);

}  // namespace tenter::ir
