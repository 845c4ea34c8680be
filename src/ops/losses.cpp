// Logarithms of softmax, taken without ever forming a probability that could round to 0.
#include <fmt/ranges.h>

#include "ops/common.h"
#include "support/exported.h"

namespace tenter::ops {

// The two stages that normalise each slice of `x` along one dimension.
class LogSumExp {
 public:
  // A slice for which `counts` is false passes no gradient back, whatever it holds.
  LogSumExp(const Tensor& x, size_t d, const std::string& name,
            const std::function<Expr(const Indices&)>& counts) {
    const Shape slices = without(x.shape(), d);
    const Axis r = reduce_axis(x.shape()[d], "r");
    const auto element = [&](const Indices& at) { return widen(x(inserted(at, d, r))); };
    largest_ =
        compute(slices, [&](const Indices& at) { return max(element(at), r); }, name + ".max");
    total_ = compute(
        slices,
        [&](const Indices& at) {
          return sum(select(counts(at), exp(element(at) - largest_(at)), 0), r);
        },
        name + ".sum");
  }

  // These are kept apart, since adding a large maximum would round away the logarithm's digits.
  Expr largest(const Indices& slice) const { return largest_(slice); }
  Expr log_total(const Indices& slice) const { return log(total_(slice)); }

 private:
  Tensor largest_, total_;
};

template <class>
Tensor log_softmax(const Tensor& x, int64_t axis, const std::string& name) {
  const Checker check{"log_softmax"};
  check.floats(x);
  const size_t d = check.dimension(x, axis);
  const LogSumExp slices(x, d, name, [](const Indices&) { return true; });
  const Tensor log_total = compute(
      without(x.shape(), d), [&](const Indices& at) { return slices.log_total(at); },
      name + ".log");
  return compute(
      x.shape(),
      [&](const Indices& at) {
        const Indices slice = without(at, d);
        return cast(x.dtype(), widen(x(at)) - slices.largest(slice) - log_total(slice));
      },
      name);
}
template TENTER_EXPORTED Tensor log_softmax<>(const Tensor&, int64_t, const std::string&);

template <class>
Tensor cross_entropy(const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  const Checker check{"cross_entropy", {logits.shape(), labels.shape()}};
  check.floats(logits);
  const size_t d =
      check.dimension(logits, options.axis.value_or(logits.shape().size() > 1 ? 1 : 0));
  const Shape samples = without(logits.shape(), d);
  check.require(labels.dtype().is_integer() && same_shape(labels.shape(), samples),
                "with the classes of {} along axis {}, {} must be integers of the shape [{}].",
                describe(logits), d, describe(labels), fmt::join(samples, ", "));
  check.require(options.reduction <= LossReduction::Unreduced, "{} is not a kind of LossReduction.",
                static_cast<int>(options.reduction));

  const auto counts = [&](const Indices& at) {
    return cast(i64, labels(at)) != options.ignore_index;
  };
  const LogSumExp slices(logits, d, options.name, counts);
  const auto loss = [&](const Indices& at) {
    const Expr labelled = widen(logits(inserted(at, d, labels(at))));
    return select(counts(at), slices.largest(at) - labelled + slices.log_total(at), 0);
  };
  if (options.reduction == LossReduction::Unreduced) {
    return compute(
        samples, [&](const Indices& at) { return cast(logits.dtype(), loss(at)); }, options.name);
  }

  const Tensor losses = compute(samples, loss, options.name + ".each");
  std::vector<Axis> axes;
  for (const Expr& extent : samples) {
    axes.push_back(reduce_axis(extent, fmt::format("r{}", axes.size())));
  }
  const Indices each(axes.begin(), axes.end());
  Expr total = sum(losses(each), axes);
  if (options.reduction == LossReduction::Mean) {
    total /=
        compute({}, [&] { return sum(cast(i64, counts(each)), axes); }, options.name + ".count")();
  }
  return compute({}, [&] { return cast(logits.dtype(), total); }, options.name);
}
template TENTER_EXPORTED Tensor cross_entropy<>(const Tensor&, const Tensor&,
                                                const CrossEntropyOptions&);

}  // namespace tenter::ops
