// Operators that reduce whole dimensions: reduce, cumsum, matmul, linear and softmax.
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/dtypes.h"
#include "ops/common.h"
#include "ops/exact_mean.h"
#include "support/exported.h"

namespace tenter::ops {
namespace {

Expr mean_of(const Expr& value, const std::vector<Axis>& axes, DType dtype) {
  Shape extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent());
  const Expr count = element_count(extents);
  const DType own = value.dtype();
  if (own.is_float() || (own == dtype && can_average_as_real(own, ir::magnitude_bits(own), axes))) {
    return narrow(dtype, sum(cast(real_type(dtype), value), axes) / count);
  }
  return exact_mean(dtype, value, axes, count);
}

Expr reduced(Reduction kind, const Expr& value, const std::vector<Axis>& axes, DType dtype) {
  if (axes.empty()) return cast(dtype, value);
  switch (kind) {
    case Reduction::Sum: return cast(dtype, sum(widen(cast(dtype, value)), axes));
    case Reduction::Prod: return cast(dtype, prod(widen(cast(dtype, value)), axes));
    case Reduction::Max: return cast(dtype, max(value, axes));
    case Reduction::Min: return cast(dtype, min(value, axes));
    case Reduction::Mean: return mean_of(value, axes, dtype);
    case Reduction::Argmax: return argmax(value, axes[0]);
    case Reduction::Argmin: return argmin(value, axes[0]);
  }
  refuse<DefinitionError>("reduce: {} is not a kind of Reduction.", static_cast<int>(kind));
}

}  // namespace

Tensor reduce(const Tensor& x, Reduction kind, const std::vector<int64_t>& axes, bool keepdims,
              const std::string& name) {
  return reduce(x, kind, axes, ReductionOptions{.keepdims = keepdims, .name = name});
}

template <class>
Tensor reduce(const Tensor& x, Reduction kind, const std::vector<int64_t>& axes,
              const ReductionOptions& options) {
  const Checker check{"reduce"};
  const std::vector<size_t> dimensions = check.dimensions(x, axes);
  const bool finds_place = kind == Reduction::Argmax || kind == Reduction::Argmin;
  check.require(axes.size() == 1 || !finds_place,
                "Argmax and Argmin take exactly one axis, not [{}].", fmt::join(axes, ", "));
  check.require(!options.dtype || !finds_place, "Argmax and Argmin give i64, and take no dtype.");
  const DType dtype = options.dtype.value_or(x.dtype());
  const bool gives_fraction = kind == Reduction::Mean && dtype.is_float() && !x.dtype().is_float();
  if (options.dtype && !gives_fraction) check.widens(x, dtype);
  const bool keepdims = options.keepdims;
  const auto is_reduced = [&](size_t d) { return std::ranges::count(dimensions, d) != 0; };
  Shape shape;
  for (size_t d = 0; d < x.shape().size(); ++d) {
    if (keepdims || !is_reduced(d)) shape.push_back(is_reduced(d) ? 1 : x.shape()[d]);
  }
  return compute(
      shape,
      [&](const Indices& at) {
        Indices from;
        std::vector<Axis> over;
        for (size_t d = 0; d < x.shape().size(); ++d) {
          if (is_reduced(d)) over.push_back(reduce_axis(x.shape()[d], fmt::format("r{}", d)));
          from.push_back(is_reduced(d) ? over.back() : at[keepdims ? d : d - over.size()]);
        }
        return reduced(kind, x(from), over, dtype);
      },
      options.name);
}
template TENTER_EXPORTED Tensor reduce<>(const Tensor&, Reduction, const std::vector<int64_t>&,
                                         const ReductionOptions&);

template <class>
Tensor cumsum(const Tensor& x, int64_t axis, const CumsumOptions& options) {
  const Checker check{"cumsum"};
  const size_t d = check.dimension(x, axis);
  const DType dtype = options.dtype.value_or(x.dtype());
  check.widens(x, dtype);
  const int64_t gap = options.exclusive ? 1 : 0;
  return compute(
      x.shape(),
      [&](const Indices& at) {
        // With a begin that moves, the gradient would be a sum over a window, and no prefix.
        const Axis r = reduce_axis(options.reverse ? x.shape()[d] : at[d] + (1 - gap), "r");
        const Expr counts = options.reverse ? r >= at[d] + gap : true;
        const Expr term = widen(cast(dtype, x(replaced(at, d, r))));
        return cast(dtype, sum(term, r, {.where = counts}));
      },
      options.name);
}
template TENTER_EXPORTED Tensor cumsum<>(const Tensor&, int64_t, const CumsumOptions&);

Tensor matmul(const Tensor& a, const Tensor& b, const std::string& name) {
  return matmul(a, b, MatmulOptions{.name = name});
}

template <class>
Tensor matmul(const Tensor& a, const Tensor& b, const MatmulOptions& options) {
  const Checker check{"matmul", {a.shape(), b.shape()}};
  const DType dtype = check.product_type(a, b, options.dtype);
  const bool has_rows = a.shape().size() >= 2, has_columns = b.shape().size() >= 2;
  check.require(!a.shape().empty() && !b.shape().empty() &&
                    same_extent(a.shape().back(), b.shape().end()[has_columns ? -2 : -1]),
                "{} and {} must be [..., M, K] and [..., K, N], with the same K. Either may be "
                "just [K].",
                describe(a), describe(b));
  const auto batch = [](const Shape& all) {
    return Shape(all.begin(), all.end() - std::min<ptrdiff_t>(std::ssize(all), 2));
  };
  Shape shape = check.broadcast(batch(a.shape()), batch(b.shape()));
  const ptrdiff_t batch_rank = std::ssize(shape);
  if (has_rows) shape.push_back(a.shape().end()[-2]);
  if (has_columns) shape.push_back(b.shape().back());

  const Axis k = reduce_axis(a.shape().back(), shape.size() == 2 ? "k" : "r");
  return compute(
      shape,
      [&](const Indices& at) {
        const auto element = [&](const Tensor& matrices, const Indices& within) {
          Indices from =
              broadcast_indices(batch(matrices.shape()), {at.begin(), at.begin() + batch_rank});
          from.insert(from.end(), within.begin(), within.end());
          return widen(cast(dtype, matrices(from)));
        };
        const Expr left = element(a, has_rows ? Indices{at.begin()[batch_rank], k} : Indices{k});
        const Expr right = element(b, has_columns ? Indices{k, at.back()} : Indices{k});
        return cast(dtype, sum(left * right, k));
      },
      options.name);
}
template TENTER_EXPORTED Tensor matmul<>(const Tensor&, const Tensor&, const MatmulOptions&);

template <class>
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias,
              const std::string& name) {
  const Checker check{"linear", {x.shape(), weight.shape()}};
  check.same_type(x, weight);
  const size_t d = check.dimension(x, -1);
  check.require(weight.shape().size() == 2 && same_extent(x.shape()[d], weight.shape()[1]),
                "{} and {} must be [..., K] and [N, K], with the same K.", describe(x),
                describe(weight));
  check.bias_of(weight.shape()[0], x.dtype(), bias);
  const Axis r = reduce_axis(x.shape()[d], "r");
  return compute(
      replaced(x.shape(), d, weight.shape()[0]),
      [&](const Indices& at) {
        const Expr term = widen(x(replaced(at, d, r))) * widen(weight(at[d], r));
        return cast(x.dtype(), plus_bias(sum(term, r), bias, at[d]));
      },
      name);
}
template TENTER_EXPORTED Tensor linear<>(const Tensor&, const Tensor&, const std::optional<Tensor>&,
                                         const std::string&);

Tensor softmax(const Tensor& x, int64_t axis, const std::string& name) {
  const Checker check{"softmax"};
  check.floats(x);
  const size_t d = check.dimension(x, axis);
  const Shape slices = without(x.shape(), d);
  const Axis r = reduce_axis(x.shape()[d], "r");
  const Tensor largest = compute(
      slices, [&](const Indices& at) { return max(widen(x(inserted(at, d, r))), r); },
      name + ".max");
  const Tensor powers = compute(
      x.shape(), [&](const Indices& at) { return exp(widen(x(at)) - largest(without(at, d))); },
      name + ".exp");
  const Tensor total = compute(
      slices, [&](const Indices& at) { return sum(powers(inserted(at, d, r)), r); }, name + ".sum");
  // One division serves a whole slice.
  return compute(
      x.shape(),
      [&](const Indices& at) { return cast(x.dtype(), powers(at) * (1 / total(without(at, d)))); },
      name);
}

}  // namespace tenter::ops
