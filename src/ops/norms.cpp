// Operators that scale values by their statistics: layer_norm, rms_norm and batch_norm.
#include "ops/common.h"
#include "support/exported.h"

namespace tenter::ops {

Tensor layer_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, double epsilon,
                  const std::string& name) {
  const Checker check{"layer_norm", {x.shape(), gamma.shape(), beta.shape()}};
  check.floats(x);
  const size_t d = check.dimension(x, -1);
  const Expr length = x.shape()[d];
  check.require(same_shape(gamma.shape(), {length}) && same_shape(beta.shape(), {length}),
                "{} and {} must both have the shape [{}].", describe(gamma), describe(beta),
                length);
  check.epsilon(epsilon);
  const Shape rows = without(x.shape(), d);
  const Axis r = reduce_axis(length, "r");
  const Tensor mean = compute(
      rows, [&](const Indices& at) { return sum(widen(x(inserted(at, d, r))), r) / length; },
      name + ".mean");
  // Squaring deviations, not values, keeps the variance accurate beside a large mean.
  const Tensor scale = compute(
      rows,
      [&](const Indices& at) {
        const Expr deviation = widen(x(inserted(at, d, r))) - mean(at);
        return 1 / sqrt(sum(deviation * deviation, r) / length + epsilon);
      },
      name + ".scale");
  return compute(
      x.shape(),
      [&](const Indices& at) {
        const Expr normal = (widen(x(at)) - mean(without(at, d))) * scale(without(at, d));
        return cast(x.dtype(), normal * cast(normal.dtype(), gamma(at[d])) +
                                   cast(normal.dtype(), beta(at[d])));
      },
      name);
}

template <class>
Tensor rms_norm(const Tensor& x, const Tensor& gamma, double epsilon, const std::string& name) {
  const Checker check{"rms_norm", {x.shape(), gamma.shape()}};
  check.floats(x);
  const size_t d = check.dimension(x, -1);
  const Expr length = x.shape()[d];
  check.vector_of(length, gamma);
  check.epsilon(epsilon);
  const Axis r = reduce_axis(length, "r");
  const Tensor scale = compute(
      without(x.shape(), d),
      [&](const Indices& at) {
        const Expr value = widen(x(inserted(at, d, r)));
        return 1 / sqrt(sum(value * value, r) / length + epsilon);
      },
      name + ".scale");
  return compute(
      x.shape(),
      [&](const Indices& at) {
        const Expr normal = widen(x(at)) * scale(without(at, d));
        return cast(x.dtype(), normal * cast(normal.dtype(), gamma(at[d])));
      },
      name);
}
template TENTER_EXPORTED Tensor rms_norm<>(const Tensor&, const Tensor&, double,
                                           const std::string&);

template <class>
Tensor batch_norm(const Tensor& x, const Tensor& gamma, const Tensor& beta, const Tensor& mean,
                  const Tensor& variance, const BatchNormOptions& options) {
  const Checker check{"batch_norm",
                      {x.shape(), gamma.shape(), beta.shape(), mean.shape(), variance.shape()}};
  check.floats(x);
  const size_t d = check.dimension(x, options.axis);
  for (const Tensor& each : {gamma, beta, mean, variance}) check.vector_of(x.shape()[d], each);
  check.epsilon(options.epsilon);
  const DType real = real_type(x.dtype());
  const Tensor scale = compute(
      gamma.shape(),
      [&](Var c) { return cast(real, gamma(c)) / sqrt(cast(real, variance(c)) + options.epsilon); },
      options.name + ".scale");
  return compute(
      x.shape(),
      [&](const Indices& at) {
        const Expr deviation = widen(x(at)) - cast(real, mean(at[d]));
        return cast(x.dtype(), deviation * scale(at[d]) + cast(real, beta(at[d])));
      },
      options.name);
}
template TENTER_EXPORTED Tensor batch_norm<>(const Tensor&, const Tensor&, const Tensor&,
                                             const Tensor&, const Tensor&, const BatchNormOptions&);

}  // namespace tenter::ops
