// The rules of the primitives that can be checked only once a stage has its region.
#include <algorithm>
#include <bit>

#include "ir/limits.h"
#include "ir/print.h"
#include "ir/walk.h"
#include "lower/nest.h"
#include "lower/scans.h"
#include "schedule/primitives.h"
#include "support/errors.h"
#include "target/core.h"

namespace tenter::lowering {
namespace {

using ir::LoopKind;

constexpr int64_t kMostLanes = 1 << 24, kMostFoldedLanes = 512;

void check_extent(const Loop& loop) {
  const bool must_be_constant = loop.kind == LoopKind::Vector || loop.kind == LoopKind::Unrolled ||
                                loop.kind == LoopKind::Matrix || loop.is_within_block();
  if (must_be_constant && !loop.extent.as_int()) {
    refuse<ScheduleError>(
        "{}: its extent is {}, not a constant. Split it by a factor, and use the inner part.",
        loop.axis->origin, to_string(loop.extent));
  }
  if (loop.kind == LoopKind::Vector && loop.extent.as_int() > kMostLanes) {
    refuse<ScheduleError>(
        "{}: a vector loop has at most {} lanes. Split it, and use the inner part.",
        loop.axis->origin, kMostLanes);
  }
  const auto lanes = static_cast<uint64_t>(loop.extent.as_int().value_or(0));
  if (loop.is_folded() && (!std::has_single_bit(lanes) || lanes > kMostFoldedLanes)) {
    refuse<ScheduleError>(
        "{}: its extent is {}, but lanes are combined by halves. Split it by a power of two up to "
        "{}, and use the inner part.",
        loop.axis->origin, lanes, kMostFoldedLanes);
  }
  if (loop.is_bound() && loop.extent->reads_memory()) {
    refuse<ScheduleError>(
        "{}: its extent comes from data. Split it by a factor, and bind the inner part.",
        loop.axis->origin);
  }
}

void check_vector_loop(const Nest& nest, const Loop& vector, const Plan& plan) {
  const scheduling::StageState& stage = *nest.stage;
  bool is_inside = false;
  for (const size_t place : stage.loops) {
    const scheduling::AxisState& axis = stage.axes[place];
    is_inside = is_inside || &axis == vector.axis;
    if (is_inside && !axis.attached.empty()) {
      refuse<ScheduleError>(
          "{}: {} is computed inside it, at {}. Compute that at an outer loop, or inline it.",
          vector.axis->origin, plan.schedule->stages[axis.attached[0]].name, axis.axis.name());
    }
    if (is_inside && !axis.prefetches.empty()) {
      refuse<ScheduleError>("{}: there is a prefetch inside it. Prefetch at an outer loop.",
                            vector.axis->origin);
    }
  }
  if (!ir::find_all(nest.definition.expressions(), ir::Op::Reduce).empty()) {
    refuse<ScheduleError>(
        "{}: its body has a reduction along bounds from data, which cannot run in lanes. Leave it "
        "serial.",
        vector.axis->origin);
  }
}

void check_binding(const Nest& nest, const Loop& loop, const Plan& plan) {
  if (!nest.parent || loop.is_virtual()) return;
  const std::string& origin = loop.axis->origin;
  if (!loop.is_thread()) {
    refuse<ScheduleError>(
        "{}: the stage is computed inside another, so it cannot start blocks. "
        "Compute it at the root, or bind threads.",
        origin);
  }
  if (nest.scope != Scope::Local) return;
  if (!loop.axis->is_reduce()) {
    refuse<ScheduleError>(
        "{}: each thread would fill only a part of its own Local copy. "
        "Use set_scope(Scope::Shared), or leave the loop unbound.",
        origin);
  }
  for (const Loop* outer : enclosing_loops(nest, plan)) {
    if (outer->is_thread() && outer->axis->binding == loop.axis->binding) {
      refuse<ScheduleError>(
          "{}: the stage lies inside {}, which is bound to {} too, so those threads compute "
          "different elements. Compute it outside that loop, or use another index.",
          origin, outer->variable.name(), ir::name_of(loop.axis->binding));
    }
  }
}

// A block's warps take their terms together, and a matrix unit has no guard for a row or a column.
void check_matrix_terms(const Nest& nest, const Loop& term, const Plan& plan) {
  std::vector<const Loop*> loops = enclosing_loops(nest, plan);
  for (const Loop& loop : nest.loops) loops.push_back(&loop);
  for (const Loop* loop : loops) {
    const auto varies = [&](const Guard& guard) {
      return guard.kind == Guard::Kind::Reduce && ir::uses(guard.holds, loop->variable);
    };
    const bool is_in_tile = loop->kind == LoopKind::Matrix || loop->is_thread();
    if (!is_in_tile || loop->axis->is_reduce() || std::ranges::none_of(nest.guards, varies))
      continue;
    refuse<ScheduleError>(
        "{}: the terms of the sum change with {}, within one block's tile. Use a tile that divides "
        "the steps of its bounds.",
        term.axis->origin, loop->variable.name());
  }
}

void check_matrix_loop(const Nest& nest, const Loop& loop) {
  const ptrdiff_t inside = &nest.loops.back() - &loop;
  if (inside > 2 || loop.axis->is_reduce() != (inside == 0) || !loop.axis->attached.empty() ||
      !loop.axis->prefetches.empty()) {
    refuse<ScheduleError>(
        "{}: its loops must stay innermost and in order, with nothing inside them. Move the rest "
        "outside {}.",
        loop.axis->origin, loop.variable.name());
  }
  if (nest.definition.epilogue() != nullptr && !nest.on_cpu_unit) {
    refuse<ScheduleError>(
        "{}: on a GPU, the stage can have no epilogue. Use compute_at in place of "
        "inline_reduction.",
        loop.axis->origin);
  }
  if (nest.on_cpu_unit && inside == 0) {
    const auto side = [&](ptrdiff_t back) { return nest.loops.end()[-back].extent.as_int(); };
    if (std::max({side(1), side(2), side(3)}) > target::kLongestCpuTile) {
      refuse<ScheduleError>(
          "{}: on a CPU, a tile has at most {} rows, columns and terms. Split its loops, and use "
          "the inner parts.",
          loop.axis->origin, target::kLongestCpuTile);
    }
  }
  if (nest.stage->block_terms) {
    refuse<ScheduleError>(
        "{}: the stage is tensorized, and a matrix unit keeps its own sums. Split the axis, and "
        "rfactor the outer part.",
        nest.stage->block_origin);
  }
}

void check_bulk(const Nest& nest, const Plan& plan) {
  const scheduling::StageState& stage = *nest.stage;
  if (nest.scope != Scope::Shared || !nest.parent || !nest.has_constant_box()) {
    refuse<ScheduleError>(
        "{}: a loader fills a Shared tile of constant shape. Use set_scope, and compute_at a loop "
        "outside the inner parts of splits.",
        stage.storage_origin);
  }
  if (const auto work = work_on_loops(*plan.schedule, stage)) {
    refuse<ScheduleError>(
        "stage {}: {}, but with pipeline_bulk the loader has loops of its own. Leave them alone, "
        "or use pipeline.",
        stage.name, *work);
  }
}

void check_storage(const Nest& nest, const Plan& plan) {
  const scheduling::StageState& stage = *nest.stage;
  if (stage.is_bulk) check_bulk(nest, plan);
  if (stage.pipeline_depth > 1 && !stage.is_bulk &&
      (nest.scope != Scope::Shared || !nest.parent || enclosing_loops(nest, plan)[0]->is_bound())) {
    refuse<ScheduleError>(
        "{}: only a Shared stage can run ahead, and only of a loop that is not bound. Use "
        "set_scope, and compute_at such a loop.",
        stage.storage_origin);
  }
  if (!nest.parent && nest.scope == Scope::Shared) {
    refuse<ScheduleError>(
        "{}: Shared memory lasts for one GPU block, but {} is computed at the root. "
        "Use compute_at inside its reader's block loops.",
        stage.storage_origin, stage.name);
  }
  if (nest.parent) {
    double elements = 1;
    for (const Expr& extent : nest.buffers[0].shape())
      elements *= static_cast<double>(extent.as_int().value_or(1));
    if (elements > ir::kMaxElements) {
      refuse<ScheduleError>("stage {}: its buffer would pass {} elements. Use smaller factors.",
                            stage.name, ir::kMaxElements);
    }
  }
  if (enclosing_loops(nest, plan).size() + nest.loops.size() > ir::kMaxLoopDepth) {
    refuse<ScheduleError>("stage {} would lie more than {} loops deep. Compute it further out.",
                          stage.name, ir::kMaxLoopDepth);
  }
}

}  // namespace

void check_nest(const Nest& nest, const Plan& plan) {
  check_scan(nest, plan);
  check_storage(nest, plan);
  for (const Loop& loop : nest.loops) {
    check_extent(loop);
    if (loop.kind == LoopKind::Vector) check_vector_loop(nest, loop, plan);
    if (loop.kind == LoopKind::Matrix) check_matrix_loop(nest, loop);
    if (loop.kind == LoopKind::Matrix && loop.axis->is_reduce() && !nest.on_cpu_unit)
      check_matrix_terms(nest, loop, plan);
    if (loop.is_bound()) check_binding(nest, loop, plan);
  }
  const auto has_reduction = [](const Guard& guard) {
    return guard.holds->contains(ir::Op::Reduce);
  };
  if (std::ranges::any_of(nest.guards, has_reduction) ||
      std::ranges::any_of(nest.loops,
                          [](const Loop& l) { return l.extent->contains(ir::Op::Reduce); })) {
    refuse<DefinitionError>(
        "tensor {}: an axis is bounded by a reduction along another axis whose bounds come "
        "from data. Compute that bound as a tensor.",
        nest.stage->name);
  }
}

}  // namespace tenter::lowering
