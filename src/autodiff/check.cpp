// The numerical check: a gradient against finite differences of the definition, taken in f64.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <unordered_map>
#include <utility>

#include "autodiff/contribution.h"
#include "ir/operation.h"
#include "ir/reduction.h"
#include "ir/walk.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "tenter/evaluate.h"
#include "tenter/gradient.h"
#include "tenter/kernel.h"
#include "tenter/schedule.h"

namespace tenter {
namespace autodiff {
namespace {

using ir::Op;
using Values = std::vector<std::pair<Tensor, Array>>;

/// Copies a definition so that it computes in f64 all that depends on some tensors. The rest keeps
/// its rounding, which may decide an index.
class Widener {
 public:
  /// Gives `input` a stand-in of f64.
  Tensor widen_input(const Tensor& input) {
    return copies_.emplace(input, placeholder(input.shape(), f64, input.name())).first->second;
  }

  /// The copy of `output`.
  Tensor widen(const Tensor& output) {
    for (const Tensor& tensor : ir::dataflow({output})) {
      // Any step may bring a widened value into a scan's state.
      const bool is_state = tensor->kind == ir::Operation::Kind::Previous;
      if (!is_state &&
          std::ranges::none_of(tensor.inputs(), [&](auto& t) { return copies_.contains(t); }))
        continue;
      ir::Operation copy = *tensor.operator->();
      copy.destination = rewritten(copy.destination);
      copy.values = rewritten(copy.scatter ? ir::make_reduce(*copy.scatter) : copy.values);
      if (is_state || copy.scan) copy.values = in_f64(copy.values);
      if (copy.scan) {
        for (Tensor& previous : copy.scan->previous) previous = copies_.at(previous);
      }
      for (size_t c = 0; c < copy.values.size(); ++c) copy.dtypes[c] = copy.values[c].dtype();
      if (copy.scatter) copy.scatter = ir::reduction_of(std::exchange(copy.values, {})[0]);
      for (const Tensor& result : ir::make_tensors(std::move(copy))) {
        copies_.emplace(ir::sibling(tensor, ir::result_index(result)), result);
      }
    }
    return copies_.contains(output) ? copies_.at(output) : output;
  }

 private:
  static Tuple in_f64(Tuple values) {
    for (Expr& value : values) value = value.dtype().is_float() ? cast(f64, value) : value;
    return values;
  }

  Tuple rewritten(Tuple exprs) {
    for (Expr& e : exprs) e = rewritten(e);
    return exprs;
  }

  Expr rewritten(const Expr& e) {
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    const Tuple args = rewritten(e->args);
    Expr result = e;
    if (e->op == Op::Read) {
      result = (copies_.contains(e->tensor()) ? copies_.at(e->tensor()) : e->tensor())(args);
    } else if (e->op == Op::Bitcast) {  // bits mean something only in the types as written
      result = bitcast(e.dtype(), cast(e->args[0].dtype(), args[0]));
    } else if (!std::ranges::equal(args, e->args, ir::ByIdentity{})) {
      const DType dtype = e.dtype().is_float() ? f64 : e.dtype();
      result = e->op == Op::Reduce ? reduction(e) : ir::make(e->op, dtype, in_f64(args));
    }
    return done_.emplace(e, result).first->second;
  }

  Expr reduction(const Expr& e) {
    const ir::Reduction old = ir::reduction_of(e);
    ir::Reduction wide{
        {}, {}, in_f64(rewritten(old.sources)), rewritten(old.where), in_f64(rewritten(old.init))};
    for (const auto& [axis, begin, extent] : old.domain) {
      wide.domain.push_back({axis, rewritten(begin), rewritten(extent)});
    }
    std::vector<DType> dtypes;
    for (const Expr& source : wide.sources) dtypes.push_back(source.dtype());
    wide.combiner = ir::blank_combiner(dtypes);
    Widener parameters;
    for (size_t c = 0; c < dtypes.size(); ++c) {
      parameters.done_.emplace(old.combiner.left[c], wide.combiner.left[c]);
      parameters.done_.emplace(old.combiner.right[c], wide.combiner.right[c]);
    }
    wide.combiner.result = in_f64(parameters.rewritten(old.combiner.result));
    wide.combiner.identity = in_f64(old.combiner.identity);
    return ir::make_reduce(wide)[ir::component_of(e)];
  }

  std::unordered_map<Tensor, Tensor> copies_;
  ir::ExprMap<Expr> done_;
};

Array converted(const Array& array, DType dtype) {
  const std::vector<int64_t> extents = array.shape();
  const Tensor from = placeholder(Shape(extents.begin(), extents.end()), array.dtype(), "from");
  const Tensor to = compute(from.shape(), [&](const Tuple& at) { return cast(dtype, from(at)); });
  return evaluate({to}, {{from, array}})[0];
}

/// A kernel under the default schedule, with its arrays.
struct Call {
  Call(const Values& given, const Values& results) : kernel(kernel_for(given, results)) {
    for (const auto& [tensor, array] : given) arrays.push_back(array.to(Device::Cpu).dense());
    for (const auto& [tensor, array] : results) arrays.push_back(array);
  }

  static Kernel kernel_for(const Values& given, const Values& results) {
    std::vector<Tensor> arguments, outputs;
    for (const auto& [tensor, array] : results) outputs.push_back(tensor);
    for (const auto& [tensor, array] : given) arguments.push_back(tensor);
    arguments.insert(arguments.end(), outputs.begin(), outputs.end());
    return build(Schedule(outputs), arguments);
  }

  Kernel kernel;
  std::vector<Array> arrays;
};

/// The position of `input` in `values`.
size_t position_in_values(const Values& values, const Tensor& input) {
  const auto found = std::ranges::find(values, input, &Values::value_type::first);
  if (found == values.end() || input->kind != ir::Operation::Kind::Placeholder) {
    refuse<ArgumentError>(
        "check_gradient: the input {} must be a placeholder with an array in `values`.",
        input.name());
  }
  return found - values.begin();
}

double default_tolerance(const Tensor& output) {
  int bits = 64;
  for (const Tensor& tensor : ir::dataflow({output})) {
    for (const DType dtype : tensor->dtypes)
      bits = dtype.is_float() ? std::min(bits, dtype.bits()) : bits;
    for (const Expr& e : ir::post_order(tensor->values)) {
      if (e.dtype().is_float() && e->reads_memory()) bits = std::min(bits, e.dtype().bits());
    }
  }
  return bits == 64 ? 1e-6 : bits == 32 ? 1e-3 : 5e-2;
}

/// Copies of a hand-written pass's `gradients`, which may be the head itself, or one tensor twice.
std::vector<Tensor> as_outputs(std::vector<Tensor> gradients, const std::vector<Tensor>& inputs) {
  require_gradients("check_gradient", gradients, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor given = gradients[i];
    gradients[i] = compute(given.shape(), [&](const Tuple& at) { return given(at); }, given.name());
  }
  return gradients;
}

class Checker {
 public:
  Checker(const Tensor& output, const std::vector<Tensor>& inputs, const Values& values,
          const GradientCheckOptions& options)
      : inputs_(inputs),
        values_(values),
        options_(options),
        engine_(options.seed),
        head_(placeholder(output.shape(), output.dtype(), "head")),
        gradients_(options.backward ? as_outputs(options.backward(head_), inputs)
                                    : gradient(output, inputs, head_)) {
    Widener widener;
    Values wide = values;
    for (const Tensor& input : inputs) {
      auto& [tensor, array] = wide[position_in_values(values, input)];
      if (tensor != input)
        refuse<ArgumentError>("check_gradient: {} is an input twice.", input.name());
      tensor = widener.widen_input(input);
      array = converted(array, f64);
    }
    const Tensor result = widener.widen(output);
    const Tensor copy =
        compute(output.shape(), [&](const Tuple& at) { return cast(f64, result(at)); });
    forward_.emplace(wide, Values{{copy, evaluate({copy}, wide)[0]}});
    base_ = run_forward();
    // Eighths are exact in every float type.
    for (size_t i = 0; i < base_.size(); ++i) {
      weights_.push_back(static_cast<double>(4 + engine_() % 9) / (engine_() % 2 == 0 ? 8 : -8));
    }
  }

  GradientCheck run() {
    Values given = values_, results;
    given.emplace_back(
        head_, converted(Array::from(weights_, forward_->arrays.back().shape()), head_.dtype()));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Array& input = values_[position_in_values(values_, inputs_[i])].second;
      results.emplace_back(gradients_[i], Array(input.shape(), input.dtype()));
    }
    const Call backward(given, results);
    backward.kernel.call(backward.arrays);
    for (size_t i = 0; i < inputs_.size(); ++i)
      check(inputs_[i], converted(results[i].second, f64));
    return worst_;
  }

 private:
  std::vector<double> run_forward() const {
    forward_->kernel.call(forward_->arrays);
    const auto result = forward_->arrays.back().values<const double>();
    return {result.begin(), result.end()};
  }

  /// The slope of the sum of head * output, on one side of `element`.
  double slope(double& element, double direction) const {
    const double old = element,
                 moved = old + direction * options_.step * std::max(1.0, std::abs(old));
    element = moved;
    const std::vector<double> result = run_forward();
    element = old;
    double change = 0;
    for (size_t i = 0; i < base_.size(); ++i) {
      const bool is_same = result[i] == base_[i] || (std::isnan(result[i]) && std::isnan(base_[i]));
      if (!is_same) change += weights_[i] * (result[i] - base_[i]);
    }
    return change == 0 ? 0 : change / (moved - old);
  }

  void check(const Tensor& input, const Array& gradient) {
    const auto elements = forward_->arrays[position_in_values(values_, input)].values<double>();
    int64_t wanted = options_.samples;
    for (int64_t at = 0; at < gradient.size(); ++at) {
      if (static_cast<int64_t>(engine_() % (gradient.size() - at)) >= wanted) continue;
      --wanted;
      const double left = slope(elements[at], -1), right = slope(elements[at], 1);
      const double analytic = gradient.values<const double>()[at], numeric = (left + right) / 2;
      // At or near a kink the two sides differ, and any slope between them is right.
      const double nearest = std::clamp(analytic, std::min(left, right), std::max(left, right));
      double error = std::abs(analytic - nearest) / (1 + std::abs(numeric));
      if (std::isnan(error)) error = HUGE_VAL;
      if (++worst_.checked > 1 && error <= worst_.error) continue;
      worst_ = {true, worst_.checked, input.name(), gradient.shape(), analytic, numeric, error};
      int64_t rest = at;
      for (size_t d = worst_.index.size(); d-- > 0;) {
        rest /= std::exchange(worst_.index[d], rest % worst_.index[d]);
      }
    }
  }

  const std::vector<Tensor>& inputs_;
  const Values& values_;
  const GradientCheckOptions& options_;
  std::mt19937_64 engine_;
  Tensor head_;
  std::vector<Tensor> gradients_;
  std::optional<Call> forward_;
  std::vector<double> base_, weights_;
  GradientCheck worst_;
};

}  // namespace
}  // namespace autodiff

GradientCheck check_gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                             const std::vector<std::pair<Tensor, Array>>& values,
                             const GradientCheckOptions& options) {
  if (inputs.empty() || options.samples < 1 || !(options.step > 0)) {
    refuse<ArgumentError>(
        "check_gradient needs an input, at least one sample and a positive step.");
  }
  return support::on_deep_stack([&] {
    GradientCheck check = autodiff::Checker(output, inputs, values, options).run();
    check.passed = check.error <= options.tolerance.value_or(autodiff::default_tolerance(output));
    return check;
  });
}

std::string to_string(const GradientCheck& check) {
  if (check.checked == 0) return "passed: the inputs have no elements";
  return fmt::format(
      "{}: the worst of {} elements is {}[{}], with gradient {:.6g} and finite difference {:.6g} "
      "(error {:.2g})",
      check.passed ? "passed" : "failed", check.checked, check.input, fmt::join(check.index, ", "),
      check.analytic, check.numeric, check.error);
}

}  // namespace tenter
