// Leaves a carried prefix as accumulators that take one term in each iteration of the carried
// loops, and are written out after each.
//
// If the innermost of those loops is in lanes, a vector of terms is first turned into its own
// running totals, in a round for each doubling of the lanes (Sklansky's scan).
#include <algorithm>

#include "ir/walk.h"
#include "lower/nest_builder.h"

namespace tenter::lowering {
namespace {

using ir::Stmt;

// A float sum of more steps than this is carried in f64, so that its error does not grow with them.
constexpr double kMostNarrowSteps = 512;

class PrefixBuilder {
 public:
  explicit PrefixBuilder(const NestBuilder& builder)
      : builder_(builder),
        nest_(builder.nest),
        reduction_(*nest_.definition.reduction()),
        merge_(ir::merging(reduction_.combiner, nest_.definition.laws())),
        is_reversed_(nest_.definition.carry()->is_reversed) {
    first_ = std::ranges::find(nest_.loops, true, &Loop::is_carried) - nest_.loops.begin();
    Shape shape;
    double steps = 1;
    for (const size_t level : builder.levels(first_, nest_.loops.size())) {
      const Loop& loop = nest_.loops[level];
      if (!loop.is_carried) {
        beside_.push_back(level);
        shape.push_back(loop.extent);
        at_.push_back(loop.variable);
      } else if (loop.kind != ir::LoopKind::Vector) {
        steps *= static_cast<double>(loop.extent.as_int().value_or(INT64_MAX));
      }
    }
    const bool is_long_sum =
        steps > kMostNarrowSteps && ir::builtin_op(reduction_.combiner) == ir::Op::Add;
    for (const Var& total : nest_.definition.epilogue()->totals) {
      const DType dtype = is_long_sum && total.dtype().is_float() ? f64 : total.dtype();
      totals_.push_back(ir::make_buffer({total.name() + ".acc", shape, dtype, Scope::Local}));
    }
  }

  Stmt build() const {
    const Stmt clear = builder_.bare_loops(beside_, {}, [&](const Guards&) {
      return builder_.store(totals_, at_, cast_for(totals_, reduction_.combiner.identity), {});
    });
    const Loop& last = nest_.loops.back();
    const bool has_lanes = last.is_carried && last.kind == ir::LoopKind::Vector;
    const Levels inner = builder_.levels(first_, nest_.loops.size() - (has_lanes ? 1 : 0));
    return builder_.loops(builder_.levels(0, first_), nest_.guards, [&](const Guards& guards) {
      const Stmt steps = builder_.loops(inner, guards, [&](const Guards& left) {
        return has_lanes ? in_lanes(left) : one_term(left);
      });
      return ir::make(ir::Allocate{totals_, ir::sequence({clear, steps})});
    });
  }

 private:
  // `values` if there is a term, and else `otherwise`.
  Tuple if_term(const Guards& guards, Tuple values, const Tuple& otherwise) const {
    const Expr has_term = ir::and_then(all_hold(guards), reduction_.where);
    for (size_t c = 0; c < values.size(); ++c)
      values[c] = select(has_term, values[c], otherwise[c]);
    return values;
  }

  // The term as a partial result, which a combiner takes on either side.
  Tuple term_alone() const {
    if (ir::builtin_op(reduction_.combiner)) return reduction_.sources;
    return reduction_.combiner(reduction_.combiner.identity, reduction_.sources);
  }

  // Two partial results as one. The carried loops reach `earlier` first.
  Tuple joined(const Tuple& earlier, const Tuple& later) const {
    return is_reversed_ ? merge_(later, earlier) : merge_(earlier, later);
  }

  bool is_wide() const { return totals_[0].dtype() != reduction_.sources[0].dtype(); }

  // The accumulators with a partial result added, in their own types.
  Tuple totals_with(const Tuple& partial) const {
    const Tuple before = loads_at(totals_, at_);
    return is_wide() ? Tuple{before[0] + cast(f64, partial[0])} : joined(before, partial);
  }

  // The accumulators in the reduction's types.
  Tuple totals() const {
    Tuple values = loads_at(totals_, at_);
    if (is_wide()) values[0] = cast(reduction_.sources[0].dtype(), values[0]);
    return values;
  }

  Stmt write_out(const Tuple& totals, const Guards& guards) const {
    const ir::Epilogue& epilogue = *nest_.definition.epilogue();
    ir::ExprMap<Expr> values;
    for (size_t c = 0; c < totals.size(); ++c) values.emplace(epilogue.totals[c], totals[c]);
    return builder_.store(nest_.needed(nest_.buffers), nest_.address(nest_.element),
                          ir::substitute(nest_.needed(epilogue.values), values), guards);
  }

  Stmt one_term(const Guards& guards) const {
    Guards of_term = guards;
    std::erase_if(of_term, [](const Guard& guard) { return guard.kind != Guard::Kind::Reduce; });
    const Tuple before = loads_at(totals_, at_);
    const Tuple after = is_wide() || is_reversed_ ? totals_with(term_alone())
                                                  : reduction_.combiner(before, reduction_.sources);
    const Stmt add = builder_.store(totals_, at_, if_term(of_term, after, before), {});
    return ir::when(builder_.loads({all_hold(spatial_guards(guards))})[0],
                    ir::sequence({add, write_out(totals(), {})}));
  }

  Stmt in_lanes(const Guards& guards) const {
    const Loop& vector = nest_.loops.back();
    const Var& lane = vector.variable;
    const int64_t lanes = vector.extent.as_int().value();
    std::vector<ir::Buffer> all, runs;
    std::vector<Stmt> statements;
    const auto each_lane = [&](const Stmt& body) {
      statements.push_back(ir::make(ir::For{lane, vector.extent, body, ir::LoopKind::Vector}));
    };
    const auto next_round = [&](const Tuple& values) {
      runs.clear();
      for (const Var& total : nest_.definition.epilogue()->totals) {
        runs.push_back(
            ir::make_buffer({total.name() + ".run", {vector.extent}, total.dtype(), Scope::Local}));
      }
      all.insert(all.end(), runs.begin(), runs.end());
      each_lane(builder_.store(runs, {lane}, values, {}));
    };
    if (lanes == 0) return ir::nothing();

    next_round(if_term(guards, term_alone(), reduction_.combiner.identity));
    for (int64_t half = 1; half < lanes; half *= 2) {
      // In each run of twice `half` lanes, the later half takes the total of the earlier.
      const Expr middle = lane / (2 * half) * (2 * half) + half;
      const Expr takes =
          is_reversed_ ? lane % (2 * half) < half && middle < lanes : lane % (2 * half) >= half;
      const Tuple own = loads_at(runs, {lane});
      Tuple values = joined(loads_at(runs, {is_reversed_ ? middle : middle - 1}), own);
      for (size_t c = 0; c < own.size(); ++c) values[c] = select(takes, values[c], own[c]);
      next_round(values);
    }
    each_lane(write_out(joined(totals(), loads_at(runs, {lane})), spatial_guards(guards)));
    const Expr end = ir::constant(i64, is_reversed_ ? 0 : lanes - 1);
    statements.push_back(builder_.store(totals_, at_, totals_with(loads_at(runs, {end})), {}));
    return ir::make(ir::Allocate{all, ir::sequence(statements)});
  }

  const NestBuilder& builder_;
  const Nest& nest_;
  const ir::Reduction& reduction_;
  ir::Combiner merge_;
  bool is_reversed_;
  size_t first_;   // the level of the outermost carried loop
  Levels beside_;  // the other loops inside that, whose iterations have accumulators of their own
  std::vector<ir::Buffer> totals_;
  Tuple at_;
};

}  // namespace

Stmt build_prefix(const NestBuilder& builder) { return PrefixBuilder(builder).build(); }

}  // namespace tenter::lowering
