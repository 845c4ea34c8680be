// The table of primitives, and `apply`, which hands a step to its row.
#include "schedule/primitives.h"

#include <algorithm>

#include "ir/dtypes.h"
#include "ir/print.h"

namespace tenter::scheduling {
namespace {

using Row = PrimitiveRow;

template <ir::LoopKind Kind>
void mark_as(const Edit& edit) {
  set_loop_kind(edit, Kind);
}

std::string as_gpu(int64_t n) {
  return fmt::format("te::Gpu::{}", ir::name_of(static_cast<Gpu>(n)));
}
std::string as_scope(int64_t n) {
  return fmt::format("te::Scope::{}", ir::name_of(static_cast<Scope>(n)));
}
std::string as_dtype(int64_t n) { return fmt::format("te::{}", ir::kDTypes[n].name()); }
std::string as_unroll(int64_t n) { return n == 0 ? "te::Unroll::Hint" : "te::Unroll::Explicit"; }

constexpr Row kPrimitives[] = {
    {Primitive::Split, "split", split_loop, "{axes}, {numbers}"},
    {Primitive::SplitParts, "split_parts", split_loop, "{axes}, {numbers}"},
    {Primitive::Fuse, "fuse", fuse_loops, "{axis_list}"},
    {Primitive::Skew, "skew", skew_loop, "{axes}, {numbers}"},
    {Primitive::Reorder, "reorder", reorder_loops, "{axis_list}"},
    {Primitive::Vectorize, "vectorize", mark_as<ir::LoopKind::Vector>, "{axes}"},
    {Primitive::Unroll, "unroll", mark_as<ir::LoopKind::Unrolled>, "{axes}"},
    {Primitive::AutoUnroll, "auto_unroll", set_auto_unroll, "{axes}, {numbers}", as_unroll},
    {Primitive::Parallel, "parallel", mark_as<ir::LoopKind::Parallel>, "{axes}"},
    {Primitive::Bind, "bind", mark_as<ir::LoopKind::Bound>, "{axes}, {numbers}", as_gpu},
    {Primitive::Tensorize, "tensorize", tensorize, "{axes}"},
    {Primitive::Prefetch, "prefetch", add_prefetch, "{tensors}, {axes}, {numbers}"},
    {Primitive::AccumulateInBlocks, "accumulate_in_blocks", accumulate_in_blocks, "{numbers}"},
    {Primitive::VectorizeReduce, "vectorize_reduce", vectorize_reduce, "{axes}"},
    {Primitive::Rebase, "rebase", rebase, "{axes}"},
    {Primitive::Tighten, "tighten", tighten, "{axes}"},
    {Primitive::InlineReduction, "inline_reduction", inline_reduction, "{tensors}"},
    {Primitive::ComputeWith, "compute_with", compute_with, "{tensors}"},
    {Primitive::ComputeAt,
     "compute_at",
     compute_at,
     "s[{tensors}], {axes}",
     {},
     Row::Kind::ConsumersLoops},
    {Primitive::ComputeInline, "compute_inline", compute_inline},
    {Primitive::ComputeRoot, "compute_root", compute_root},
    {Primitive::SetScope, "set_scope", set_scope, "{numbers}", as_scope},
    {Primitive::StoreAs, "store_as", store_as, "{axis_list}"},
    {Primitive::PadRows, "pad_rows", pad_rows, "{numbers}"},
    {Primitive::Pipeline, "pipeline", pipeline, "{numbers}"},
    {Primitive::StreamStores, "stream_stores", stream_stores},
    {Primitive::CacheRead, "cache_read", cache_read, "{numbers}, {tensor_list}", as_scope,
     Row::Kind::NewInput},
    {Primitive::Widen, "widen", cache_read, "{numbers}, {tensor_list}", as_dtype,
     Row::Kind::NewInput},
    {Primitive::Hoist, "hoist", hoist, "{axis_list}", {}, Row::Kind::NewInput},
    {Primitive::Separate, "separate", separate, "{axes}", {}, Row::Kind::NewInput},
    {Primitive::CacheWrite, "cache_write", cache_write, "{numbers}", as_scope, Row::Kind::NewStage},
    {Primitive::Rfactor, "rfactor", rfactor, "{axes}, {numbers}", {}, Row::Kind::NewStage},
    {Primitive::Specialize, "specialize", specialize, "{numbers}", {}, Row::Kind::NewVersion},
    {Primitive::TensorizeWarpgroup, "tensorize_warpgroup", tensorize, "{axes}"},
    {Primitive::PipelineBulk, "pipeline_bulk", pipeline, "{numbers}"},
    {Primitive::Persist, "persist", persist, "{numbers}"},
    {Primitive::Carry, "carry", carry, "{axes}", {}, Row::Kind::NewStage},
    {Primitive::Recompute, "recompute", recompute, "{tensor_list}", {}, Row::Kind::NewStage},
};

}  // namespace

const Row& row_of(Primitive primitive) {
  const Row* row = std::ranges::find(kPrimitives, primitive, &Row::primitive);
  if (row == std::end(kPrimitives))
    refuse<ScheduleError>("a saved step does not fit this definition");
  return *row;
}

const Row& row_of(const std::string& name) {
  const Row* row = std::ranges::find(kPrimitives, name, &Row::name);
  if (row == std::end(kPrimitives)) refuse<ScheduleError>("{:?} is not a primitive", name);
  return *row;
}

void apply(State& state, const Step& step) {
  const Edit edit(state, step);
  const PrimitiveRow& row = row_of(step.primitive);
  const StageState* stage = state.stage_of(state.tensors[step.tensor]);
  if (stage != nullptr && stage->definition.carry() && row.kind == PrimitiveRow::Kind::OwnLoops) {
    apply_in_carried_order(edit);
  } else {
    row.rule(edit);
  }
  state.trace.push_back(step);
}

}  // namespace tenter::scheduling
