// Schedules: how the tensors of a definition are computed. docs/schedules.md has every rule.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <source_location>
#include <string>
#include <utility>
#include <vector>

#include "tenter/handle.h"
#include "tenter/loop_ir.h"
#include "tenter/loop_kinds.h"
#include "tenter/tensor.h"

#pragma GCC visibility push(default)
namespace tenter {

namespace scheduling {
struct State;
struct Step;
}  // namespace scheduling

/// The place of a call, for messages. Leave it to its default.
struct CallSite {
  /// Records where the call that needs it stands.
  CallSite(std::source_location here = std::source_location::current()) : location(here) {}
  /// For a caller that is not C++, such as a binding.
  CallSite(std::string in_file, int64_t at_line) : file(std::move(in_file)), line(at_line) {}

  std::source_location location;  ///< of a call from C++
  std::string file;               ///< with `line`, in place of `location` unless it is empty
  int64_t line = 0;               ///< in `file`
};

/// An axis and the place of the call, for calls that have no room for a CallSite. Pass an Axis.
struct AxisAt {
  /// Records where the call that needs it stands.
  AxisAt(Axis given, std::source_location here = std::source_location::current())
      : axis(std::move(given)), site(here) {}
  Axis axis;      ///< the axis
  CallSite site;  ///< where it was named
};

/// The loops and storage of one tensor. A handle into its Schedule, whose state it keeps alive.
/// A primitive keeps the answer, or throws ScheduleError and leaves the schedule as it was.
class Stage {
 public:
  /// An empty one, to be assigned later. Any other use throws.
  Stage() = default;

  /// The spatial axes before any split; after cache_write or rfactor, those of the rewritten stage.
  std::vector<Axis> axes() const;
  /// The same, as an array that can be unpacked. There must be N.
  template <size_t N>
  std::array<Axis, N> axes(CallSite site = {}) const {
    return as_array<N>(axes(), "axes", site);
  }
  /// The reduce axes before any split.
  std::vector<Axis> reduce_axes() const;
  /// The same, as an array that can be unpacked. There must be N.
  template <size_t N>
  std::array<Axis, N> reduce_axes(CallSite site = {}) const {
    return as_array<N>(reduce_axes(), "reduce_axes", site);
  }
  /// The present nest, outermost first.
  std::vector<Axis> loops() const;

  /// Splits a loop, outermost part first. The factors are the extents of the inner loops, and need
  /// not divide the axis.
  std::vector<Axis> split(const Axis& loop, const std::vector<int64_t>& factors, CallSite = {});
  /// The same, with the factors as arguments.
  template <std::integral... F>
  std::array<Axis, sizeof...(F) + 1> split(const AxisAt& loop, F... factors) {
    const std::vector<int64_t> all{static_cast<int64_t>(factors)...};
    return as_array<sizeof...(F) + 1>(split(loop.axis, all, loop.site), "split", loop.site);
  }
  /// The same, with the factors in an array.
  template <size_t N>
  std::array<Axis, N + 1> split(const Axis& loop, std::array<int64_t, N> factors,
                                CallSite site = {}) {
    const std::vector<int64_t> all(factors.begin(), factors.end());
    return as_array<N + 1>(split(loop, all, site), "split", site);
  }
  /// Splits a loop in two, giving the extent of the outer part.
  std::array<Axis, 2> split_parts(const Axis& loop, int64_t outer_extent, CallSite = {});
  /// Splits two loops and orders the parts as returned: x.outer, y.outer, x.inner, y.inner.
  std::array<Axis, 4> tile(const Axis& x, const Axis& y, int64_t x_factor, int64_t y_factor,
                           CallSite = {});
  /// Merges adjacent loops, all spatial or all reduce, into one.
  Axis fuse(const std::vector<Axis>& adjacent, CallSite = {});
  /// Replaces `loop` with one over `loop + factor * other`, so that a read at that sum no longer
  /// changes with `other`. Both are spatial, or both reduce.
  Axis skew(const Axis& loop, const Axis& other, int64_t factor = 1, CallSite = {});
  /// Starts a reduce axis at the lowest begin that any element gives it. Elements then meet each
  /// term in the same iteration, so a tile of them can share its loads.
  Stage rebase(const Axis& axis, CallSite = {});
  /// Replaces a reduce axis with one over just the terms that a condition such as
  /// `(i - axis) % 2 == 0` lets through.
  Axis tighten(const Axis& axis, CallSite = {});
  /// Puts these loops in this order, in the places that they held.
  Stage reorder(const std::vector<Axis>& outermost_first, CallSite = {});

  /// Runs a spatial loop of constant extent in vector lanes.
  Stage vectorize(const Axis& loop, CallSite = {});
  /// Runs a reduce loop in vector lanes. Each lane has accumulators of its own, which are combined
  /// at the end. The extent is a constant power of two.
  Stage vectorize_reduce(const Axis& loop, CallSite = {});
  /// Expands a loop of constant extent.
  Stage unroll(const Axis& loop, CallSite = {});
  /// Unrolls `below` and the loops inside it, innermost first, up to `max_steps` statements.
  Stage auto_unroll(const Axis& below, int64_t max_steps, Unroll how = Unroll::Hint, CallSite = {});
  /// Runs a spatial loop on the CPU's threads.
  Stage parallel(const Axis& loop, CallSite = {});
  /// Runs a loop on a GPU index. A reduce axis bound to threads is a cross-thread reduction.
  Stage bind(const Axis& loop, Gpu index, CallSite = {});
  /// Runs the three innermost loops of a product of narrow types on the matrix unit of a CPU's core
  /// or a GPU's warp. docs/narrow-types.md and docs/cuda-schedules.md have the rules.
  Stage tensorize(const Axis& row, const Axis& column, const Axis& term, CallSite = {});
  /// The same for f16 or bf16 on the matrix unit of a warpgroup, which sm_90 alone has.
  Stage tensorize_warpgroup(const Axis& row, const Axis& column, const Axis& term, CallSite = {});
  /// Launches only so many `blocks`, or for 0 one on each multiprocessor, which take the iterations
  /// of the stage's block loops in turn: in bands of `band` along BlockY, to share the L2 cache.
  Stage persist(int64_t band = 8, int64_t blocks = 0, CallSite = {});
  /// In each iteration of `loop`, asks the cache for what a later one will touch of `tensor`.
  Stage prefetch(const Tensor& tensor, const Axis& loop, int64_t distance = 1, CallSite = {});
  /// Starts a reduction's accumulators afresh after about `terms` terms each, and combines the
  /// blocks in a tree. A long float sum then has an error like that of pairwise summation.
  Stage accumulate_in_blocks(int64_t terms, CallSite = {});

  /// In each iteration of the consumer's `loop`, computes just what that iteration reads.
  Stage compute_at(const Stage& consumer, const Axis& loop, CallSite = {});
  /// Stores nothing: each reader computes the elements that it reads.
  Stage compute_inline(CallSite = {});
  /// Computes the whole tensor once, before its readers. This is the default.
  Stage compute_root(CallSite = {});
  /// Computes, in this map's own loops, the one element of `reduction` that each of its elements
  /// reads. The stage gains the reduce axes, and the map becomes their epilogue.
  Stage inline_reduction(const Tensor& reduction, CallSite = {});
  /// Computes another map of the same shape in this one's loops. The two are then one stage.
  Stage compute_with(const Tensor& sibling, CallSite = {});

  /// Says who can see the stage's buffer.
  Stage set_scope(Scope scope, CallSite = {});
  /// Gives the stage's buffer these dimensions: its spatial axes, or their parts, in any order.
  Stage store_as(const std::vector<Axis>& dimensions, CallSite = {});
  /// Adds unused elements to each row of the stage's buffer, against bank and cache conflicts.
  Stage pad_rows(int64_t elements, CallSite = {});
  /// On a CPU, writes an output's vectors straight to memory. It pays if they outgrow the cache.
  Stage stream_stores(CallSite = {});
  /// Gives a Shared stage `depth` buffers, and fills them ahead of the loop it is computed at.
  Stage pipeline(int64_t depth, CallSite = {});
  /// The same, filled by a warpgroup of its own: through the tensor copy engine where the stage is
  /// a box of an array. It needs sm_90 or later. Leave the stage's loops as they are.
  Stage pipeline_bulk(int64_t depth, CallSite = {});

 private:
  friend class Schedule;
  Stage(ir::Handle<scheduling::State> state, size_t index);

  std::vector<Axis> apply(scheduling::Step step, const std::vector<Axis>& axes);
  Stage chain(scheduling::Step step, const std::vector<Axis>& axes);
  void require_count(size_t actual, size_t asked, const char* call, CallSite site) const;
  template <size_t N>
  std::array<Axis, N> as_array(const std::vector<Axis>& all, const char* call,
                               CallSite site) const {
    require_count(all.size(), N, call, site);
    return [&]<size_t... I>(std::index_sequence<I...>) {
      return std::array<Axis, N>{all[I]...};
    }(std::make_index_sequence<N>());
  }

  ir::Handle<scheduling::State> state_;
  size_t index_ = 0;
};

/// A stage for each tensor that the outputs need. Tensors never change: a schedule rewrites its own
/// copy of the dataflow. Copies of a schedule are independent.
class Schedule {
 public:
  /// The plain schedule: each tensor whole, in order, in serial loops.
  /// A read that is out of range for certain is a DefinitionError.
  explicit Schedule(const Tensor& output);
  /// The same, for several outputs.
  explicit Schedule(const std::vector<Tensor>& outputs);

  /// A copy has the steps so far, and none of the later ones.
  Schedule(const Schedule& other);
  /// The same, by assignment.
  Schedule& operator=(const Schedule& other);
  /// A Stage follows a move.
  Schedule(Schedule&&) noexcept = default;
  /// The same, by assignment.
  Schedule& operator=(Schedule&&) noexcept = default;
  ~Schedule() = default;

  /// The stage that computes a tensor.
  Stage operator[](const Tensor& tensor);
  /// Every tensor it knows: the definition's, producers first, and then those that steps made.
  std::vector<Tensor> tensors() const;
  /// The one of those that has this name. Where several have, `which` counts them from 0.
  Tensor tensor(const std::string& name, std::optional<size_t> which = {}) const;
  /// The tensor that reduces over `axis` inside a larger expression, as in `sum(...) / 4`.
  /// A body that is just one reduction, argmax included, is the tensor's own stage.
  Tensor reduction(const Tensor& tensor, const Axis& axis, CallSite = {});

  /// A copy of `tensor`, which `readers` then read instead.
  Tensor cache_read(const Tensor& tensor, Scope scope, const std::vector<Tensor>& readers,
                    CallSite = {});
  /// The same, but the copy is of a type that holds every value of the tensor's and has more bits.
  Tensor widen(const Tensor& tensor, DType dtype, const std::vector<Tensor>& readers,
               CallSite = {});
  /// A new stage that computes `tensor`; the old one copies it out.
  Tensor cache_write(const Tensor& tensor, Scope scope, CallSite = {});
  /// A new stage of partial results, with the reduce loop `axis` as its dimension `position`.
  /// The old stage reduces over that dimension alone, and keeps the init.
  Tensor rfactor(const Tensor& tensor, const Axis& axis, size_t position = 0, CallSite = {});
  /// A second stage with the definition of `tensor`, which `readers` then read instead.
  Tensor recompute(const Tensor& tensor, const std::vector<Tensor>& readers, CallSite = {});
  /// Runs a prefix, such as a sum over `k <= i`, in linear time: each iteration of `loop` adds its
  /// new terms to the total of the last. `loop` is an axis, or the inner part of one that was split
  /// into blocks, which can then run in parallel. Returns the stages that it adds, producers first.
  std::vector<Tensor> carry(const Tensor& tensor, const Axis& loop, CallSite = {});
  /// A new stage over just these axes of a map: a table of the parts of its formula that use them
  /// and no other. Each part is one result of that stage, and this returns the first.
  Tensor hoist(const Tensor& tensor, const std::vector<Axis>& axes, CallSite = {});
  /// A new stage for the part of a map's formula that stands in it at several indices along `axis`,
  /// such as the row sums of a filter that is written out in two dimensions.
  Tensor separate(const Tensor& tensor, const Axis& axis, CallSite = {});

  /// Keeps the steps so far as the version for calls in which `tensor` has at most `most` elements
  /// along `dimension`, and starts again from the plain schedule for all other calls. For CPUs.
  void specialize(const Tensor& tensor, size_t dimension, int64_t most, CallSite = {});

  /// The steps taken, as C++ statements that repeat them on a plain schedule named `s`.
  std::string to_cpp() const;

  /// Internal: the state, which is opaque outside the compiler.
  scheduling::State* operator->() { return state_.get(); }
  /// Internal: the same, to read.
  const scheduling::State* operator->() const { return state_.get(); }

 private:
  ir::Handle<scheduling::State> state_;
};

/// The stages as a tree of loops, with each attached stage where it is computed.
std::string to_string(const Schedule& schedule);
/// Writes `to_string(schedule)`.
std::ostream& operator<<(std::ostream& out, const Schedule& schedule);

/// The schedule as readable loop IR, for any target. `arguments` gives the order of the call: every
/// placeholder that is read and every output. An argument that nothing reads is allowed.
Function lower(const Schedule& schedule, const std::vector<Tensor>& arguments,
               const std::string& name = "kernel");

}  // namespace tenter
#pragma GCC visibility pop
