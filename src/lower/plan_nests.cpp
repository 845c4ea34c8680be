// Leaves each needed stage with loops, guards, buffers and a definition in the loops' variables.
#include <algorithm>
#include <ranges>

#include "analysis/reads.h"
#include "ir/arith/simplify.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "lower/demand.h"
#include "lower/nest.h"
#include "lower/scans.h"
#include "schedule/inline_stages.h"
#include "schedule/primitives.h"
#include "schedule/relations.h"
#include "schedule/scans.h"
#include "support/errors.h"

namespace tenter::lowering {
namespace {

using ir::Definition;
using ir::LoopKind;
using scheduling::StageState;

bool has_bound_loop(const StageState& stage) {
  return std::ranges::any_of(stage.loops,
                             [&](size_t l) { return stage.axes[l].kind == LoopKind::Bound; });
}

// Whether the nest lies in a scan that binds no blocks.
bool is_in_lone_block(const Nest& nest, const Plan& plan) {
  const Nest& root = plan.root_of(nest);
  const auto starts_blocks = [](const Loop& l) { return l.is_bound() && !l.is_within_block(); };
  return root.definition.is<ir::Scan>() && std::ranges::none_of(root.loops, starts_blocks);
}

// Where the nest's buffers live. Blocks have no Global memory of their own, so on a GPU an attached
// Global stage becomes Shared or Local.
Scope scope_for(const Nest& nest, const Plan& plan, bool is_for_gpu) {
  const StageState& stage = *nest.stage;
  if (!nest.parent) return stage.scope == Scope::Local ? Scope::Global : stage.scope;
  if (nest.is_follower) return plan.nests[nest.parent->stage]->scope;
  if (stage.scope != Scope::Global || !is_for_gpu) return stage.scope;
  const bool shares_work = std::ranges::any_of(stage.loops, [&](size_t l) {
    return stage.axes[l].kind == LoopKind::Bound && !stage.axes[l].is_reduce() &&
           stage.axes[l].binding != Gpu::Virtual;
  });
  const bool is_in_thread = std::ranges::any_of(enclosing_loops(nest, plan), &Loop::is_thread);
  if (!is_in_thread && is_in_lone_block(nest, plan)) return Scope::Global;
  return shares_work || !is_in_thread ? Scope::Shared : Scope::Local;
}

// A nest with no loops yet, at its place.
Nest placed_nest(const StageState& stage, const Plan& plan, const arith::Facts& at_root) {
  Nest nest{&stage};
  nest.outside = at_root;
  const auto& at = stage.attachment;
  if (!at || !plan.nests[at->stage]) return nest;
  const Nest& owner = *plan.nests[at->stage];
  const auto loop = std::ranges::find(owner.loops, &owner.stage->axes[at->axis], &Loop::axis);
  nest.parent = {at->stage, static_cast<size_t>(loop - owner.loops.begin())};
  nest.outside = owner.outside;
  for (const Loop& outer : std::ranges::subrange(owner.loops.begin(), loop + 1)) {
    nest.outside = nest.outside.with_loop(outer.variable, outer.extent);
  }
  return nest;
}

// How many of `loops` must be open to evaluate `exprs`.
size_t depth_of(const Tuple& exprs, const std::vector<Loop>& loops) {
  size_t depth = loops.size();
  const auto is_used = [&](const Expr& e) { return ir::uses(e, loops[depth - 1].variable); };
  while (depth > 0 && std::ranges::none_of(exprs, is_used)) --depth;
  return depth;
}

void add_guard(Nest& nest, Guard::Kind kind, const Expr& condition) {
  // A guard that keeps an extent's reads in range must hold even if a loop further in is empty.
  const bool guards_extent =
      std::ranges::any_of(nest.loops, [](const Loop& l) { return l.extent->reads_memory(); });
  const arith::Facts& facts =
      kind == Guard::Kind::Reduce && !guards_extent ? nest.inside : nest.at_init;
  for (const Expr& holds : ir::conjuncts(arith::simplify(condition, facts))) {
    const auto is_same = [&](const Guard& g) { return g.kind == kind && g.holds.same_as(holds); };
    if (std::ranges::any_of(nest.guards, is_same)) continue;
    // The element must be initialised even where nothing is added to it.
    const bool has_init = kind == Guard::Kind::Reduce && !nest.definition.is<ir::Scatter>();
    const size_t least = has_init ? nest.first_reduce() + 1 : 0;
    // A guard that reads memory comes after those that keep its reads in range.
    const auto rank = [&](const Expr& e) {
      return e->reads_memory() ? 1 + depth_of(ir::find_all({e}, ir::Op::Read), nest.loops) : 0;
    };
    const auto is_later = [&](const Guard& other) { return rank(other.holds) > rank(holds); };
    // One that can fail the call stays inside its axis's loops, which may be empty.
    const size_t depth = depth_of({holds->contains(ir::Op::Fail) ? condition : holds}, nest.loops);
    nest.guards.insert(std::ranges::find_if(nest.guards, is_later),
                       {kind, holds, std::max(least, depth)});
  }
}

// Makes the loops, and returns the stage's axes in their variables.
scheduling::Iteration add_loops(Nest& nest, const Definition& definition) {
  const StageState& stage = *nest.stage;
  // Lanes run together, so a vector loop means the same innermost, where back ends expect it.
  std::vector<size_t> order = stage.loops;
  const auto lanes =
      std::ranges::find(order, LoopKind::Vector, [&](size_t l) { return stage.axes[l].kind; });
  if (lanes != order.end()) std::rotate(lanes, lanes + 1, order.end());
  Tuple variables(stage.loops.size(), ir::constant(i64, 0));
  const std::vector<size_t> carried = carried_loops(stage);
  for (const size_t axis : order) {
    const Var variable = ir::make_variable(stage.axes[axis].axis.name());
    variables[static_cast<size_t>(std::ranges::find(stage.loops, axis) - stage.loops.begin())] =
        variable;
    nest.loops.push_back({variable, variable, stage.axes[axis].kind, &stage.axes[axis]});
    nest.loops.back().is_carried = std::ranges::count(carried, axis) > 0;
  }
  scheduling::Iteration iteration = iterate(stage, definition, nest.base, nest.box, variables);
  nest.extents = iteration.extents;
  nest.inside = nest.at_init = nest.outside;
  for (size_t l = 0; l < order.size(); ++l) {
    Loop& loop = nest.loops[l];
    loop.extent = arith::simplify(nest.extents[order[l]],
                                  loop.axis->is_reduce() ? nest.inside : nest.at_init);
    if (const size_t depth = depth_of({loop.extent}, nest.loops); depth > l) {
      refuse<ScheduleError>(
          "stage {}: the extent of {} is known only inside loop {}. Keep that loop outside it, not "
          "fused with it and not vectorized.",
          stage.name, loop.variable.name(), nest.loops[depth - 1].variable.name());
    }
    nest.inside = nest.inside.with_loop(loop.variable, loop.extent);
    nest.at_init = nest.at_init.with_loop(
        loop.variable, loop.axis->is_reduce() ? maximum(loop.extent, 1) : loop.extent);
  }
  return iteration;
}

void add_buffers(Nest& nest, const Plan& plan) {
  const StageState& stage = *nest.stage;
  Shape shape = nest.stored;
  if (stage.layout) {
    shape.clear();
    for (const size_t axis : *stage.layout)
      shape.push_back(arith::simplify(nest.extents[axis], arith::Facts()));
  }
  if (stage.row_padding != 0) shape.back() += stage.row_padding;
  for (const Tensor& result : stage.results) {
    const auto argument = plan.arguments.find(result);
    nest.buffers.push_back(
        argument != plan.arguments.end()
            ? argument->second
            : ir::make_buffer({result.name(), shape, result.dtype(), nest.scope}));
  }
}

// For each axis, whether the stage's layout rounds it up to whole parts, so that an iteration past
// its end still has an element of its own. Only roots and fusions of roots can be rounded up, since
// addresses are computed from the roots.
std::vector<bool> rounded_up_axes(const StageState& stage) {
  const auto is_skew = [](const auto& r) { return std::holds_alternative<scheduling::Skew>(r); };
  std::vector<bool> is_rounded(stage.axes.size());
  if (!stage.layout || stage.scope == Scope::Shared ||
      std::ranges::any_of(stage.relations, is_skew))
    return is_rounded;
  const auto add = [&](size_t axis) {
    is_rounded[axis] = std::ranges::count(*stage.layout, axis) == 0;
  };
  std::ranges::for_each(stage.roots, add);
  for (const scheduling::Relation& relation : stage.relations) {
    const auto* fuse = std::get_if<scheduling::Fuse>(&relation);
    if (fuse != nullptr &&
        std::ranges::all_of(fuse->parts, [&](size_t part) { return is_rounded[part]; }))
      add(fuse->fused);
  }
  return is_rounded;
}

// Where a sum's term is `select(c, x, 0)`, the parts of `c` that only outer loops decide skip whole
// loops of zeros, as the phases of a transposed convolution need.
void skip_zero_terms(Nest& nest) {
  const ir::Reduction& reduction = *nest.definition.reduction();
  const Expr& term = reduction.sources[0];
  if (nest.definition.is<ir::Scatter>() || nest.loops.empty() ||
      nest.loops.back().kind != LoopKind::Vector ||
      ir::builtin_op(reduction.combiner) != ir::Op::Add || !analysis::has_masked_term(reduction) ||
      !term->args[0]->is_pure()) {
    return;
  }
  for (const Expr& holds : ir::conjuncts(term->args[0])) {
    if (!ir::uses(holds, nest.loops.back().variable)) add_guard(nest, Guard::Kind::Reduce, holds);
  }
}

void add_guards(Nest& nest, const scheduling::Iteration& iteration, const Tuple& last) {
  const StageState& stage = *nest.stage;
  const bool is_scatter = nest.definition.is<ir::Scatter>();
  const std::vector<bool> has_room = rounded_up_axes(stage);
  for (const auto& [axis, holds] : iteration.guards) {
    if (stage.axes[axis].axis_kind == ir::AxisKind::Ordered && !nest.is_follower) {
      nest.guards.push_back({Guard::Kind::Step, holds, depth_of({holds}, nest.loops)});
      continue;
    }
    add_guard(nest,
              is_scatter || stage.axes[axis].is_reduce() ? Guard::Kind::Reduce
              : has_room[axis]                           ? Guard::Kind::Clip
                                                         : Guard::Kind::Tail,
              holds);
  }
  for (size_t d = 0; nest.parent && d < last.size(); ++d) {
    const Expr& index = nest.element[d];
    if (nest.box[d].same_as(stage.definition.shape[d]) && nest.base[d].as_int() == 0) continue;
    add_guard(nest, nest.is_follower ? Guard::Kind::Tail : Guard::Kind::Clip,
              index >= 0 && index < stage.definition.shape[d]);
    if (!nest.is_follower && !nest.outside.proves(nest.base[d] + nest.box[d] - 1 <= last[d])) {
      add_guard(nest, Guard::Kind::Clip, index <= last[d]);
    }
  }
  if (ir::Reduction* reduction = nest.definition.reduction()) {
    Tuple from_data;
    for (const Expr& holds : ir::conjuncts(reduction->where)) {
      if (holds->is_pure()) {
        add_guard(nest, Guard::Kind::Reduce, holds);
      } else {
        from_data.push_back(holds);
      }
    }
    reduction->where = ir::all_of(from_data);
    skip_zero_terms(nest);
  }
}

// `exprs`, which are in a stage's axes, in the variables of its loops.
Tuple in_loops(const Tuple& exprs, const scheduling::Iteration& iteration,
               const arith::Facts& facts) {
  return arith::simplify(ir::substitute(exprs, iteration.roots), facts);
}

// Sets the nest's definition and element.
void add_definition(Nest& nest, const Definition& definition,
                    const scheduling::Iteration& iteration) {
  // The spare rows and columns of a CPU's matrix unit may sum anything, so assume their guards.
  arith::Facts wanted = nest.inside;
  for (const auto& [axis, holds] : iteration.guards) {
    if (nest.on_cpu_unit && !nest.stage->axes[axis].is_reduce())
      wanted = wanted.assuming(arith::simplify(holds, wanted));
  }
  nest.definition =
      definition.map([&](const Tuple& all) { return in_loops(all, iteration, wanted); });
  if (const auto* scatter = std::get_if<ir::Scatter>(&nest.definition.kind)) {
    nest.element = scatter->destination;
    nest.definition.reduction()->init = definition.reduction()->init;  // runs in no loop
    return;
  }
  const Tuple axes(definition.axes.begin(), definition.axes.end());
  nest.element = in_loops(axes, iteration, nest.at_init);
  if (ir::Reduction* reduction = nest.definition.reduction())
    reduction->init = in_loops(definition.reduction()->init, iteration, nest.at_init);
  if (ir::Epilogue* epilogue = nest.definition.epilogue())
    epilogue->values = in_loops(definition.epilogue()->values, iteration, nest.at_init);
}

// Plans one stage at a time, consumers first, and remembers what each reads of its producers.
class Planner {
 public:
  explicit Planner(Plan& plan)
      : plan_(plan),
        schedule_(*plan.schedule),
        uses_(schedule_.stages.size()),
        is_for_gpu_(std::ranges::any_of(schedule_.stages, has_bound_loop)) {}

  void plan(size_t turn, Definition definition) {
    const size_t index = schedule_.order[turn];
    const StageState& stage = schedule_.stages[index];
    const scheduling::ScanState* scan = scheduling::scan_of(schedule_, index);
    const auto is_read = [&](const scheduling::ScanState::Member& member) {
      return is_needed(member.stage);
    };
    if (definition.is<ir::Scan>() ? std::ranges::none_of(scan->members, is_read)
                                  : !is_needed(index))
      return;

    Nest nest = placed_nest(stage, plan_, at_root_);
    nest.turn = turn;
    nest.is_follower = scan != nullptr && scan->lead() != index;
    // Every component of a reduction that is computed in a scan's step has its buffer.
    for (const Tensor& result : stage.results)
      nest.is_needed.push_back(is_needed(result) || (nest.is_follower && definition.reduction()));
    nest.scope = scope_for(nest, plan_, is_for_gpu_);
    nest.fills_box = must_fill_box(nest, index);
    const Tuple last = add_region(nest, index);
    if (!steps_.empty())
      definition = definition.map([&](const Tuple& all) { return ir::substitute(all, steps_); });
    const scheduling::Iteration iteration = add_loops(nest, definition);
    nest.on_cpu_unit = nest.is_tensorized() && !is_for_gpu_ && !stage.on_warpgroup &&
                       std::ranges::count(schedule_.stages, Scope::Shared, &StageState::scope) == 0;
    add_definition(nest, definition, iteration);
    add_demand(nest, index, definition, iteration);
    add_buffers(nest, plan_);
    add_guards(nest, iteration, last);
    if (scan != nullptr) join_scan(nest, *scan, iteration);
    check_nest(nest, plan_);
    if (stage.on_warpgroup) sum_whole_tiles(nest, plan_);
    const Nest& planned = plan_.nests[index].emplace(std::move(nest));
    if (stage.results[0]->kind == ir::Operation::Kind::Previous)
      plan_replacement(planned, uses_[index], plan_);
    record_uses(index, planned);
  }

 private:
  bool is_needed(const Tensor& result) const {
    return plan_.arguments.contains(result) || read_.contains(result);
  }
  bool is_needed(size_t stage) const {
    return std::ranges::any_of(schedule_.stages[stage].results,
                               [&](const Tensor& result) { return is_needed(result); });
  }

  // Whether a planned stage is on a CPU's matrix unit, and a step may have too few terms.
  bool has_spare_terms(size_t stage) const {
    const std::optional<Nest>& nest = plan_.nests[stage];
    return nest && nest->on_cpu_unit && std::ranges::any_of(nest->guards, [&](const Guard& guard) {
             return ir::uses(guard.holds, nest->loops.back().variable);
           });
  }

  // Whether a stage is a member of a scan, or one of its previous states.
  bool belongs_to_scan(size_t index) const {
    return scheduling::scan_of(schedule_, index) != nullptr ||
           scheduling::holds_state(schedule_.stages[index]);
  }

  // Whether a loader fills the nest's buffer, or a matrix unit reads spare terms from it.
  bool must_fill_box(const Nest& nest, size_t index) const {
    const bool is_plain_map = nest.stage->definition.is<ir::Map>() && !belongs_to_scan(index);
    return nest.stage->is_bulk || std::ranges::any_of(uses_[index], [&](const Use& use) {
             return (schedule_.stages[use.stage].on_warpgroup && nest.scope == Scope::Shared) ||
                    (is_plain_map && has_spare_terms(use.stage));
           });
  }

  // Takes the readers' demand on the nest, and passes its own on to its producers.
  void add_demand(Nest& nest, size_t index, const Definition& definition,
                  const scheduling::Iteration& iteration) {
    const std::vector<Tensor>& results = nest.stage->results;
    const auto is_argument = [&](const Tensor& t) { return plan_.arguments.contains(t); };
    const bool is_whole = std::ranges::any_of(results, is_argument) ||
                          definition.is<ir::Scatter>() || definition.carry() ||
                          belongs_to_scan(index) ||
                          (!nest.parent && ir::depends_on_constants_alone(results[0]));
    const Tuple limits = is_whole ? Tuple() : demand_.limits_of(index);
    demand_.add_reader(definition, limits);
    nest.demand = in_loops(limits, iteration, nest.at_init);
    if (definition.epilogue() && !is_for_gpu_)
      nest.demand_on_totals = in_loops(limits_of_totals(definition), iteration, nest.at_init);
  }

  // Sets what the nest computes and stores, and returns its last wanted element.
  Tuple add_region(Nest& nest, size_t index) const {
    Tuple last =
        nest.is_follower ? plan_slice(nest, index, plan_) : infer_region(nest, uses_[index], plan_);
    nest.origin = nest.is_follower ? Tuple(last.size(), ir::constant(i64, 0)) : nest.base;
    nest.stored = nest.is_follower ? nest.stage->definition.shape : nest.box;
    if (nest.stage->definition.is<ir::Scan>() && !plan_.arguments.contains(nest.stage->results[0]))
      fold_steps(nest, uses_[index]);
    return last;
  }

  void join_scan(Nest& nest, const scheduling::ScanState& scan,
                 const scheduling::Iteration& iteration) {
    if (nest.is_follower) {
      for (const Expr& holds : plan_.nests[scan.lead()]->tile.guards)
        add_guard(nest, Guard::Kind::Tail, holds);
      return;
    }
    cuts_of(schedule_, scan, *nest.stage, "stage " + nest.stage->name);
    plan_tile(nest, iteration);
    steps_.emplace(scan.step, nest.tile.corner[scan.members[0].position]);
  }

  void record_uses(size_t index, const Nest& nest) {
    Tuple body = analysis::body_of(nest.definition), early;
    if (const ir::Reduction* reduction = nest.definition.reduction()) early = reduction->init;
    if (const ir::Epilogue* epilogue = nest.definition.epilogue())
      early.insert(early.end(), epilogue->values.begin(), epilogue->values.end());
    if (!nest.definition.is<ir::Scatter>())
      body.insert(body.end(), nest.element.begin(), nest.element.end());
    // The buffer of a previous state must hold what is written to it, too.
    if (const auto* scan = std::get_if<ir::Scan>(&nest.definition.kind))
      body.push_back(scan->previous(ir::without(nest.element, scan->position)));
    for (const Loop& loop : nest.loops) early.push_back(loop.extent);
    for (const Guard& guard : nest.guards) early.push_back(guard.holds);
    record(index, nest.loops.size(), body, nest.inside);
    record(index, nest.definition.is<ir::Scatter>() ? 0 : nest.first_reduce(), early, nest.at_init);
  }

  void record(size_t reader, size_t depth, const Tuple& exprs, const arith::Facts& facts) {
    for (const Expr& read : ir::find_all(exprs, ir::Op::Read)) {
      read_.insert(read->tensor());
      const auto producer = schedule_.stage_index.find(read->tensor());
      if (producer != schedule_.stage_index.end()) {
        uses_[producer->second].push_back({reader, depth, read->args, facts});
      } else if (!plan_.arguments.contains(read->tensor())) {
        refuse<DefinitionError>(
            "{} reads the placeholder {}, which is not among the arguments. Add it.",
            schedule_.stages[reader].name, read->tensor().name());
      }
    }
  }

  Plan& plan_;
  const scheduling::State& schedule_;
  std::vector<std::vector<Use>> uses_;
  std::unordered_set<Tensor> read_;
  ir::ExprMap<Expr> steps_;  // each scan's index, in its lead's loops
  Demand demand_{schedule_};
  arith::Facts at_root_;
  bool is_for_gpu_;
};

}  // namespace

Plan plan_nests(const scheduling::State& schedule,
                std::unordered_map<Tensor, ir::Buffer> arguments) {
  Plan plan{&schedule, std::move(arguments)};
  plan.nests.resize(schedule.stages.size());
  plan.order = schedule.order;
  const auto definitions = scheduling::inline_stages(schedule);
  Planner planner(plan);
  for (size_t turn = schedule.order.size(); turn-- > 0;) {
    if (const auto& definition = definitions[schedule.order[turn]]) planner.plan(turn, *definition);
  }
  apply_auto_unroll(plan);
  return plan;
}

}  // namespace tenter::lowering
