// Leaves a reduction's element as its init combined, once, with the fold.
//
// Where the innermost reduce loops hold only a tile of unrolled and vector loops, the tile folds
// into accumulators of its own, which start at the identity and are written back afterwards. They
// cover the whole tile, so its spatial guards are needed only on the write-back. Clearing them,
// folding and writing back is one *round*; reduce loops further out make several rounds.
#include <algorithm>
#include <ranges>

#include "ir/arith/simplify.h"
#include "ir/walk.h"
#include "lower/blocks.h"
#include "lower/nest.h"
#include "lower/nest_builder.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

using ir::LoopKind;
using ir::Stmt;

// A larger tile gains nothing from accumulators: they could not stay near the registers.
constexpr double kMostAccumulators = 4096;

bool is_tile_loop(const Loop& loop) {
  return loop.kind == LoopKind::Vector || loop.kind == LoopKind::Unrolled ||
         loop.kind == LoopKind::UnrollHint || loop.kind == LoopKind::Matrix || loop.is_virtual() ||
         (loop.kind == LoopKind::Serial && loop.extent.as_int() == 1);
}

class ReductionBuilder {
 public:
  ReductionBuilder(NestBuilder& builder, Tuple address)
      : builder_(builder),
        nest_(builder.nest),
        reduction_(*nest_.definition.reduction()),
        first_(nest_.first_reduce()),
        end_(nest_.loops.size()),
        address_(std::move(address)) {
    for (const Loop& loop : nest_.loops) {
      if (loop.is_thread() && loop.axis->is_reduce()) across_.push_back(loop.axis->binding);
    }
    round_ = first_level_of_round();
    // With an init or in several rounds, accumulators are partial results.
    if (!nest_.definition.laws().may_regroup && (round_ != first_ || !reduction_.init.empty())) {
      round_ = end_;
    }
    if (!across_.empty()) builder_.uniform_depth = std::max(builder_.uniform_depth, round_ + 1);
  }

  Stmt build(std::vector<ir::Buffer>& stored,
             const std::function<Stmt(const Stmt&, const Guards&)>& around) {
    const bool is_direct =
        round_ == end_ || (is_own_accumulator() && !has_narrow_accumulator() && !nest_.on_cpu_unit);
    // A component that nothing reads, such as an argmax's maximum, can end with its accumulator.
    for (size_t r = 0; r < nest_.buffers.size(); ++r) {
      if (nest_.is_needed[r] || is_direct || round_ != first_) results_.push_back(r);
    }
    stored = pick(nest_.buffers);
    return builder_.loops(builder_.levels(0, first_), nest_.guards, [&](const Guards& guards) {
      return around(is_direct || sums_into_totals(guards) ? into_buffers(guards)
                                                          : through_accumulators(guards),
                    spatial_guards(guards));
    });
  }

 private:
  // The level of the outermost loop that accumulators can span, or `end_`.
  size_t first_level_of_round() const {
    size_t first = end_, threads_left = across_.size();
    const double most = nest_.stage->on_warpgroup ? target::kMostWarpgroupSums : kMostAccumulators;
    double elements = 1;
    for (size_t level = end_; level-- > first_;) {
      const Loop& loop = nest_.loops[level];
      if (loop.axis->is_reduce()) {
        first = level;
        if (loop.is_thread()) --threads_left;
        continue;
      }
      elements *= static_cast<double>(loop.extent.as_int().value_or(INT64_MAX));
      if (nest_.on_cpu_unit && loop.kind != LoopKind::Matrix && loop.extent.as_int() != 1) break;
      if (threads_left == 0 && (!is_tile_loop(loop) || elements > most)) break;
      if (elements > most || (loop.is_bound() && !is_tile_loop(loop))) {
        refuse<ScheduleError>(
            "stage {}: the spatial loop {} lies inside a reduce loop that is bound to threads, "
            "and is too large or is bound itself. Reorder it outside.",
            nest_.stage->name, loop.variable.name());
      }
      if (loop.kind == LoopKind::Matrix) first = level;  // the unit holds its whole tile at once
    }
    return first;
  }

  // Whether the stage's buffer is a private tile already, as after cache_write.
  bool is_own_accumulator() const {
    const auto is_tail = [](const Guard& guard) { return guard.kind == Guard::Kind::Tail; };
    return nest_.parent && nest_.scope == Scope::Local && nest_.definition.epilogue() == nullptr &&
           !nest_.loops.back().is_folded() && round_ == first_ && across_.empty() &&
           std::ranges::all_of(builder_.levels(0, first_),
                               [&](size_t l) { return nest_.loops[l].extent.as_int() == 1; }) &&
           std::ranges::none_of(nest_.guards, is_tail) && nest_.has_constant_box();
  }

  // Whether a CPU's unit, which starts from 0, can sum straight into the totals of an epilogue.
  bool sums_into_totals(const Guards& guards) const {
    return nest_.on_cpu_unit && nest_.definition.epilogue() != nullptr && round_ == first_ &&
           reduction_.init.empty() &&
           spatial_guards(without_tile_guards(guards, builder_.spatial_levels(first_, end_)))
               .empty();
  }

  // An AllReduce takes the combiner's own types.
  DType type_of_total(size_t c) const {
    return across_.empty() ? accumulator_type(nest_, c) : nest_.buffers[c].dtype();
  }

  bool has_narrow_accumulator() const {
    return std::ranges::any_of(std::views::iota(size_t{0}, nest_.buffers.size()), [&](size_t c) {
      return type_of_total(c) != nest_.buffers[c].dtype();
    });
  }

  // `guards` without those that only cut the tile at `levels` short.
  Guards without_tile_guards(Guards guards, const Levels& levels) const {
    ir::ExprSet tile;
    for (const size_t level : levels) tile.insert(nest_.loops[level].variable);
    if (may_pad(nest_, tile)) {
      std::erase_if(guards, [&](const Guard& g) {
        return g.kind != Guard::Kind::Reduce && ir::uses_any(g.holds, tile);
      });
    }
    return guards;
  }

  // All of the nest's guards but those that are in `before` and not in `after`.
  Guards still_held(const Guards& before, const Guards& after) const {
    const auto has = [](const Guards& list, const Guard& guard) {
      return std::ranges::any_of(list,
                                 [&](const Guard& g) { return g.holds.same_as(guard.holds); });
    };
    Guards held = nest_.guards;
    std::erase_if(held,
                  [&](const Guard& guard) { return has(before, guard) && !has(after, guard); });
    return held;
  }

  // Such a reduction has no order to choose, so it rounds as written under every schedule.
  bool has_one_term() const {
    return std::ranges::all_of(reduction_.domain,
                               [](const ir::Domain& range) { return range.extent.as_int() == 1; });
  }

  const Tuple& start() const {
    return reduction_.init.empty() ? reduction_.combiner.identity : reduction_.init;
  }

  template <class T>
  std::vector<T> pick(const std::vector<T>& components) const {
    std::vector<T> picked;
    for (const size_t r : results_) picked.push_back(components[r]);
    return picked;
  }

  Stmt initialise(const Tuple& values, const Guards& guards) const {
    return builder_.bare_loops(
        builder_.spatial_levels(first_, end_), spatial_guards(guards),
        [&](const Guards& left) { return builder_.store(nest_.buffers, address_, values, left); });
  }

  // The loops from `level` inwards, folding into `totals`. `kept` is `guards`, or fewer.
  Stmt fold(size_t level, const std::vector<ir::Buffer>& totals, const Tuple& at,
            const Guards& guards, Guards kept) const {
    const bool is_padded = kept.size() < guards.size();
    Guards held = still_held(guards, kept);
    if (nest_.on_cpu_unit) {
      kept = with_whole_steps(kept, nest_, builder_.plan);
      held = with_whole_steps(held, nest_, builder_.plan);
    }
    const Tuple before = cast_for(nest_.buffers, loads_at(totals, at));
    const bool starts_at_identity = totals != nest_.buffers || reduction_.init.empty();
    const ir::Combiner combine =
        starts_at_identity ? combiner_in_order(nest_, level) : reduction_.combiner;
    Tuple after = combine(before, reduction_.sources);
    if (is_padded) {  // a branch on a value from outside the tensor would be a branch on junk
      for (size_t c = 0; c < after.size(); ++c)
        after[c] = select(reduction_.where, after[c], before[c]);
      after = builder_.padded_loads(after, nest_.inside, held);
    }
    return loops_in_blocks(builder_, level, end_, kept, {totals, at}, [&](Guards left) {
      if (!is_padded) left.push_back({Guard::Kind::Reduce, reduction_.where, 0});
      return builder_.store(totals, at, cast_for(totals, after), left,
                            {.accumulates = !has_one_term()});
    });
  }

  // Folds straight into the stage's buffers, with no accumulators.
  Stmt into_buffers(const Guards& guards) const {
    const Guards kept = round_ == end_
                            ? guards
                            : without_tile_guards(guards, builder_.spatial_levels(first_, end_));
    const Tuple values = kept.size() < guards.size()
                             ? builder_.padded_loads(start(), nest_.at_init,
                                                     spatial_guards(still_held(guards, kept)))
                             : start();
    return ir::sequence(
        {initialise(values, kept), fold(first_, nest_.buffers, address_, guards, kept)});
  }

  Stmt through_accumulators(const Guards& guards) const {
    Expr is_first = ir::constant(boolean, 1);
    for (size_t level = first_; level < round_; ++level) {
      if (nest_.loops[level].axis->is_reduce())
        is_first = is_first && nest_.loops[level].variable == 0;
    }
    const Expr has_first = round_ == first_ ? ir::constant(boolean, 1) : first_round_runs();
    if (ir::is_false(has_first)) is_first = has_first;
    const Stmt rounds =
        loops_in_blocks(builder_, first_, round_, guards, {nest_.buffers, address_},
                        [&](const Guards& left) { return one_round(left, is_first); });
    if (ir::is_true(has_first)) return rounds;
    return ir::sequence({ir::when(!has_first, initialise(start(), guards)), rounds});
  }

  // Where this holds, the first round's write-back brings in the init, which saves a pass.
  Expr first_round_runs() const {
    ir::ExprMap<Expr> at_start;
    Expr runs = ir::constant(boolean, 1);
    for (size_t level = first_; level < end_; ++level) {
      const Loop& loop = nest_.loops[level];
      if (!loop.axis->is_reduce()) continue;
      at_start.emplace(loop.variable, ir::constant(i64, 0));
      runs = runs && loop.extent >= 1;
    }
    for (const Guard& guard : nest_.guards) {
      if (guard.kind == Guard::Kind::Reduce) runs = runs && guard.holds;
    }
    runs = arith::simplify(ir::substitute(runs, at_start), nest_.outside);
    // The guards were simplified for loops that run, so they say nothing unless the extents agree.
    const bool is_known =
        !runs->reads_memory() && !ir::uses_any(runs, nest_.variables_from(first_));
    return is_known ? runs : ir::constant(boolean, 0);
  }

  // New accumulators for the loops at `levels`, of which the last has only `lanes` iterations.
  Totals accumulators(const Levels& levels, std::optional<int64_t> lanes = {}) const {
    Shape shape;
    Totals totals;
    for (const size_t level : levels) {
      const Loop& loop = nest_.loops[level];
      const Expr extent = lanes && level == levels.back() ? ir::constant(i64, *lanes) : loop.extent;
      if (extent.as_int() == 1) continue;
      shape.push_back(extent);
      totals.at.push_back(loop.variable);
    }
    for (size_t c = 0; c < nest_.buffers.size(); ++c) {
      totals.buffers.push_back(ir::make_buffer(
          {nest_.buffers[c].name() + ".acc", shape, type_of_total(c), Scope::Local}));
    }
    return totals;
  }

  // Clears `totals`, which span `levels`, and folds one round's terms into them.
  Stmt accumulate(const Totals& totals, const Levels& levels, const Guards& guards) const {
    const Stmt clear = builder_.bare_loops(levels, {}, [&](const Guards&) {
      return builder_.store(totals.buffers, totals.at,
                            cast_for(totals.buffers, reduction_.combiner.identity), {});
    });
    const Guards kept = without_tile_guards(guards, builder_.spatial_levels(round_, end_));
    return ir::sequence({clear, fold(round_, totals.buffers, totals.at, guards, kept)});
  }

  // Leaves `totals` with one round's terms, combined down to `lanes` lanes. Each halving combines
  // the two halves of accumulators twice as wide.
  Stmt accumulate_in_lanes(const Totals& totals, int64_t lanes, const Guards& guards) const {
    const Loop& vector = nest_.loops.back();
    const Levels levels = builder_.accumulator_levels(round_);
    if (vector.extent.as_int() == lanes) return accumulate(totals, levels, guards);
    const Totals wide = accumulators(levels, 2 * lanes);
    Tuple upper = wide.at;
    upper.back() += lanes;
    const Tuple halves = ir::merging(reduction_.combiner, nest_.definition.laws())(
        cast_for(nest_.buffers, loads_at(wide.buffers, wide.at)),
        cast_for(nest_.buffers, loads_at(wide.buffers, upper)));
    const Stmt halve =
        builder_.bare_loops(builder_.spatial_levels(round_, end_), {}, [&](const Guards&) {
          return ir::make(ir::For{
              vector.variable, ir::constant(i64, lanes),
              builder_.store(totals.buffers, totals.at, cast_for(totals.buffers, halves), {}),
              LoopKind::Vector});
        });
    return ir::make(ir::Allocate{
        wide.buffers, ir::sequence({accumulate_in_lanes(wide, 2 * lanes, guards), halve})});
  }

  Stmt one_round(const Guards& guards, const Expr& is_first) const {
    const Levels tile = builder_.spatial_levels(round_, end_);
    const Totals own = accumulators(tile);
    const auto& [totals, at] = own;
    const Tuple total = cast_for(nest_.buffers, loads_at(totals, at));
    const auto write_back = [&](const Tuple& values) {
      return builder_.bare_loops(tile, spatial_guards(guards), [&](const Guards& left) {
        return builder_.store(pick(nest_.buffers), address_, pick(values), left);
      });
    };
    const Stmt terms = nest_.loops.back().is_folded() ? accumulate_in_lanes(own, 1, guards)
                                                      : accumulate(own, tile, guards);
    const ir::Combiner merge = ir::merging(reduction_.combiner, nest_.definition.laws());
    const Stmt share =
        across_.empty() ? ir::nothing() : ir::make(ir::AllReduce{totals, merge, across_});
    const Stmt first = write_back(reduction_.init.empty() ? total : merge(reduction_.init, total));
    const Stmt later = write_back(merge(loads_at(nest_.buffers, address_), total));
    return ir::make(ir::Allocate{
        totals, ir::sequence({terms, share, ir::make(ir::If{is_first, first, later})})});
  }

  NestBuilder& builder_;
  const Nest& nest_;
  const ir::Reduction& reduction_;
  size_t first_, end_;  // the level of the first reduce loop, and the number of loops
  size_t round_;        // the level at which a round starts; `end_` if there are no accumulators
  Tuple address_;
  std::vector<Gpu> across_;      // the thread indices that share the terms
  std::vector<size_t> results_;  // the components that are written back
};

}  // namespace

Stmt build_reduction(NestBuilder& builder, std::vector<ir::Buffer>& stored) {
  const Tuple address = builder.nest.address(builder.nest.element);
  return ReductionBuilder(builder, address).build(stored, [](const Stmt& fold, const Guards&) {
    return fold;
  });
}

Stmt build_totals(const Plan& plan, const Nest& nest, const Tuple& at,
                  const std::function<Stmt(const Stmt&, const Guards&)>& around) {
  NestBuilder builder(plan, nest);
  std::vector<ir::Buffer> stored;
  return ReductionBuilder(builder, at).build(stored, around);
}

}  // namespace tenter::lowering
