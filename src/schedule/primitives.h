// The primitives, each a function that checks its rule before it changes anything.
#pragma once

#include "schedule/state.h"
#include "support/errors.h"

namespace tenter::scheduling {

/// A step that is being applied. It checks the step's arguments, and words its refusals.
class Edit {
 public:
  /// Refuses a step that names a tensor or an axis that does not exist.
  Edit(State& schedule, const Step& given);

  /// The stage that it applies to. A placeholder is refused.
  StageState& stage() const { return state.stages[stage_index()]; }
  size_t stage_index() const { return stage_of(step.tensor); }
  /// The stage of one of `state.tensors`. A placeholder is refused.
  size_t stage_of(size_t tensor) const;
  /// The stage whose axes the step names.
  StageState& owner() const;

  /// Its arguments, by position. A missing one, or a number outside [low, high], is refused.
  size_t axis(size_t place) const;
  size_t other(size_t place) const;
  int64_t number(size_t place, int64_t low, int64_t high, std::string_view meaning) const;
  Scope scope() const { return Scope(number(0, 0, int64_t(Scope::Local), "the scope")); }

  /// How deep `axis(place)` lies in the nest. An axis that is no longer a loop is refused.
  size_t position(size_t place) const;
  /// The name of one of the owner's axes.
  const std::string& name(size_t axis) const { return owner().axes[axis].axis.name(); }

  /// Throws ScheduleError, starting with `origin`.
  template <class... A>
  [[noreturn]] void refuse(fmt::format_string<const A&...> why, const A&... arguments) const {
    tenter::refuse<ScheduleError>("{}: {}", origin,
                                  fmt::vformat(why, fmt::make_format_args(arguments...)));
  }

  State& state;
  const Step& step;
  std::string origin;  ///< "file:line: primitive(...) on stage B"
};

/// A primitive's row in the table.
struct PrimitiveRow {
  /// What it works on.
  enum class Kind : uint8_t {
    OwnLoops,        ///< a method of Stage
    ConsumersLoops,  ///< the same, but its axes are those of its first other tensor
    NewStage,        ///< a method of Schedule, which takes the tensor first and adds a stage
    NewInput,        ///< the same, but the old stage keeps its loops and reads the new one
    NewVersion,      ///< the same, but it starts the schedule again
  };

  Primitive primitive;
  std::string_view name;  ///< of its public function, and in stored records
  void (*rule)(const Edit&);
  /// Its arguments in C++: a format that may use `axes`, `numbers` and `tensors`, and for the same
  /// in braces, `axis_list` and `tensor_list`.
  std::string_view printed = "";
  std::string (*last_number)(int64_t) = nullptr;  ///< prints it, if it is an enumerator
  Kind kind = Kind::OwnLoops;
};
/// The row of a primitive. Throws ScheduleError if there is none.
const PrimitiveRow& row_of(Primitive primitive);
const PrimitiveRow& row_of(const std::string& name);

/// How a loop has been scheduled, if at all, as a clause for a message: "i is vectorized".
std::optional<std::string> work_on_loop(const State& state, const AxisState& loop);
/// The same for all of a stage's loops.
std::optional<std::string> work_on_loops(const State& state, const StageState& stage);

/// Refuses a step that changes the order of a stage's terms, unless its Reducer is commutative.
void require_free_order(const Edit& edit);
/// Refuses a step that combines partial results, unless the Reducer is associative.
void require_free_grouping(const Edit& edit);

/// Adds a stage that is computed just before the first of `readers`, and returns its results.
std::vector<Tensor> insert_stage(const Edit& edit, const std::string& name, Definition definition,
                                 Scope scope, const std::vector<size_t>& readers);
/// The element of each tensor at `axes`.
Tuple reads_of(const std::vector<Tensor>& tensors, const std::vector<Axis>& axes);
/// Removes a stage's reduce loops.
void drop_reduce_loops(StageState& stage);

/// The loops along which a stage carries a prefix's totals, outermost first; usually none.
std::vector<size_t> carried_loops(const StageState& stage);
/// Applies a step to the loops of such a stage, unless it would break the order of its elements.
void apply_in_carried_order(const Edit& edit);

/// Primitives that reshape a nest.
void split_loop(const Edit& edit);
void fuse_loops(const Edit& edit);
void skew_loop(const Edit& edit);
void reorder_loops(const Edit& edit);
void rebase(const Edit& edit);
void tighten(const Edit& edit);

/// Primitives that say how a loop runs.
void set_loop_kind(const Edit& edit, ir::LoopKind kind);
void vectorize_reduce(const Edit& edit);
void set_auto_unroll(const Edit& edit);
void add_prefetch(const Edit& edit);
void tensorize(const Edit& edit);
void persist(const Edit& edit);
void accumulate_in_blocks(const Edit& edit);

/// Primitives that say where a stage is computed and how it is stored.
void compute_at(const Edit& edit);
void compute_inline(const Edit& edit);
void compute_root(const Edit& edit);
void set_scope(const Edit& edit);
void store_as(const Edit& edit);
void pad_rows(const Edit& edit);
void stream_stores(const Edit& edit);
void pipeline(const Edit& edit);

/// Primitives that merge two stages.
void inline_reduction(const Edit& edit);
void compute_with(const Edit& edit);

/// Primitives that add a stage, which becomes the last of `state.stages`.
void cache_read(const Edit& edit);
void cache_write(const Edit& edit);
void rfactor(const Edit& edit);
void recompute(const Edit& edit);
void hoist(const Edit& edit);
void separate(const Edit& edit);
/// Runs a prefix in linear time. It adds any number of stages.
void carry(const Edit& edit);

/// Keeps the schedule so far as the version for small sizes, and starts a new one.
void specialize(const Edit& edit);

}  // namespace tenter::scheduling
