// Copies a scan's step for all steps at once, and builds the reverse scan of the states' gradients.
#include "autodiff/scans.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <span>
#include <unordered_map>
#include <utility>

#include "ir/scan.h"
#include "ir/walk.h"
#include "tenter/scan.h"

namespace tenter::autodiff {
namespace {

using ir::Op;
using ir::Operation;

Axis fresh_copy(const Axis& step) {
  return ir::make_axis(step.name(), ir::constant(i64, 0), step.extent());
}

void in_open_steps(std::span<const Axis> steps, const std::function<void()>& define) {
  if (steps.empty()) return define();
  const ir::OpenStep open(steps[0]);
  in_open_steps(steps.subspan(1), define);
}

// Copies the tensors of a step, in one of two ways. To *stack* gives each a first dimension for the
// steps. Otherwise each is rewritten for the step index of another scan.
class StepCopier {
 public:
  // One that stacks.
  explicit StepCopier(const Axis& step) : step_(step), indices_{{step, step}} {}
  // One for the step index `other`. A tensor that `stacked` has is read from there, and not copied.
  StepCopier(const StepCopier& stacked, const Axis& other)
      : step_(stacked.step_),
        indices_{{step_, other}},
        stacked_(std::make_shared<const Copies>(stacked.copies_)) {}

  void set_copy(const Tensor& tensor, const Tensor& copy) { copies_.emplace(tensor, copy); }

  // The element of `tensor` at `indices` in step `t`.
  Expr read(const Tensor& tensor, const Expr& t, const Tuple& indices) {
    const auto is_copied = [&](const Axis& step) { return indices_.contains(step); };
    if (std::ranges::none_of(tensor->steps, is_copied)) return tensor(indices);
    if (stacks()) return copy(tensor)(ir::inserted(indices, 0, t));
    const auto found = stacked_->find(tensor);
    return found == stacked_->end() ? copy(tensor)(indices)
                                    : found->second(ir::inserted(indices, 0, t));
  }

  std::vector<Tensor> made;  // producers first

 private:
  using Copies = std::unordered_map<Tensor, Tensor>;

  bool stacks() const { return stacked_ == nullptr; }

  Tensor copy(const Tensor& tensor) {
    if (const auto found = copies_.find(tensor); found != copies_.end()) return found->second;
    Operation operation = *tensor.operator->();
    operation.steps.clear();
    if (operation.kind == Operation::Kind::Previous)
      operation.steps = {Axis(indices_.at(tensor->steps.back()))};
    if (operation.scan) {
      copy_scan(operation);
    } else {
      copy_elements(operation);
    }
    if (operation.own_gradient) copy_backward(tensor, *operation.own_gradient);
    if (operation.kind == Operation::Kind::Previous)
      operation.values[0] = as_whole_tensor(operation.values[0], operation);
    for (const Tensor& result : ir::make_tensors(std::move(operation)))
      set_copy(ir::sibling(tensor, ir::result_index(result)), result);
    made.push_back(ir::sibling(copies_.at(tensor), 0));
    return copies_.at(tensor);
  }

  // The copy of `tensor`. Unlike `read`, this stacks even a tensor that is the same in every step.
  Tensor whole_copy(const Tensor& tensor) {
    Operation whole{Operation::Kind::Compute, tensor.name(), tensor.shape(), {tensor.dtype()}};
    for (const Expr& extent : tensor.shape())
      whole.axes.push_back(
          ir::make_axis(fmt::format("i{}", whole.axes.size()), ir::constant(i64, 0), extent));
    const Tuple at(whole.axes.begin(), whole.axes.end());
    if (stacks()) {
      whole.axes = ir::inserted(whole.axes, 0, fresh_copy(step_));
      whole.shape = ir::inserted(whole.shape, 0, step_.extent());
    }
    const Expr t = stacks() ? Expr(whole.axes[0]) : indices_.at(step_);
    return as_whole_tensor(read(tensor, t, at), whole)->tensor();
  }

  // A custom backward pass is written for one step. It runs there, and is copied in turn.
  void copy_backward(const Tensor& tensor, ir::OwnGradient& own) {
    for (Tensor& input : own.inputs) input = whole_copy(input);
    own.backward = [before = *this, steps = tensor->steps, shape = tensor.shape(),
                    backward = own.backward](const Tensor& head) {
      std::vector<Tensor> gradients;
      in_open_steps(steps, [&] {
        const auto in_step = [&](const Tuple& at) {
          return head(ir::inserted(at, 0, before.step_));
        };
        gradients = backward(before.stacks() ? compute(shape, in_step, head.name()) : head);
      });
      StepCopier copier = before;
      for (Tensor& gradient : gradients) gradient = copier.whole_copy(gradient);
      return gradients;
    };
  }

  // A scan within the step gets an index of its own, and all that uses the old one is copied too.
  void copy_scan(Operation& operation) {
    ir::Recurrence& inner = *operation.scan;
    const Axis old = std::exchange(inner.step, fresh_copy(inner.step));
    indices_.emplace(old, inner.step);
    if (stacks()) ++inner.position;
    for (size_t state = 0; state < inner.previous.size(); ++state) {
      const Tensor previous = inner.previous[state] = copy(inner.previous[state]);
      const Expr t = stacks() ? Expr(previous->axes[0]) : indices_.at(step_);
      operation.values[state] =
          as_whole_tensor(moved({operation.values[state]}, t)[0], *previous.operator->());
    }
  }

  // A scan's initial and next states are tensors with the shape of its `previous` ones.
  Expr as_whole_tensor(const Expr& read, const Operation& previous) {
    if (std::ranges::equal(read->args, previous.axes, ir::ByIdentity())) return read;
    Operation whole{
        Operation::Kind::Compute, read->tensor().name(), previous.shape, {read.dtype()}};
    whole.axes = previous.axes;
    whole.values = {read};
    made.push_back(ir::make_tensors(std::move(whole))[0]);
    return made.back()(Tuple(previous.axes.begin(), previous.axes.end()));
  }

  void copy_elements(Operation& operation) {
    Expr element_t = indices_.at(step_), point_t = element_t;
    if (stacks()) {
      operation.axes = ir::inserted(operation.axes, 0, fresh_copy(step_));
      operation.shape = ir::inserted(operation.shape, 0, step_.extent());
      element_t = operation.axes[0];
      point_t = fresh_copy(step_);
    }
    operation.values = moved(operation.values, element_t);
    if (!operation.scatter) return;

    ir::Reduction& points = *operation.scatter;
    points.init = moved(points.init, element_t);
    points.sources = moved(points.sources, point_t);
    points.where = moved({points.where}, point_t)[0];
    operation.destination = moved(operation.destination, point_t);
    for (ir::Domain& side : points.domain) {
      side.begin = moved({side.begin}, point_t)[0];
      side.extent = moved({side.extent}, point_t)[0];
    }
    if (!stacks()) return;
    const ir::Domain steps{Axis(point_t), ir::constant(i64, 0), step_.extent()};
    points.domain = ir::inserted(points.domain, 0, steps);
    operation.destination = ir::inserted(operation.destination, 0, point_t);
  }

  // `exprs` in step `t`, reading the copies.
  Tuple moved(const Tuple& exprs, const Expr& t) {
    const Tuple redirected = ir::rewrite(exprs, [&](const Expr& e) {
      return e->op == Op::Read ? read(e->tensor(), t, e->args) : e;
    });
    ir::ExprMap<Expr> values = indices_;
    values.insert_or_assign(step_, t);
    return ir::substitute(redirected, values);
  }

  Axis step_;
  ir::ExprMap<Expr> indices_;              // what stands for each step's index
  std::shared_ptr<const Copies> stacked_;  // the copies of one that stacked; null if this one does
  Copies copies_;
};

class ScanPullback {
 public:
  ScanPullback(const Tensor& scan, const std::vector<std::optional<Tensor>>& gradients)
      : scan_(scan),
        recurrence_(*scan->scan),
        gradients_(gradients),
        steps_(recurrence_.step.extent()),
        first_(recurrence_.reverse ? steps_ - 1 : ir::constant(i64, 0)),
        direction_(recurrence_.reverse ? -1 : 1),
        stacker_(recurrence_.step) {
    for (size_t state = 0; state < gradients.size(); ++state) {
      if (gradients[state]) reach(state);
      const Tensor& previous = recurrence_.previous[state];
      const Tensor stacked =
          for_all_steps(state, previous.name(), [&](const Expr& t, const Tuple& at) {
            return select(is_step(t - direction_),
                          in_step(ir::sibling(scan, state), t - direction_, at),
                          initial(state)(at));
          });
      stacker_.set_copy(previous, stacked);
    }
  }

  ThroughScan run(const Differentiate& differentiate) {
    for (const size_t state : reached_)
      stacker_.read(next(state), first_, scan_->values[state]->args);
    const std::vector<Tensor> carries = carry_back(differentiate);
    std::vector<Contribution> contributions;
    for (const size_t state : reached_) {
      const std::optional<Tensor> carry = entry_for(carries, state);
      const std::string name = ir::sibling(scan_, state).name() + ".total";
      const Tensor total = for_all_steps(state, name, [&](const Expr& t, const Tuple& at) {
        if (!carry) return plus_gradient({}, state, t, at);
        const Expr later = t + direction_;
        return plus_gradient(select(is_step(later), in_step(*carry, later, at), 0), state, t, at);
      });
      const Tuple axes(total->axes.begin(), total->axes.end()), at = ir::without(axes, 0);
      Points points = points_of(*total.operator->());
      const Expr read = stacker_.read(next(state), axes[0], at);
      contributions.push_back({read->tensor(), read->args, total(axes), points});
      if (!carry) continue;
      points = {ir::without(points.domain, 0), {}};
      if (!ir::is_true(steps_ >= 1)) points.guards.push_back(steps_ >= 1);
      contributions.push_back({initial(state), at, in_step(*carry, first_, at), points});
    }
    return {stacker_.made, contributions};
  }

 private:
  const Tensor& next(size_t state) const { return scan_->values[state]->tensor(); }
  const Tensor& initial(size_t state) const {
    return recurrence_.previous[state]->values[0]->tensor();
  }
  Expr is_step(const Expr& t) const { return t >= 0 && t < steps_; }
  Expr in_step(const Tensor& result, const Expr& t, const Tuple& at) const {
    return result(ir::inserted(at, recurrence_.position, t));
  }

  // A tensor with a state's shape after a first dimension for the steps.
  Tensor for_all_steps(size_t state, const std::string& name,
                       const std::function<Expr(const Expr& t, const Tuple& at)>& body) const {
    const Shape shape = ir::inserted(initial(state).shape(), 0, steps_);
    return compute(shape, [&](const Tuple& at) { return body(at[0], ir::without(at, 0)); }, name);
  }

  // Marks `state` and those that it needs. The others must pass nothing back, not even 0 * NaN.
  void reach(size_t state) {
    if (std::ranges::count(reached_, state) > 0) return;
    reached_.push_back(state);
    const std::vector<Tensor> needed = reachable({next(state)});
    for (size_t other = 0; other < gradients_.size(); ++other) {
      const Tensor& previous = recurrence_.previous[other];
      if (!previous.dtype().is_float() || std::ranges::count(needed, previous) == 0 ||
          std::ranges::count(carried_, other) > 0) {
        continue;
      }
      carried_.push_back(other);
      reach(other);
    }
  }

  // The entry for `state` in a list that has one for each carried state.
  std::optional<Tensor> entry_for(const std::vector<Tensor>& list, size_t state) const {
    const auto found = std::ranges::find(carried_, state);
    if (found == carried_.end()) return std::nullopt;
    return list[static_cast<size_t>(found - carried_.begin())];
  }

  // The gradient of a state after step `t`: what later steps pass back, and what its readers do.
  Expr plus_gradient(const std::optional<Expr>& carry, size_t state, const Expr& t,
                     const Tuple& at) const {
    if (!gradients_[state]) return *carry;
    const Expr own = in_step(*gradients_[state], t, at);
    return carry ? *carry + own : own;
  }

  // For each carried state, its gradient before each step.
  std::vector<Tensor> carry_back(const Differentiate& differentiate) const {
    std::vector<Tensor> zeros, previous;
    for (const size_t state : carried_) {
      previous.push_back(recurrence_.previous[state]);
      const Expr zero = ir::constant(initial(state).dtype(), 0);
      zeros.push_back(compute(
          initial(state).shape(), [&](const Tuple&) { return zero; }, scan_->name + ".zero"));
    }
    if (zeros.empty()) return {};
    const auto step = [&](const Var& t, const std::vector<Tensor>& carries) {
      std::vector<Tensor> outputs, heads;
      for (const size_t state : reached_) {
        const std::optional<Tensor> carry = entry_for(carries, state);
        const auto head = [&](const Tuple& at) {
          return plus_gradient(carry ? std::optional((*carry)(at)) : std::nullopt, state, t, at);
        };
        outputs.push_back(next(state));
        heads.push_back(compute(next(state).shape(), head, next(state).name() + ".head"));
      }
      const ir::OpenStep forward(recurrence_.step);
      std::vector<Tensor> earlier = differentiate(outputs, heads, previous);
      StepCopier copier(stacker_, Axis(t));
      for (Tensor& gradient : earlier)
        gradient =
            copier.read(gradient, t, {gradient->axes.begin(), gradient->axes.end()})->tensor();
      return earlier;
    };
    return scan(steps_, zeros, step,
                {scan_->name + ".carry", recurrence_.position, !recurrence_.reverse});
  }

  const Tensor& scan_;
  const ir::Recurrence& recurrence_;
  const std::vector<std::optional<Tensor>>& gradients_;
  Expr steps_, first_;
  int64_t direction_;
  StepCopier stacker_;
  std::vector<size_t> reached_;  // the states whose values after a step get a gradient
  std::vector<size_t> carried_;  // those of them that get one from the following step
};

}  // namespace

ThroughScan through_scan(const Tensor& scan, const std::vector<std::optional<Tensor>>& gradients,
                         const Differentiate& differentiate) {
  return ScanPullback(scan, gradients).run(differentiate);
}

}  // namespace tenter::autodiff
