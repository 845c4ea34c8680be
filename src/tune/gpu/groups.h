// Which stages share a GPU kernel, and the facts about a stage that its schedule rests on.
#pragma once

#include "ir/machine.h"
#include "schedule/state.h"
#include "tenter/schedule.h"
#include "tenter/trial.h"
#include "tune/analysis.h"

namespace tenter::tuning::gpu {

/// The threads of a warp.
constexpr int64_t kWarpThreads = 32;

/// A stage that is computed inside its group's root, one element for each of the root's rows.
struct Member {
  Tensor tensor;
  std::vector<std::optional<size_t>> root_axis;  ///< for each dimension; none where it is constant
};

/// The stages of one kernel.
struct Group {
  Tensor root;
  std::vector<Member> members = {};  ///< consumers first
  std::vector<bool> is_row = {};  ///< for each axis of the root: whether the members vary with it
};

/// The kernels of a schedule whose maps have been inlined, consumers first.
std::vector<Group> find_groups(const Schedule& schedule, const ir::Machine& machine);

/// What a sketch works on.
struct Sketch {
  Schedule& s;
  const ir::Machine& machine;
  Trial& trial;

  /// What `tensor` computes at present.
  scheduling::Definition definition(const Tensor& tensor) const;
  /// A knob of the stage of `tensor`: `usual`, or one of `others`.
  int64_t knob(const Tensor& tensor, std::string_view name, int64_t usual,
               std::vector<int64_t> others) const;
  /// The threads that keep the chip busy.
  int64_t busy_threads() const { return int64_t{machine.multiprocessors} * 1024; }
};

/// The estimated iterations of a nest of `axes`, and at least 1.
int64_t points(const std::vector<Axis>& axes);
/// The axes of a reduction's domain; none for a map.
std::vector<Axis> domain_axes(const scheduling::Definition& definition);
/// The index of a read's innermost dimension that is longer than 1, or 0 if it has none.
Expr contiguous_index(const Expr& read);
/// The least power of two that is at least `n`.
int64_t round_up_to_power(int64_t n);
/// Makes `inner` a stage's innermost loops, in that order, and returns the others.
std::vector<Axis> move_inside(Stage stage, const std::vector<Axis>& inner);
/// One loop in place of `adjacent`, of which there is at least one.
Axis fused(Stage stage, const std::vector<Axis>& adjacent);

}  // namespace tenter::tuning::gpu
