// Reverse mode over the graph of tensors: consumers first, each passing contributions to its reads.
#include "tenter/gradient.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "autodiff/pullback.h"
#include "autodiff/scans.h"
#include "ir/arith/linear.h"
#include "ir/print.h"
#include "ir/scan.h"
#include "ir/typing.h"
#include "ir/walk.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "support/exported.h"

namespace tenter {
namespace autodiff {
namespace {

using ir::Op;

void check_arguments(const Tensor& output, const std::vector<Tensor>& inputs, const Tensor& head) {
  auto require_float = [](const Tensor& tensor, std::string_view role, std::string_view way_out) {
    if (tensor.dtype().is_float()) return;
    refuse<DefinitionError>("gradient: the {} {} is {}, and only floats have gradients. {}", role,
                            tensor.name(), tensor.dtype().name(), way_out);
  };
  require_float(output, "output", "Differentiate a tensor of floats.");
  for (const Tensor& input : inputs) require_float(input, "input", "Leave it out of the inputs.");
  ir::require_open_steps(output);
  std::ranges::for_each(inputs, ir::require_open_steps);
  if (head.dtype() == output.dtype() && same_shape(head.shape(), output.shape())) return;
  refuse<DefinitionError>(
      "gradient: the head {} is {}[{}], but the output {} is {}[{}]. Give the head the output's "
      "type and shape.{}",
      head.name(), head.dtype().name(), fmt::join(head.shape(), ", "), output.name(),
      output.dtype().name(), fmt::join(output.shape(), ", "),
      ir::note_on_namesakes({head.shape(), output.shape()}));
}

/// The tensor of which `tensor` is a plain copy, or else itself.
Tensor without_copy(const Tensor& tensor) {
  if (tensor->kind != ir::Operation::Kind::Compute || tensor->values[0]->op != Op::Read)
    return tensor;
  const Expr& read = tensor->values[0];
  const bool is_copy = std::ranges::equal(read->args, tensor->axes, ir::ByIdentity{}) &&
                       same_shape(read->tensor().shape(), tensor.shape());
  return is_copy ? read->tensor() : tensor;
}

/// A tensor that only shifts, permutes or pads another: `select(inside, read, constant)`.
struct View {
  Expr inside, read;
};

std::optional<View> as_view(const Tensor& tensor) {
  if (tensor->kind != ir::Operation::Kind::Compute || tensor->values.size() != 1 ||
      tensor->own_gradient)
    return {};
  View view{ir::constant(boolean, 1), tensor->values[0]};
  if (const Expr value = view.read; value->op == Op::Select && !value->args[2]->reads_memory()) {
    view = {value->args[0], value->args[1]};
  }
  if (view.read->op != Op::Read || view.inside->reads_memory()) return {};
  size_t axes = 0;
  for (const Expr& index : view.read->args) {
    for (const auto& [atom, coefficient] : arith::linear(index).terms) {
      if (atom->op != Op::Variable || (coefficient != 1 && coefficient != -1)) return {};
      axes += atom->variable().is_size ? 0 : 1;
    }
  }
  const bool is_one_to_one = axes == tensor.shape().size() && axes == view.read->args.size();
  return is_one_to_one ? std::optional(view) : std::nullopt;
}

/// What passes `gradient` to the whole of `tensor`.
Contribution to_whole(const Tensor& tensor, const Tensor& gradient) {
  const Tensor copy = compute(tensor.shape(), [&](const Tuple& at) { return gradient(at); });
  const Expr& value = copy->values[0];
  return {tensor, value->args, value, points_of(*copy.operator->())};
}

class Backward {
 public:
  Backward(const std::vector<Tensor>& inputs, const GradientOptions& options)
      : options_(options), inputs_(inputs.begin(), inputs.end()), active_(inputs_) {}

  /// Finds the gradient of each tensor between the inputs and `outputs`, which each have a head.
  void run(const std::vector<Tensor>& outputs, const std::vector<Tensor>& heads) {
    std::vector<Contribution> seeds;
    for (size_t o = 0; o < outputs.size(); ++o) seeds.push_back(to_whole(outputs[o], heads[o]));
    go_back(reachable(outputs), seeds);
  }

  /// The gradient of `input`. It is a new tensor each time, so that all can be outputs of a kernel.
  Tensor result(const Tensor& input) {
    const auto found = results_.find(input);
    if (found == results_.end()) return add_up(input, input.dtype(), input.name() + ".grad", {});
    const Tensor& gradient = found->second;
    if (returned_.insert(input).second) return gradient;
    return compute(input.shape(), [&](const Tuple& at) { return gradient(at); }, gradient.name());
  }

 private:
  void go_back(const std::vector<Tensor>& order, const std::vector<Contribution>& seeds) {
    for (const Tensor& tensor : order) mark_active(tensor);
    for (const Contribution& seed : seeds) add(seed);
    for (auto tensor = order.rbegin(); tensor != order.rend(); ++tensor) step(*tensor, false);
  }

  void step_through_scan(const Tensor& scan, const std::vector<std::optional<Tensor>>& gradients) {
    const auto differentiate = [&](const auto& outputs, const auto& heads, const auto& inputs) {
      Backward in_step(inputs, options_);
      in_step.run(outputs, heads);
      std::vector<Tensor> results;
      for (const Tensor& input : inputs) results.push_back(in_step.result(input));
      return results;
    };
    const auto [stacked, contributions] = through_scan(scan, gradients, differentiate);
    go_back(stacked, contributions);
  }

  void mark_active(const Tensor& tensor) {
    if (tensor->kind == ir::Operation::Kind::Previous) return;  // within its step, it is given
    const std::vector<Tensor> inputs =
        tensor->own_gradient ? tensor->own_gradient->inputs : tensor.inputs();
    if (std::ranges::none_of(inputs, [&](auto& t) { return active_.contains(t); })) return;
    reads_active_.insert(tensor);
    for (const Tensor& result : ir::siblings(tensor)) {
      if (result.dtype().is_float()) active_.insert(result);
    }
  }

  /// Passes straight through views, so that no gradient is computed for padding.
  void add(Contribution contribution) {
    while (active_.contains(contribution.target)) {
      const Tensor target = contribution.target;
      const std::optional<View> view = inputs_.contains(target) ? std::nullopt : as_view(target);
      if (!view) return pending_[target].push_back(std::move(contribution));
      ir::ExprMap<Expr> at;
      for (size_t d = 0; d < target->axes.size(); ++d) {
        at.emplace(target->axes[d], contribution.indices[d]);
      }
      const Expr inside = ir::substitute(view->inside, at);
      if (!ir::is_true(inside)) contribution.points.guards.push_back(inside);
      contribution.indices = ir::substitute(view->read->args, at);
      contribution.target = view->read->tensor();
    }
  }

  /// The elements of a lifted reduction that are used. Where a select did not choose it, it must
  /// pass nothing back, not even 0 * NaN.
  static Guards reached(const Tensor& lifted, std::vector<Contribution> contributions) {
    for (Contribution& contribution : contributions) {
      if (contribution.points.guards.empty()) return {};
      contribution.value = ir::constant(f32, 1);
    }
    const Tensor uses = add_up(lifted, f32, lifted.name() + ".uses", contributions);
    return {at_axes(uses, *lifted.operator->()) != 0};
  }

  /// Adds up the gradients of an operation's results, and passes them on to what it reads.
  void step(const Tensor& tensor, bool is_lifted) {
    std::vector<std::optional<Tensor>> gradients;
    std::vector<Contribution> all;
    for (const Tensor& result : ir::siblings(tensor)) {
      const auto arrived = pending_.extract(result);
      gradients.emplace_back();
      if (arrived.empty()) continue;
      const Tensor total =
          add_up(result, result.dtype(), result.name() + ".grad", arrived.mapped());
      if (inputs_.contains(result)) results_.emplace(result, total);
      gradients.back() = without_copy(total);
      all.insert(all.end(), arrived.mapped().begin(), arrived.mapped().end());
    }
    if (all.empty() || !reads_active_.contains(tensor)) return;
    if (tensor->scan) return step_through_scan(tensor, gradients);
    if (tensor->own_gradient) return step_through_custom(tensor, gradients[0].value());
    const Prepared prepared = prepare(*tensor.operator->());
    for (const Tensor& part : prepared.parts) mark_active(part);
    const Guards guards = is_lifted ? reached(tensor, std::move(all)) : Guards{};
    for (Contribution& next :
         Pullback(prepared.operation, tensor, active_, options_).run(gradients, guards)) {
      add(std::move(next));
    }
    for (auto part = prepared.parts.rbegin(); part != prepared.parts.rend(); ++part)
      step(*part, true);
  }

  /// Passes on what a custom backward pass makes of `head`.
  void step_through_custom(const Tensor& tensor, const Tensor& head) {
    const auto& [inputs, backward] = tensor->own_gradient.value();
    const std::vector<Tensor> gradients = backward(head);
    require_gradients("with_gradient of " + tensor.name(), gradients, inputs);
    for (size_t i = 0; i < inputs.size(); ++i) add(to_whole(inputs[i], gradients[i]));
  }

  const GradientOptions options_;
  const std::unordered_set<Tensor> inputs_;
  std::unordered_set<Tensor> active_;        // the floats that depend on an input
  std::unordered_set<Tensor> reads_active_;  // the operations that read one
  std::unordered_set<Tensor> returned_;
  std::unordered_map<Tensor, std::vector<Contribution>> pending_;
  std::unordered_map<Tensor, Tensor> results_;
};

}  // namespace
}  // namespace autodiff

std::vector<Tensor> gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                             const Tensor& head) {
  return gradient(output, inputs, head, {});
}

template <class>
std::vector<Tensor> gradient(const Tensor& output, const std::vector<Tensor>& inputs,
                             const Tensor& head, const GradientOptions& options) {
  return support::on_deep_stack([&] {
    autodiff::check_arguments(output, inputs, head);
    autodiff::Backward backward(inputs, options);
    backward.run({output}, {head});
    std::vector<Tensor> results;
    for (const Tensor& input : inputs) results.push_back(backward.result(input));
    return results;
  });
}
template TENTER_EXPORTED std::vector<Tensor> gradient<>(const Tensor&, const std::vector<Tensor>&,
                                                        const Tensor&, const GradientOptions&);

template <class>
std::vector<Tensor> gradient(const Tensor& loss, const std::vector<Tensor>& inputs,
                             const GradientOptions& options) {
  if (!autodiff::same_shape(loss.shape(), Shape(loss.shape().size(), cast(i64, 1)))) {
    refuse<DefinitionError>(
        "gradient: with no head, the loss must have one element, but {} is {}. Sum it first, or "
        "give a head.",
        loss.name(), ir::to_string(loss.dtype(), loss.shape()));
  }
  const Tensor one = compute(
      loss.shape(), [&](const Tuple&) { return cast(loss.dtype(), 1); }, loss.name() + ".head");
  return gradient(loss, inputs, one, options);
}
template TENTER_EXPORTED std::vector<Tensor> gradient<>(const Tensor&, const std::vector<Tensor>&,
                                                        const GradientOptions&);

template <class>
Tensor with_gradient(const Tensor& value, const std::vector<Tensor>& inputs,
                     std::function<std::vector<Tensor>(const Tensor& head)> backward) {
  const auto require_floats = [](const Tensor& tensor) {
    if (tensor.dtype().is_float()) return;
    refuse<DefinitionError>("with_gradient: {} is {}, and only floats have gradients.",
                            tensor.name(), tensor.dtype().name());
  };
  require_floats(value);
  std::ranges::for_each(inputs, require_floats);
  for (const Tensor& input : inputs) {
    const auto is_shared = [&](const Axis& step) { return ir::is_in_step(value, step); };
    if (std::ranges::all_of(input->steps, is_shared)) continue;
    refuse<DefinitionError>(
        "with_gradient: the input {} differs in each step of a scan, and {} does not. Compute {} "
        "in that step.",
        input.name(), value.name(), value.name());
  }
  if (!backward) refuse<DefinitionError>("with_gradient: `backward` is empty. Give a function.");
  ComputeOptions names{value.name()};
  for (const Axis& axis : value->axes) names.axes.push_back(axis.name());
  const Tensor copy = compute(value.shape(), [&](const Tuple& at) { return value(at); }, names);
  ir::Operation operation = *copy.operator->();
  operation.own_gradient = {inputs, std::move(backward)};
  return ir::make_tensors(std::move(operation))[0];
}
template TENTER_EXPORTED Tensor with_gradient<>(const Tensor&, const std::vector<Tensor>&,
                                                std::function<std::vector<Tensor>(const Tensor&)>);

}  // namespace tenter
