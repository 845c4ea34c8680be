// compute_at, compute_inline, compute_root, set_scope, store_as, pad_rows and pipeline. Whether
// every reader lies inside an attachment depends on steps still to come, so lowering checks that.

#include "ir/limits.h"
#include "schedule/primitives.h"
#include "schedule/relations.h"
#include "schedule/scans.h"

namespace tenter::scheduling {
namespace {

// Whether `consumer` reads `producer`, directly or through other stages. The search is breadth
// first, and starts from the stages last attached to the consumer too: the producer is usually
// near.
bool depends_on(const State& state, size_t consumer, size_t producer) {
  std::vector<size_t> pending{consumer};
  for (const AxisState& axis : state.stages[consumer].axes) {
    if (!axis.attached.empty()) pending.push_back(axis.attached.back());
  }
  std::unordered_set<size_t> seen;
  for (size_t next = 0; next < pending.size(); ++next) {
    for (const size_t found : producers_of(state, pending[next])) {
      if (found == producer) return true;
      if (seen.insert(found).second) pending.push_back(found);
    }
  }
  return false;
}

void require_not_output(const Edit& edit) {
  if (edit.stage().is_output) {
    edit.refuse(
        "{} is an output, so all of it is stored in the caller's array. Use cache_write, "
        "and apply this to the new stage.",
        edit.stage().name);
  }
}

// The stage, which is about to get a choice about its buffer.
StageState& stored_stage(const Edit& edit) {
  require_not_output(edit);
  if (scan_of(edit.state, edit.stage_index()) != nullptr) {
    edit.refuse(
        "a scan's results are stored as they are declared. Apply this to a previous state, or to a "
        "cache_read of the result.");
  }
  if (edit.stage().is_inlined) {
    edit.refuse("{} is inlined, so it has no buffer. Call compute_root on it first.",
                edit.stage().name);
  }
  return edit.stage();
}

}  // namespace

void compute_root(const Edit& edit) {
  StageState& stage = edit.stage();
  if (const auto& at = stage.attachment) {
    std::erase(edit.state.stages[at->stage].axes[at->axis].attached, edit.stage_index());
  }
  stage.attachment.reset();
  stage.is_inlined = false;
}

void compute_at(const Edit& edit) {
  require_not_output(edit);
  require_free_of_scan(edit, edit.stage_index());
  if (edit.stage().definition.is<ir::Scatter>()) {
    edit.refuse("a scatter cannot compute just a part of its result. Leave it at the root.");
  }
  const size_t consumer = edit.stage_of(edit.other(0));
  const size_t loop = edit.owner().loops[edit.position(0)];
  if (!depends_on(edit.state, consumer, edit.stage_index())) {
    edit.refuse("{} does not read {}. Choose a loop of a stage that does.", edit.owner().name,
                edit.stage().name);
  }
  compute_root(edit);
  edit.stage().attachment = {consumer, loop, edit.origin};
  edit.owner().axes[loop].attached.push_back(edit.stage_index());
}

void compute_inline(const Edit& edit) {
  StageState& stage = edit.stage();
  if (stage.is_output) edit.refuse("{} is an output, so it must be stored.", stage.name);
  require_free_of_scan(edit, edit.stage_index());
  if (stage.definition.reduction()) {
    edit.refuse(
        "{} is a reduction, which needs loops of its own. Use compute_at on its reader's "
        "innermost loop instead.",
        stage.name);
  }
  auto work = work_on_loops(edit.state, stage);
  if (stage.layout || stage.row_padding != 0) work = "its buffer has a layout";
  if (stage.pipeline_depth > 1) work = "it is pipelined";
  if (work) edit.refuse("{}, and that would be lost. Inline it or schedule it, not both.", *work);
  compute_root(edit);
  stage.is_inlined = true;
}

void set_scope(const Edit& edit) {
  const Scope scope = edit.scope();
  if (scope == edit.stage().scope) return;
  stored_stage(edit).scope = scope;
  edit.stage().storage_origin = edit.origin;
}

void store_as(const Edit& edit) {
  StageState& stage = stored_stage(edit);
  if (stage.definition.is<ir::Scatter>()) {
    edit.refuse("a scatter's loops are not its dimensions. Lay out a cache_read of it instead.");
  }
  if (!covers_spatial_roots(stage, edit.step.axes)) {
    edit.refuse("list each spatial axis exactly once: itself, or all the parts it was split into.");
  }
  if (edit.step.axes.size() > ir::kMaxRank) {
    edit.refuse("a buffer has at most {} dimensions. List axes that were split less.",
                ir::kMaxRank);
  }
  stage.layout = edit.step.axes;
  stage.storage_origin = edit.origin;
}

void stream_stores(const Edit& edit) {
  StageState& stage = edit.stage();
  if (!stage.is_output || stage.definition.reduction()) {
    edit.refuse(
        "only an output that is a map is written once and not read soon after. For a reduction, "
        "use cache_write first.");
  }
  stage.is_streamed = true;
}

void pad_rows(const Edit& edit) {
  StageState& stage = stored_stage(edit);
  if (stage.definition.shape.empty()) edit.refuse("{} has rank 0, so it has no rows.", stage.name);
  constexpr int64_t kMostPadding = 1 << 20;
  stage.row_padding = edit.number(0, 0, kMostPadding, "the padding");
  stage.storage_origin = edit.origin;
}

void pipeline(const Edit& edit) {
  StageState& stage = stored_stage(edit);
  if (stage.definition.is<ir::Scatter>())
    edit.refuse("a scatter cannot run ahead. Pipeline a cache of its input.");
  if (!stage.results[0]->steps.empty())
    edit.refuse("a stage of a scan's step cannot run ahead. Pipeline a cache of its input.");
  const bool is_bulk = edit.step.primitive == Primitive::PipelineBulk;
  if (is_bulk && !stage.definition.is<ir::Map>())
    edit.refuse("a loader copies, and computes no reduction. Use pipeline.");
  if (const auto work = is_bulk ? work_on_loops(edit.state, stage) : std::nullopt)
    edit.refuse("{}, but the loader has loops of its own. Leave them alone, or use pipeline.",
                *work);
  constexpr int64_t kDeepest = 16;
  stage.pipeline_depth = edit.number(0, 2, kDeepest, "the depth");
  stage.is_bulk = is_bulk;
  stage.storage_origin = edit.origin;
}

}  // namespace tenter::scheduling
