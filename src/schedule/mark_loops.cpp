// vectorize, unroll, parallel, bind, persist, auto_unroll, prefetch and accumulate_in_blocks.
// Whether an extent is constant is known only once regions are, so lowering checks that.
#include <fmt/ranges.h>

#include "ir/limits.h"
#include "ir/print.h"
#include "schedule/primitives.h"
#include "target/gpu.h"

namespace tenter::scheduling {
namespace {

using ir::LoopKind;

AxisState& marked_loop(const Edit& edit) {
  return edit.stage().axes[edit.stage().loops[edit.position(0)]];
}

// Iterations of a reduce axis update one element, so they may run at once only as a collective or,
// for a scatter on a GPU, through atomics.
void require_no_race(const Edit& edit, LoopKind kind, Gpu index) {
  const StageState& stage = edit.stage();
  const AxisState& loop = marked_loop(edit);
  if (kind == LoopKind::Unrolled) return;
  switch (loop.axis_kind) {
    case AxisKind::Spatial: return;
    case AxisKind::Reduce: break;
    case AxisKind::Ordered:
      edit.refuse(
          "{} runs over the steps of a scan, each of which needs the one before. Reorder an axis "
          "whose elements do not meet in the step outside it, and use that; or use a loop inside "
          "it.",
          loop.axis.name());
  }
  if (kind == LoopKind::Bound && (target::is_thread(index) || stage.definition.is<ir::Scatter>())) {
    if (loop.axis.extent().as_int() != 1) require_free_order(edit);
    if (!stage.definition.is<ir::Scatter>()) require_free_grouping(edit);
    return;
  }

  std::vector<std::string> indices;
  for (const Axis& axis : stage.definition.axes) indices.push_back(axis.name());
  const std::string& name = loop.axis.name();
  edit.refuse(
      "{} is a reduce axis, so its iterations would race on {}[{}].\nSplit {} and rfactor one "
      "part, then run the partial results {}.",
      name, stage.name, fmt::format("{}", fmt::join(indices, ", ")), name,
      kind == LoopKind::Vector ? "in vector lanes; or use vectorize_reduce" : "in parallel");
}

}  // namespace

void set_loop_kind(const Edit& edit, LoopKind kind) {
  AxisState& loop = marked_loop(edit);
  const auto last = static_cast<int64_t>(Gpu::Virtual);
  const auto index =
      static_cast<Gpu>(kind == LoopKind::Bound ? edit.number(0, 0, last, "the index") : last);
  if (loop.kind == kind && loop.binding == index) return;
  if (loop.kind != LoopKind::Serial) {
    edit.refuse("{} already. Split the loop first, and mark each part.",
                *work_on_loop(edit.state, loop));
  }
  if (edit.step.primitive != Primitive::VectorizeReduce) require_no_race(edit, kind, index);
  for (const size_t place : edit.stage().loops) {
    const AxisState& other = edit.stage().axes[place];
    if (other.kind == kind && kind == LoopKind::Vector) {
      edit.refuse(
          "{} is vectorized already, and a stage has one vector loop. Fuse the two, or unroll one.",
          other.axis.name());
    }
    if (other.kind == kind && index != Gpu::Virtual && other.binding == index) {
      edit.refuse("{} is bound to {} already. Fuse the two loops, or use another index.",
                  other.axis.name(), ir::name_of(index));
    }
  }
  loop.kind = kind;
  loop.binding = index;
  loop.origin = edit.origin;
}

void vectorize_reduce(const Edit& edit) {
  const AxisState& loop = marked_loop(edit);
  if (!loop.is_reduce()) edit.refuse("{} is spatial. Use vectorize.", loop.axis.name());
  if (edit.stage().definition.is<ir::Scatter>())
    edit.refuse("a scatter has no accumulators. Split {}, and rfactor the inner part.",
                loop.axis.name());
  require_free_order(edit);
  require_free_grouping(edit);
  set_loop_kind(edit, LoopKind::Vector);
}

void persist(const Edit& edit) {
  StageState& stage = edit.stage();
  const auto starts_blocks = [&](size_t loop) {
    return stage.axes[loop].kind == LoopKind::Bound && stage.axes[loop].binding <= Gpu::BlockZ;
  };
  if (stage.definition.is<ir::Scan>())
    edit.refuse("a scan's blocks each run all its steps. Leave the step out.");
  if (std::ranges::none_of(stage.loops, starts_blocks))
    edit.refuse("none of its loops is bound to blocks. Bind them first.");
  stage.persistence = {edit.number(0, 1, target::kMaxGrid[1], "the band"),
                       edit.number(1, 0, target::kMaxGrid[0], "the number of blocks")};
}

void set_auto_unroll(const Edit& edit) {
  AxisState& loop = marked_loop(edit);
  loop.auto_unroll = {edit.number(0, 0, ir::kMaxUnrolled, "max_steps"),
                      static_cast<Unroll>(edit.number(1, 0, 1, "the way to unroll"))};
}

void add_prefetch(const Edit& edit) {
  AxisState& loop = marked_loop(edit);
  constexpr int64_t kFarthest = 1 << 20;
  loop.prefetches.push_back({edit.state.tensors[edit.other(0)],
                             edit.number(0, 0, kFarthest, "the distance"), edit.origin});
}

void accumulate_in_blocks(const Edit& edit) {
  StageState& stage = edit.stage();
  if (!stage.definition.reduction()) {
    edit.refuse(
        "{} is not a reduction. For one inside an expression, get the stage from "
        "Schedule::reduction; after cache_write, name the new stage.",
        stage.name);
  }
  if (stage.definition.is<ir::Scatter>()) {
    edit.refuse("a scatter has no accumulators. Split an axis, and rfactor the outer part.");
  }
  if (stage.definition.carry()) edit.refuse("a carried total has no blocks. Leave the step out.");
  require_free_grouping(edit);
  stage.block_terms = edit.number(0, 1, ir::kMaxExtent, "the number of terms");
  stage.block_origin = edit.origin;
}

}  // namespace tenter::scheduling
