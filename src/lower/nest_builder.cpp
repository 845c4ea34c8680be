// Opens a nest's loops, places guards and attached stages among them, and turns reads into loads.
#include "lower/nest_builder.h"

#include <algorithm>
#include <numeric>

#include "analysis/reads.h"
#include "ir/arith/linear.h"
#include "ir/arith/simplify.h"
#include "ir/bounds_check.h"
#include "ir/stmt_walk.h"
#include "ir/walk.h"
#include "lower/loop_bound.h"

namespace tenter::lowering {
namespace {

using ir::LoopKind;
using ir::Stmt;

// Whether a block's threads work together on the nest, or on one inside it.
bool cooperates(const Plan& plan, const Nest& nest) {
  return nest.scope == Scope::Shared || (nest.is_tensorized() && !nest.on_cpu_unit) ||
         std::ranges::any_of(nest.loops, [&](const Loop& loop) {
           return loop.is_thread() || std::ranges::any_of(loop.axis->attached, [&](size_t stage) {
                    return plan.nests[stage] && cooperates(plan, *plan.nests[stage]);
                  });
         });
}

// False where the reduce loops inside `level` are known to do nothing. A bound from data may be in
// range only because an earlier axis is not empty, and reorder can move that axis inside it.
Expr may_run_inside(const Nest& nest, size_t level) {
  const ir::ExprSet inner = nest.variables_from(level);
  Expr runs = ir::constant(boolean, 1);
  const auto require = [&](const std::optional<Expr>& slack) {
    if (!slack || (*slack)->reads_memory()) return;
    const std::optional<Expr> most = nest.at_init.bounds(*slack, inner).high;
    if (most && !(*most)->reads_memory() && !ir::uses_any(*most, inner)) runs = runs && *most >= 0;
  };
  for (size_t l = level + 1; l < nest.loops.size(); ++l) {
    if (nest.loops[l].axis->is_reduce() || nest.definition.is<ir::Scatter>())
      require(nest.loops[l].extent - 1);
  }
  for (const Guard& guard : nest.guards) {
    if (guard.kind == Guard::Kind::Reduce && guard.depth > level)
      require(arith::slack(guard.holds));
  }
  return runs;
}

Expr load_of(const Expr& read, const Plan& plan) {
  const Nest* producer = plan.producer_of(read->tensor());
  if (producer == nullptr) return ir::load(plan.arguments.at(read->tensor()), read->args);
  return ir::load(producer->buffer_of(read->tensor()), producer->address(read->args));
}

}  // namespace

Expr all_hold(const Guards& guards) {
  Expr all = ir::constant(boolean, 1);
  for (const Guard& guard : guards) all = ir::and_then(all, guard.holds);
  return all;
}

Guards spatial_guards(Guards guards) {
  std::erase_if(guards, [](const Guard& guard) { return guard.kind == Guard::Kind::Reduce; });
  return guards;
}

Tuple loads_at(const std::vector<ir::Buffer>& buffers, const Tuple& indices) {
  Tuple values;
  for (const ir::Buffer& buffer : buffers) values.push_back(ir::load(buffer, indices));
  return values;
}

Tuple cast_for(const std::vector<ir::Buffer>& buffers, Tuple values) {
  for (size_t c = 0; c < values.size(); ++c) values[c] = cast(buffers[c].dtype(), values[c]);
  return values;
}

NestBuilder::NestBuilder(const Plan& whole, const Nest& one) : plan(whole), nest(one) {
  for (size_t level = 0; level < nest.loops.size(); ++level) {
    for (const size_t stage : nest.loops[level].axis->attached) {
      if (plan.nests[stage] && cooperates(plan, *plan.nests[stage])) uniform_depth = level + 2;
    }
  }
  if (nest.is_tensorized() && !nest.on_cpu_unit) uniform_depth = nest.loops.size();
}

Levels NestBuilder::levels(size_t begin, size_t end) const {
  Levels all(end - begin);
  std::iota(all.begin(), all.end(), begin);
  return all;
}

Levels NestBuilder::spatial_levels(size_t begin, size_t end) const {
  Levels spatial = levels(begin, end);
  std::erase_if(spatial, [&](size_t level) { return nest.loops[level].axis->is_reduce(); });
  return spatial;
}

Levels NestBuilder::accumulator_levels(size_t begin) const {
  Levels all = spatial_levels(begin, nest.loops.size());
  if (!nest.loops.empty() && nest.loops.back().is_folded()) all.push_back(nest.loops.size() - 1);
  return all;
}

Stmt NestBuilder::open(std::span<const size_t> levels, Guards guards, const Inside& inside,
                       bool attach) const {
  if (levels.empty()) return inside(guards);
  const size_t level = levels.front();
  const Loop& loop = nest.loops[level];
  auto [begin, end] = shortened(level, guards);
  const Expr is_read = skip_unread(level, end) && has_elements(level, guards);

  Guards here, later;
  for (const Guard& guard : guards) (is_tested_at(level, guard) ? here : later).push_back(guard);
  Stmt body = open(levels.subspan(1), later, inside, attach);
  if (attach) body = with_attached(level, body);
  body = ir::when(is_read, ir::when(loads({all_hold(here)})[0], body));
  Expr extent = loads({end})[0];
  if (loop.is_carried && nest.definition.carry()->is_reversed)
    body = ir::substitute(body, {{loop.variable, extent - 1 - loop.variable}});
  if (begin.as_int() != 0) {
    body = ir::substitute(body, {{loop.variable, loop.variable + begin}});
    extent = maximum(extent, begin) - begin;
  }
  return ir::make(ir::For{loop.variable, extent, body, loop.kind, loop.axis->binding});
}

// Whether `guard` can stand just inside the loop at `level`.
bool NestBuilder::is_tested_at(size_t level, const Guard& guard) const {
  if (guard.depth > level + 1) return false;
  if (defers_clips && guard.kind == Guard::Kind::Clip) {
    const bool is_wide = guard.depth > 0 && nest.loops[guard.depth - 1].kind != LoopKind::Serial;
    if (is_wide || nest.fills_box) return false;
  }
  return uniform_depth <= level + 1 || guard.kind == Guard::Kind::Step;
}

// The loop's iterations, less the last ones in which a guard can never hold, and for a reduce loop
// the first ones too. A guard that this makes true is taken out of `guards`.
NestBuilder::Iterations NestBuilder::shortened(size_t level, Guards& guards) const {
  const Loop& loop = nest.loops[level];
  Expr begin = ir::constant(i64, 0), extent = loop.extent;
  if (extent->reads_memory()) {
    Guards before = guards;
    std::erase_if(before, [&](const Guard& guard) { return guard.depth > level; });
    Expr is_reached = select(may_run_inside(nest, level), all_hold(before), false);
    for (const Expr& side : nest.box) is_reached = is_reached && side >= 1;
    extent = select(is_reached, extent, 0);
  }
  if (loop.kind != LoopKind::Serial && loop.kind != LoopKind::Parallel) return {begin, extent};

  const ir::ExprSet inner = nest.variables_from(level + 1);
  ir::ExprSet per_thread;
  std::vector<const Loop*> around = enclosing_loops(nest, plan);
  for (size_t l = 0; l < level; ++l) around.push_back(&nest.loops[l]);
  for (const Loop* outer : around) {
    if (outer->is_within_block()) per_thread.insert(outer->variable);
  }
  // Threads that work together all take the steps in which any of them has a term.
  ir::ExprSet inner_for_terms = inner;
  if (uniform_depth > level) inner_for_terms.insert(per_thread.begin(), per_thread.end());
  std::erase_if(guards, [&](const Guard& guard) {
    if (defers_clips && nest.fills_box && guard.kind == Guard::Kind::Clip) return false;
    // A spatial loop that a Reduce guard cut short would miss its elements' init.
    if (guard.kind == Guard::Kind::Reduce && !loop.axis->is_reduce() &&
        !nest.definition.is<ir::Scatter>())
      return false;
    const auto slack = guard.holds->reads_memory() ? std::nullopt : arith::slack(guard.holds);
    const auto bound = loop_bound(slack, loop.variable);
    if (!bound || (!bound->is_upper() && !loop.axis->is_reduce())) return false;
    const ir::ExprSet& relaxed = guard.kind == Guard::Kind::Reduce ? inner_for_terms : inner;
    const bool is_exact = !ir::uses_any(bound->rest, relaxed);
    const auto room = is_exact ? bound->rest : nest.at_init.bounds(bound->rest, relaxed).high;
    if (!room || (*room)->reads_memory() || ir::uses(*room, loop.variable) ||
        ir::uses_any(*room, per_thread))
      return false;
    LoopBound{bound->stride, *room}.narrow(begin, extent);
    return is_exact;
  });
  return {begin, extent};
}

// False for a task whose tile lies wholly past the end. No guard can shorten a fused loop, and the
// last block of an axis that was split twice may have many such tiles, which padding would compute.
Expr NestBuilder::has_elements(size_t level, const Guards& guards) const {
  const Loop& loop = nest.loops[level];
  Tuple limits;
  for (const Guard& guard : guards) {
    if (loop.kind != LoopKind::Parallel || guard.kind != Guard::Kind::Tail ||
        guard.depth <= level + 1 || guard.holds->reads_memory()) {
      continue;
    }
    const auto slack = arith::slack(guard.holds);
    const auto most =
        slack && ir::uses(*slack, loop.variable) ? highest(*slack, level + 1) : std::nullopt;
    if (!most || arith::affine_in(*most, loop.variable)) continue;
    const auto is_a_digit = [&](const arith::Term& term) {
      return !analysis::is_from_sizes(term.atom);
    };
    if (std::ranges::count_if(arith::linear(*most).terms, is_a_digit) > 1) limits.push_back(*slack);
  }
  return may_reach(limits, level + 1);
}

// The most that `limit` can be in the loops from `level` inwards, and in any thread of a GPU block.
std::optional<Expr> NestBuilder::highest(const Expr& limit, size_t level) const {
  ir::ExprSet relaxed;
  for (size_t l = 0; l < nest.loops.size(); ++l) {
    if (l >= level || nest.loops[l].is_within_block()) relaxed.insert(nest.loops[l].variable);
  }
  for (const Loop* outer : enclosing_loops(nest, plan)) {
    if (outer->is_within_block()) relaxed.insert(outer->variable);
  }
  const std::optional<Expr> high = nest.at_init.bounds(limit, relaxed).high;
  return high && (*high)->is_pure() && !ir::uses_any(*high, relaxed) ? high : std::nullopt;
}

Expr NestBuilder::may_reach(const Tuple& limits, size_t level) const {
  Expr may = ir::constant(boolean, 1);
  for (const Expr& limit : limits) {
    if (const auto most = highest(limit, level)) may = may && *most >= 0;
  }
  return may;
}

// Skips the iterations in which no element is read: the last ones by lowering `end`, and others by
// the condition that it returns. The loop never starts late, which would complicate every index.
Expr NestBuilder::skip_unread(size_t level, Expr& end) const {
  const Loop& loop = nest.loops[level];
  const bool is_plain = loop.kind == LoopKind::Serial || loop.kind == LoopKind::Parallel;
  const bool is_block = loop.is_bound() && !loop.is_within_block();
  // A pipeline runs ahead of its loop, so it cannot stand under a test.
  const bool is_pipelined = std::ranges::any_of(loop.axis->attached, [&](size_t stage) {
    return plan.nests[stage] && plan.nests[stage]->stage->pipeline_depth > 1;
  });
  Tuple tested;
  for (const Expr& limit : nest.demand) {
    if (!(is_plain || is_block) || !ir::uses(limit, loop.variable)) continue;
    const std::optional<Expr> most = highest(limit, level + 1);
    const auto bound = is_plain ? loop_bound(most, loop.variable) : std::nullopt;
    if (bound && bound->is_upper()) {
      end = minimum(end, bound->threshold());
    } else if (!is_pipelined) {
      tested.push_back(limit);
    }
  }
  return may_reach(tested, level + 1);
}

Stmt NestBuilder::with_attached(size_t level, const Stmt& body) const {
  const Loop& loop = nest.loops[level];
  std::vector<Stmt> statements;
  std::vector<ir::Buffer> buffers;
  std::vector<const Nest*> producers;
  for (const size_t stage : loop.axis->attached) {
    if (plan.nests[stage]) producers.push_back(&*plan.nests[stage]);
  }
  std::ranges::sort(producers, {}, &Nest::turn);
  for (const Nest* producer : producers) {
    statements.push_back(build_nest(plan, *producer));
    std::ranges::copy(buffers_for(plan, *producer, statements.back()), std::back_inserter(buffers));
  }
  statements.push_back(body);
  Stmt whole = ir::sequence(statements);
  if (!buffers.empty()) whole = ir::make(ir::Allocate{buffers, whole});
  return loop.axis->prefetches.empty() ? whole : with_prefetches(plan, nest, level, whole);
}

Stmt NestBuilder::store(const std::vector<ir::Buffer>& buffers, const Tuple& indices,
                        const Tuple& values, const Guards& guards, const ir::Store& kind) const {
  Tuple all = values;
  all.insert(all.end(), indices.begin(), indices.end());
  const Stmt stmt = after_reductions(loads(all), [&](const Tuple& plain) {
    const Tuple at(plain.begin() + std::ssize(values), plain.end());
    ir::Store store = kind;
    for (size_t b = 0; b < buffers.size(); ++b) store.writes.push_back({buffers[b], at, plain[b]});
    return ir::make(store);
  });
  return after_reductions(loads({all_hold(guards)}),
                          [&](const Tuple& holds) { return ir::when(holds[0], stmt); });
}

Tuple NestBuilder::loads(const Tuple& exprs) const {
  return ir::rewrite(exprs,
                     [&](const Expr& e) { return e->op == ir::Op::Read ? load_of(e, plan) : e; });
}

Tuple NestBuilder::padded_loads(const Tuple& exprs, arith::Facts facts, const Guards& kept) const {
  for (const Guard& guard : kept) facts = facts.assuming(guard.holds);
  // A matrix unit's lanes are its columns.
  const bool has_lanes =
      nest.on_cpu_unit || (!nest.loops.empty() && nest.loops.back().kind == LoopKind::Vector);
  return arith::rewrite_guarded(exprs, facts, [&](const Expr& e, const arith::Facts& here) {
    if (e->op != ir::Op::Read) return e;
    const Expr load = load_of(e, plan);
    const Shape& shape = load->buffer().shape();
    Tuple indices = arith::simplify(load->args, here);
    // A clamp leaves the inner loop, but would turn a vector load into a gather: lanes get a mask.
    Expr is_safe = ir::constant(boolean, 1);
    for (size_t d = 0; d < indices.size(); ++d) {
      const Expr inside = ir::in_range({indices[d]}, {shape[d]}, here);
      if (ir::is_true(inside)) continue;
      const bool is_masked =
          has_lanes && ir::uses(indices[d], nest.loops.end()[nest.on_cpu_unit ? -2 : -1].variable);
      if (!is_masked) indices[d] = clamp(indices[d], 0, shape[d] - 1);
      is_safe = is_safe && (is_masked ? inside : shape[d] >= 1);
    }
    return select(is_safe, ir::load(load->buffer(), indices), ir::constant(e.dtype(), 0));
  });
}

}  // namespace tenter::lowering
