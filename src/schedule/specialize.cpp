// specialize: the schedule so far becomes the version for small sizes, and a new one begins.
#include <utility>

#include "ir/limits.h"
#include "schedule/primitives.h"
#include "tenter/format.h"

namespace tenter::scheduling {

void specialize(const Edit& edit) {
  constexpr size_t kMostVersions = 8;
  State& state = edit.state;
  const Shape& shape = state.tensors[edit.step.tensor].shape();
  if (shape.empty()) edit.refuse("it has no dimensions. Choose a tensor with a symbolic one.");
  const Expr extent = shape[edit.number(0, 0, std::ssize(shape) - 1, "the dimension")];
  const int64_t most = edit.number(1, 0, ir::kMaxExtent, "the largest extent");
  if (extent.as_int()) edit.refuse("that extent is always {}. Choose a symbolic one.", extent);
  if (state.versions.size() == kMostVersions)
    edit.refuse("a schedule is specialized at most {} times. Build several kernels.",
                kMostVersions);

  State next = initial_state(state.outputs);
  next.trace = std::exchange(state.trace, {});
  next.versions = std::exchange(state.versions, {});
  next.versions.push_back({extent <= most, std::make_shared<const State>(std::move(state))});
  state = std::move(next);
}

}  // namespace tenter::scheduling
