// Leaves a stage with an epilogue as a reduction into totals of its own, and then a map from those.
//
// The totals cover the spatial loops inside the first reduce loop. For a register tile they stay in
// registers; for a reduction in blocks they are a dense buffer, which only the last pass leaves.
// A tile whose totals the epilogue would all discard, as a mask does, takes no terms.
#include "ir/walk.h"
#include "lower/nest_builder.h"
#include "support/errors.h"

namespace tenter::lowering {

ir::Stmt build_with_epilogue(const NestBuilder& builder) {
  const Nest& nest = builder.nest;
  const ir::Epilogue& epilogue = *nest.definition.epilogue();
  const Levels inner = builder.spatial_levels(nest.first_reduce(), nest.loops.size());
  Shape shape;
  Tuple at;
  for (const size_t level : inner) {
    const Loop& loop = nest.loops[level];
    if (loop.is_bound() && !loop.is_virtual()) {
      refuse<ScheduleError>(
          "{}: the stage has an epilogue, and this loop lies inside a reduce loop. Reorder it "
          "outside.",
          loop.axis->origin);
    }
    shape.push_back(loop.extent);
    at.push_back(loop.variable);
  }

  Nest totals = nest;
  totals.buffers.clear();
  totals.is_needed.assign(epilogue.totals.size(), true);
  totals.scope = Scope::Local;
  ir::ExprMap<Expr> loads;
  for (const Var& total : epilogue.totals) {
    totals.buffers.push_back(ir::make_buffer({total.name(), shape, total.dtype(), Scope::Local}));
    loads.emplace(total, ir::load(totals.buffers.back(), at));
  }
  const Tuple values = ir::substitute(nest.needed(epilogue.values), loads);

  const auto finish = [&](const Guards& left) {
    return builder.store(nest.needed(nest.buffers), nest.address(nest.element), values, left);
  };
  const Expr uses_totals = builder.may_reach(nest.demand_on_totals, nest.first_reduce());
  return build_totals(builder.plan, totals, at, [&](const ir::Stmt& fold, const Guards& guards) {
    return ir::make(ir::Allocate{
        totals.buffers,
        ir::sequence({ir::when(uses_totals, fold), builder.bare_loops(inner, guards, finish)})});
  });
}

}  // namespace tenter::lowering
