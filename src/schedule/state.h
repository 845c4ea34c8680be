// What stands behind a Schedule. It is a plain value: stages and axes refer to each other by index.
//
// A schedule has a stage for each tensor: what it computes, the loops that do so, and where those
// stand among other stages' loops. A primitive edits this state, and builds no loop. Each edit is
// also kept as a Step, so a schedule can be printed, stored and replayed.
#pragma once

#include "ir/definition.h"
#include "ir/operation.h"
#include "ir/stmt.h"
#include "schedule/step.h"

namespace tenter::scheduling {

using ir::AxisKind;
using ir::Definition;

/// `parts` are the digits of `parent`, most significant first. The factors are the extents of all
/// but the first part, or with `by_parts`, the extent of the first of two.
struct Split {
  size_t parent;
  std::vector<size_t> parts;
  std::vector<int64_t> factors;
  bool by_parts;
};
/// `parts` are the digits of `fused`.
struct Fuse {
  std::vector<size_t> parts;
  size_t fused;
};
/// `skewed` is `axis + factor * other`, moved to start at 0. `other` stays a loop.
struct Skew {
  size_t axis, other;
  int64_t factor;
  size_t skewed;
};
/// How new axes were made from old ones.
using Relation = std::variant<Split, Fuse, Skew>;

/// A prefetch asked for at a loop.
struct PrefetchRequest {
  Tensor tensor;
  int64_t distance;
  std::string origin;
};

/// One axis of a stage, and what was asked of it while it is a loop.
/// Each `origin` here and below starts a message: "file:line: primitive(...) on stage B".
struct AxisState {
  Axis axis;
  AxisKind axis_kind;
  ir::LoopKind kind = ir::LoopKind::Serial;
  Gpu binding = Gpu::Virtual;
  std::string origin = {};  ///< of the step that set `kind`
  std::optional<std::pair<int64_t, Unroll>> auto_unroll = {};
  std::vector<size_t> attached = {};  ///< the stages computed at it
  std::vector<PrefetchRequest> prefetches = {};

  bool is_reduce() const { return axis_kind == AxisKind::Reduce; }
};

/// A loop at which a stage is computed.
struct Attachment {
  size_t stage, axis;
  std::string origin;
};

/// One stage: what it computes, its loops, where it is computed, and how it is stored.
struct StageState {
  std::string name;
  Attrs attrs;
  std::vector<Tensor> results;
  Definition definition;

  std::vector<AxisState> axes = {};  ///< every axis that it ever had
  /// The axes before any relation: the definition's, then its domain; for a scatter, the domain.
  std::vector<size_t> roots = {};
  std::vector<Relation> relations = {};
  std::vector<size_t> loops = {};           ///< the present nest, outermost first
  std::optional<int64_t> block_terms = {};  ///< the most that an accumulator takes in a row
  std::string block_origin = {};
  bool on_warpgroup = false;  ///< its Matrix loops use a warpgroup's matrix unit
  std::optional<ir::Persistence> persistence = {};

  bool is_output = false;
  bool is_inlined = false;
  std::optional<Attachment> attachment = {};  ///< with none, at the root or in its scan's step
  std::optional<size_t> lifted_from = {};     ///< for a lifted reduction, the stage it came from

  Scope scope = Scope::Global;
  std::optional<std::vector<size_t>> layout = {};  ///< the axes that are its buffer's dimensions
  int64_t row_padding = 0;
  bool is_streamed = false;
  int64_t pipeline_depth = 1;
  bool is_bulk = false;             ///< whether it is a pipeline_bulk
  std::string storage_origin = {};  ///< of the last step that set one of these

  /// Where `result` stands among `results`.
  size_t place_of(const Tensor& result) const;
  /// The nest before any step: the roots, with a scan's steps outermost.
  std::vector<size_t> plain_loops() const;
  /// The loops over a scan's steps, outermost first.
  std::vector<size_t> ordered_loops() const;
  /// The loops that set the order of an element's terms: reduce loops of any extent but 1.
  std::vector<size_t> term_loops() const;
};

/// The stages that share a scan's loop over its steps.
struct ScanState {
  /// A stage of which each step computes one slice: a state, or a reader after compute_with.
  struct Member {
    size_t stage;
    size_t position;  ///< the dimension along which the slices lie
  };
  Axis step;
  std::vector<Member> members;

  /// The stage of the first state, whose loops the step runs in. It comes last in the order.
  size_t lead() const { return members[0].stage; }
};

/// A schedule that serves the calls whose sizes meet a condition.
struct Version {
  Expr condition;
  std::shared_ptr<const State> schedule;
};

/// What an automatic schedule expects of one kernel, on one thread. Only reports read it.
struct Expectation {
  std::vector<size_t> stages;  ///< the root first
  double cycles;
  std::string_view bound;  ///< the busiest resource
};

/// A whole schedule.
struct State {
  std::vector<Tensor> outputs;
  std::vector<Tensor> tensors;  ///< placeholders and results, in order of creation
  std::unordered_map<Tensor, size_t> tensor_index;
  std::vector<StageState> stages;                  ///< in order of creation
  std::unordered_map<Tensor, size_t> stage_index;  ///< placeholders have none
  std::vector<size_t> order;                       ///< the stages, producers first
  std::vector<ir::Requirement> requirements;       ///< what keeps the reads in range
  std::vector<Step> trace;                         ///< with the steps of `versions`
  std::vector<Version> versions = {};  ///< the first that applies takes the place of these stages
  std::vector<Expectation> expected = {};
  std::vector<ScanState> scans = {};

  /// The stage that computes `tensor`; null for a placeholder.
  const StageState* stage_of(const Tensor& tensor) const;
};

/// The plain schedule of `outputs`.
State initial_state(const std::vector<Tensor>& outputs);

/// Gives a stage plain loops over its definition's axes.
void reset_loops(StageState& stage);
/// Adds a stage with plain loops to all but `state.order`, and returns its place.
size_t add_stage(State& state, StageState stage);

}  // namespace tenter::scheduling
