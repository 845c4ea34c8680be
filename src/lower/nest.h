// The plan that lies between a schedule and its loop IR: for each stage, a nest over a box.
//
// Lowering plans from consumers to producers, since what a stage's readers read decides which box
// of it is computed. It then builds plain, readable loops, which passes.h finishes for a target.
#pragma once

#include "ir/arith/facts.h"
#include "schedule/state.h"
#include "target/gpu.h"

namespace tenter::lowering {

/// A constant bound past this comes from the limit on sizes, and is no use as an extent.
constexpr int64_t kLargestUsefulBound = 1 << 20;

/// One loop of a nest.
struct Loop {
  Var variable;
  Expr extent;
  ir::LoopKind kind;
  const scheduling::AxisState* axis;  ///< what the schedule says about it
  bool is_carried = false;            ///< a prefix's totals pass from one iteration to the next

  /// Whether it is bound to blocks, threads or virtual threads.
  bool is_bound() const { return kind == ir::LoopKind::Bound; }
  /// Whether it is bound to virtual threads.
  bool is_virtual() const { return is_bound() && axis->binding == Gpu::Virtual; }
  /// Whether it is bound to a thread index.
  bool is_thread() const { return is_bound() && target::is_thread(axis->binding); }
  /// Whether it is a reduce loop in vector lanes, each of which has accumulators of its own.
  bool is_folded() const { return kind == ir::LoopKind::Vector && axis->is_reduce(); }
  /// Whether it is bound to a thread index or to virtual threads.
  bool is_within_block() const { return is_bound() && axis->binding >= Gpu::ThreadX; }
};

/// A condition that an iteration must meet. Each kind says what its failing means.
struct Guard {
  enum class Kind : uint8_t {
    Tail,    ///< the iteration has no element of its own in the buffer
    Clip,    ///< its element is in the buffer, but is not wanted or not in the tensor
    Reduce,  ///< it adds nothing to its element
    Step,    ///< it is past a scan's last step, in every thread alike
  };
  Kind kind;
  Expr holds;
  /// How many of the nest's loops must be open to test it. For a Reduce guard in a nest with no
  /// reduce loop, that is one more than there are.
  size_t depth;
};

/// One loop of the nest of `stage`. A loop's level is its depth in its nest, from 0.
struct Place {
  size_t stage, level;
};

/// What one step of one tile of a scan covers, in the variables of the lead's loops.
struct ScanTile {
  Tuple corner = {};  ///< the lead's first element
  Tuple guards = {};  ///< without which there is no such tile
};

/// How one stage is computed.
struct Nest {
  const scheduling::StageState* stage;
  size_t turn = 0;                   ///< its position in the schedule's order
  std::optional<Place> parent = {};  ///< the loop at which it is computed; none at the root
  Scope scope = Scope::Global;
  /// Whether it writes all of its box, with zeros where that reaches past the tensor.
  bool fills_box = false;
  bool starts_filled = false;  ///< a scatter whose buffer holds its init already
  bool on_cpu_unit = false;    ///< whether it is tensorized, in a schedule with no step for GPUs
  arith::Facts outside = {}, inside = {};  ///< the ranges of the outer loops; and of all loops
  /// As `inside`, but the reduce loops may be empty. This is what holds where an init is stored.
  arith::Facts at_init = {};

  Tuple base = {};     ///< the first element of the box that it computes, in outer loops' variables
  Shape box = {};      ///< the extents of that box, from sizes alone
  Tuple extents = {};  ///< of each of the stage's axes, over that box
  Tuple origin = {};   ///< the first element that its buffers hold: `base`, except in a scan
  Shape stored = {};   ///< the extents that they hold: `box` likewise
  std::vector<ir::Buffer> buffers = {};  ///< one for each result
  std::vector<bool> is_needed = {};      ///< whether anything reads that result

  std::vector<Loop> loops = {};
  std::vector<Guard> guards = {};  ///< each may rely on those before it
  ir::Definition definition = {};  ///< in the loops' variables, inlined stages expanded
  Tuple element = {};              ///< the indices that an iteration computes or updates
  Tuple demand = {};               ///< each is at least 0 where that is read; see demand.h
  Tuple demand_on_totals = {};     ///< the same for where its epilogue uses the totals

  bool is_follower = false;  ///< a member of a scan, but not its lead, which allocates its buffers
  ScanTile tile = {};        ///< of a lead
  std::optional<ir::Buffer> next_state = {};  ///< where a scan's state is written in each step

  /// The levels from a lead's first loop over the steps to just past its last.
  size_t steps_begin() const;
  size_t steps_end() const;
  /// The level of the outermost reduce loop or matrix loop, or the number of loops.
  size_t first_reduce() const;
  /// Whether its innermost loops run on a matrix unit.
  bool is_tensorized() const { return !loops.empty() && loops.back().kind == ir::LoopKind::Matrix; }
  /// Whether one of its loops is of this kind.
  bool has_loop(ir::LoopKind kind) const;
  /// Whether every extent of its box is a constant.
  bool has_constant_box() const;
  /// The variables of the loops from `level` inwards.
  ir::ExprSet variables_from(size_t level) const;
  /// Of a list with an entry for each result, the entries of the results that are read.
  template <class T>
  std::vector<T> needed(const std::vector<T>& all) const {
    std::vector<T> kept;
    for (size_t r = 0; r < is_needed.size(); ++r) {
      if (is_needed[r]) kept.push_back(all[r]);
    }
    return kept;
  }
  /// Where the tensor's element at `indices` lies in the buffers.
  Tuple address(const Tuple& indices) const;
  /// The buffer of one of its results.
  const ir::Buffer& buffer_of(const Tensor& result) const {
    return buffers[stage->place_of(result)];
  }
};

/// A nest for each stage that is stored and needed, by its place in the schedule.
struct Plan {
  const scheduling::State* schedule;
  std::unordered_map<Tensor, ir::Buffer> arguments;
  std::vector<std::optional<Nest>> nests = {};
  std::vector<size_t> order = {};  ///< in which the nests at the root run

  std::unordered_set<ir::Buffer> scratch = {};  ///< the buffers of `arguments` that no caller gives
  std::vector<Tensor> copied = {};  ///< the outputs in place that are copied there at the end

  /// The nest that stores a tensor; null for a placeholder, or a stage that is inlined or unused.
  const Nest* producer_of(const Tensor& tensor) const;
  /// The nest at the root in which `nest` lies; perhaps itself.
  const Nest& root_of(const Nest& nest) const;
};

/// Plans every stage, from consumers to producers, and refuses what the primitives could not.
Plan plan_nests(const scheduling::State& schedule,
                std::unordered_map<Tensor, ir::Buffer> arguments);

/// One read of a stage's result.
struct Use {
  size_t stage;
  size_t depth;  ///< how many of the reader's loops surround it for certain
  Tuple indices;
  arith::Facts facts = {};  ///< what holds wherever it is read
};
/// Sets the base and box of `nest` to cover `uses`, and returns its last wanted element.
/// Every reader must be planned already. One that lies outside the attachment is refused.
Tuple infer_region(Nest& nest, const std::vector<Use>& uses, const Plan& plan);

/// The loops around a nest, innermost first.
std::vector<const Loop*> enclosing_loops(const Nest& nest, const Plan& plan);
/// Refuses loop kinds and scopes that cannot work over the region that the nest turned out to have.
void check_nest(const Nest& nest, const Plan& plan);
/// Takes away the guards on the terms of a warpgroup's tile, which it cannot test, having shown
/// that both operands are 0 where they fail.
void sum_whole_tiles(Nest& nest, const Plan& plan);
/// `guards` of a CPU's tile. Where both operands' buffers hold zeros for the spare terms of a step,
/// a guard on each term becomes one on the whole step.
std::vector<Guard> with_whole_steps(std::vector<Guard> guards, const Nest& nest, const Plan& plan);
/// Whether a reduction's `tile` may go unguarded, and compute elements outside the tensor. Whatever
/// decides how long it runs, or fails the call, must be the same for those as for the rest.
bool may_pad(const Nest& nest, const ir::ExprSet& tile);
/// Turns each auto_unroll into the kinds of the loops under it.
void apply_auto_unroll(Plan& plan);

/// The loop IR of a whole plan.
ir::Stmt build_nests(const Plan& plan);

/// The nest's combiner, for accumulators that start at the identity and span the loops from `level`
/// inwards. Where positions only rise, it no longer compares them.
ir::Combiner combiner_in_order(const Nest& nest, size_t level);

/// The type that holds every value of such an accumulator: i32 for positions that fit, since that
/// doubles the lanes of a register, or else the component's own.
DType accumulator_type(const Nest& nest, size_t component);

/// The work of the public `lower`. It recurses, so it needs a deep stack.
Function lower_state(const scheduling::State& schedule, const std::vector<Tensor>& arguments,
                     const std::string& name);

}  // namespace tenter::lowering
