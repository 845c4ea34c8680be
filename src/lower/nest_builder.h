// Turns one planned nest into loop IR.
#pragma once

#include <span>

#include "lower/nest.h"

namespace tenter::lowering {

/// Levels of a nest's loops, outermost first.
using Levels = std::vector<size_t>;
/// Guards that have not been tested yet.
using Guards = std::vector<Guard>;
/// Makes what stands inside some loops, given the guards that are left to it.
using Inside = std::function<ir::Stmt(const Guards&)>;

/// The pieces that maps, reductions and scatters are built from.
class NestBuilder {
 public:
  /// Starts on one nest of a plan.
  NestBuilder(const Plan& whole, const Nest& one);

  /// The levels from `begin` to `end`, or only the spatial ones.
  Levels levels(size_t begin, size_t end) const;
  Levels spatial_levels(size_t begin, size_t end) const;
  /// The levels from `begin` on along which accumulators differ: spatial loops, and lanes.
  Levels accumulator_levels(size_t begin) const;

  /// The loops at `levels`, with their attached stages and prefetches. A guard shortens the serial
  /// loops that it can, and is tested as far out as it can be.
  ir::Stmt loops(const Levels& levels, const Guards& guards, const Inside& inside) const {
    return open(levels, guards, inside, true);
  }
  /// The same without the attachments, for loops that only initialise or write back.
  ir::Stmt bare_loops(const Levels& levels, const Guards& guards, const Inside& inside) const {
    return open(levels, guards, inside, false);
  }

  /// Stores `values` at `indices` of `buffers`, where `guards` hold, with the flags of `kind`.
  ir::Stmt store(const std::vector<ir::Buffer>& buffers, const Tuple& indices, const Tuple& values,
                 const Guards& guards, const ir::Store& kind = {}) const;
  /// `exprs` with each read of a tensor as a load of its buffer.
  Tuple loads(const Tuple& exprs) const;
  /// The same, but safe to evaluate wherever `facts` and `kept` hold, even outside the tensor.
  Tuple padded_loads(const Tuple& exprs, arith::Facts facts, const Guards& kept) const;

  /// A condition that fails only if one of `limits` is negative throughout the loops from `level`
  /// inwards.
  Expr may_reach(const Tuple& limits, size_t level) const;

  const Plan& plan;
  const Nest& nest;
  /// No guard is tested outside this many loops: a block's threads must all get that far.
  size_t uniform_depth = 0;
  /// Whether a Clip guard in lanes, threads or unrolled code is left to the store.
  bool defers_clips = false;

 private:
  ir::Stmt open(std::span<const size_t> levels, Guards guards, const Inside& inside,
                bool attach) const;
  bool is_tested_at(size_t level, const Guard& guard) const;
  struct Iterations {
    Expr begin, end;
  };
  Iterations shortened(size_t level, Guards& guards) const;
  Expr skip_unread(size_t level, Expr& end) const;
  Expr has_elements(size_t level, const Guards& guards) const;
  std::optional<Expr> highest(const Expr& limit, size_t level) const;
  ir::Stmt with_attached(size_t level, const ir::Stmt& body) const;
};

/// The condition that all of `guards` hold, each tested only where those before it do.
Expr all_hold(const Guards& guards);
/// `guards` without those on a reduction's terms.
Guards spatial_guards(Guards guards);
/// The loads of one element of each buffer.
Tuple loads_at(const std::vector<ir::Buffer>& buffers, const Tuple& indices);
/// `values` in the types of `buffers`.
Tuple cast_for(const std::vector<ir::Buffer>& buffers, Tuple values);

/// The statement that computes a nest, as one Produce or, for a scatter, two.
ir::Stmt build_nest(const Plan& plan, const Nest& nest);
/// The buffers to allocate around `built`, the statement of `nest`.
std::vector<ir::Buffer> buffers_for(const Plan& plan, const Nest& nest, const ir::Stmt& built);
/// The loops of a reduction. `stored` gets the buffers that it writes.
ir::Stmt build_reduction(NestBuilder& builder, std::vector<ir::Buffer>& stored);
/// The loops of a reduction with an epilogue. They write the results that are needed.
ir::Stmt build_with_epilogue(const NestBuilder& builder);
/// The same for one that carries its totals from element to element.
ir::Stmt build_prefix(const NestBuilder& builder);
/// The loops of a reduction into its buffers at `at`. `around` wraps all from the first reduce loop
/// inwards, and is given the spatial guards that are still to be tested.
ir::Stmt build_totals(const Plan& plan, const Nest& nest, const Tuple& at,
                      const std::function<ir::Stmt(const ir::Stmt&, const Guards&)>& around);
/// `body`, after the prefetches asked for at the nest's loop `level`.
ir::Stmt with_prefetches(const Plan& plan, const Nest& nest, size_t level, const ir::Stmt& body);

/// Computes the reductions that stand in `exprs`, in plain loops, before the statement that `use`
/// makes from the expressions that are left.
ir::Stmt after_reductions(const Tuple& exprs, const std::function<ir::Stmt(const Tuple&)>& use);

}  // namespace tenter::lowering
