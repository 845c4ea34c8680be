// Defining a scan: its step is traced once, and checked against its states.
#include "tenter/scan.h"

#include <algorithm>

#include "ir/arith/facts.h"
#include "ir/print.h"
#include "ir/scan.h"
#include "ir/typing.h"
#include "support/errors.h"
#include "support/exported.h"

namespace tenter {
namespace ir {
namespace {

thread_local const OpenStep* innermost_step = nullptr;

[[noreturn]] void refuse_outside_step(const Tensor& tensor) {
  refuse<DefinitionError>(
      "{} belongs to the step of a scan, and has no value outside it. To keep it, make it one more "
      "state of the scan, and use that result.",
      tensor.name());
}

Tensor make_previous(const Tensor& initial, std::string name, const Axis& step) {
  const Tensor copy = compute(initial.shape(), [&](const Tuple& at) { return initial(at); }, name);
  Operation previous = *copy.operator->();
  previous.kind = Operation::Kind::Previous;
  previous.steps = {step};
  return make_tensors(std::move(previous))[0];
}

void check_next(const std::string& scan, size_t state, const Tensor& initial, const Tensor& next) {
  const auto is_equal = [](const Expr& a, const Expr& b) { return arith::Facts().proves(a == b); };
  if (next.dtype() == initial.dtype() &&
      std::ranges::equal(next.shape(), initial.shape(), is_equal))
    return;
  refuse<DefinitionError>(
      "scan {}: state {} starts as {}, but the step gives {}, which is {}. A step must keep each "
      "state's type and shape.{}",
      scan, state, to_string(initial.dtype(), initial.shape()), next.name(),
      to_string(next.dtype(), next.shape()), note_on_namesakes({initial.shape(), next.shape()}));
}

}  // namespace

OpenStep::OpenStep(Axis step) : step_(std::move(step)), outer_(innermost_step) {
  innermost_step = this;
}

OpenStep::~OpenStep() { innermost_step = outer_; }

bool OpenStep::contains(const Expr& variable) {
  const OpenStep* open = innermost_step;
  while (open != nullptr && !open->step_.same_as(variable)) open = open->outer_;
  return open != nullptr;
}

void require_open_steps(const Tensor& tensor) {
  if (!std::ranges::all_of(tensor->steps, OpenStep::contains)) refuse_outside_step(tensor);
}

void require_no_steps(const Tensor& tensor) {
  if (!tensor->steps.empty()) refuse_outside_step(tensor);
}

bool is_in_step(const Tensor& tensor, const Expr& step) {
  return std::ranges::any_of(tensor->steps, [&](const Axis& own) { return own.same_as(step); });
}

std::vector<Domain> step_domains(const Operation& operation) {
  std::vector<Domain> domains;
  for (const Axis& step : operation.steps)
    domains.push_back({step, constant(i64, 0), step.extent()});
  return domains;
}

}  // namespace ir

template <class>
std::vector<Tensor> scan(const Expr& steps, const std::vector<Tensor>& initial,
                         const ScanStep& step, const ScanOptions& options) {
  const std::string& name = options.name;
  if (initial.empty() || !step)
    refuse<DefinitionError>("scan {}: it needs at least one state, and a step.", name);
  ir::Operation operation{ir::Operation::Kind::Scan, name, ir::as_shape({steps}, name), {}};
  const Axis t = ir::make_axis("t", ir::constant(i64, 0), operation.shape[0]);
  std::vector<Tensor> previous;
  for (const Tensor& start : initial) {
    const size_t state = previous.size();
    if (options.position > start.shape().size()) {
      refuse<DefinitionError>(
          "scan {}: the steps cannot stand at position {}, since state {} has rank {}.", name,
          options.position, state, start.shape().size());
    }
    ir::as_shape(ir::inserted(start.shape(), options.position, t.extent()), name);
    const std::string number = initial.size() == 1 ? "" : fmt::format(".{}", state);
    previous.push_back(ir::make_previous(start, name + number + ".previous", t));
  }

  const ir::OpenStep open(t);
  const std::vector<Tensor> next = step(t, previous);
  if (next.size() != initial.size()) {
    refuse<DefinitionError>("scan {}: it has {} states, but the step gives {}.", name,
                            initial.size(), next.size());
  }
  for (size_t state = 0; state < next.size(); ++state) {
    ir::require_open_steps(next[state]);
    ir::check_next(name, state, initial[state], next[state]);
    const std::vector<Axis>& axes = previous[state]->axes;
    operation.values.push_back(next[state](Tuple(axes.begin(), axes.end())));
    operation.dtypes.push_back(next[state].dtype());
  }
  operation.scan = {t, options.position, options.reverse, previous};
  return ir::make_tensors(std::move(operation));
}
template TENTER_EXPORTED std::vector<Tensor> scan<>(const Expr&, const std::vector<Tensor>&,
                                                    const ScanStep&, const ScanOptions&);

}  // namespace tenter
