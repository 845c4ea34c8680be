// Which scans' steps are being defined, and so which tensors may be used.
#pragma once

#include "ir/lists.h"
#include "ir/operation.h"

namespace tenter::ir {

/// While it lives, tensors that this thread defines may use the step index `step`.
class OpenStep {
 public:
  explicit OpenStep(Axis step);
  ~OpenStep();
  OpenStep(const OpenStep&) = delete;
  OpenStep& operator=(const OpenStep&) = delete;

  /// Whether `variable` is the index of such a step.
  static bool contains(const Expr& variable);

 private:
  Axis step_;
  const OpenStep* outer_;
};

/// Throws DefinitionError if `tensor` belongs to a step that is no longer being defined.
void require_open_steps(const Tensor& tensor);
/// The same if it belongs to any step, for a tensor that must have one value in a call.
void require_no_steps(const Tensor& tensor);

/// Whether `tensor` has a value for each step of the scan whose index is `step`.
bool is_in_step(const Tensor& tensor, const Expr& step);
/// The ranges of an operation's `steps`.
std::vector<Domain> step_domains(const Operation& operation);

}  // namespace tenter::ir
