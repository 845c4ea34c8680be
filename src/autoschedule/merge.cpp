#include "autoschedule/merge.h"

#include <algorithm>

#include "analysis/estimate.h"
#include "analysis/reads.h"
#include "ir/arith/simplify.h"
#include "ir/walk.h"
#include "tenter/error.h"

namespace tenter::autoschedule {
namespace {

using ir::Definition;

// Takes a step if its primitive allows it. A refusal leaves the schedule as it was.
bool try_step(const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const ScheduleError&) {
    return false;
  }
}

// Whether a reader's indices only permute, split and join those of `producer`.
bool is_rearrangement(const Definition& reader, const Expr& read, const Definition& producer) {
  const arith::Facts facts = analysis::facts_of_elements(reader);
  const Tuple indices = arith::simplify(read->args, facts);
  // A split by the divisor makes the digits of an axis plain again.
  const auto is_plain = [&](const Expr& e) {
    const bool divides = e->op == ir::Op::Div || e->op == ir::Op::Mod;
    return !divides ||
           (ir::is_axis(e->args[0]) && e->args[1].as_int() && analysis::has_plain_bounds(producer));
  };
  return analysis::estimate(reader.shape) == analysis::estimate(producer.shape) &&
         std::ranges::all_of(ir::post_order(indices), is_plain);
}

// The tensors that a map reads or writes element for element.
std::vector<Tensor> streams_of(const scheduling::StageState& stage, const Definition& map) {
  std::vector<Tensor> streams = stage.results;
  for (const Expr& read : analysis::reads_in(map)) {
    if (std::ranges::equal(read->args, map.axes, ir::ByIdentity()))
      streams.push_back(read->tensor());
  }
  return streams;
}

}  // namespace

void box_triangles(Schedule& schedule, const Freedoms& freedoms) {
  for (const size_t s : schedule->order) {
    const scheduling::StageState& stage = schedule->stages[s];
    if (!freedoms.may_schedule(s) || !stage.definition.is<ir::Reduce>()) continue;
    const ir::ExprSet spatial(stage.definition.axes.begin(), stage.definition.axes.end());
    const bool has_remainder = !ir::find_all(stage.definition.expressions(), ir::Op::Mod).empty();
    for (const ir::Domain& domain : std::vector(stage.definition.reduction()->domain)) {
      if (has_remainder && try_step([&] { schedule[stage.results[0]].tighten(domain.axis); }))
        continue;
      // A window would get far more terms, also one that is clamped at an edge.
      if (domain.begin->contains(ir::Op::Max)) continue;
      const Expr extent = arith::simplify(domain.extent, arith::Facts());
      if (ir::uses_any(domain.begin, spatial) && ir::uses_any(extent, spatial))
        try_step([&] { schedule[stage.results[0]].rebase(domain.axis); });
    }
  }
}

void fuse_epilogues(Schedule& schedule, const Freedoms& freedoms) {
  const Dataflow flow(*schedule.operator->());
  // Of two reductions that meet in one map, the later goes into it.
  for (auto s = schedule->order.rbegin(); s != schedule->order.rend(); ++s) {
    const scheduling::StageState& stage = schedule->stages[*s];
    if (!freedoms.may_move(*s) || !stage.definition.reduction() || stage.is_output ||
        flow.readers[*s].size() != 1)
      continue;
    const size_t reader = flow.readers[*s][0];
    if (!freedoms.may_schedule(reader) || schedule->stages[reader].definition.reduction()) continue;
    const Definition& map = *flow.definitions[reader];
    const Tuple reads = analysis::reads_in(map);
    const auto read = std::ranges::find_if(
        reads, [&](const Expr& e) { return std::ranges::count(stage.results, e->tensor()) > 0; });
    if (is_rearrangement(map, *read, stage.definition))
      try_step([&] {
        schedule[schedule->stages[reader].results[0]].inline_reduction((*read)->tensor());
      });
  }
}

void fuse_siblings(Schedule& schedule, const Freedoms& freedoms) {
  // More results than this would compete for the store buffers and the prefetchers.
  constexpr size_t kMostResults = 6;
  // Looking no further keeps the time linear.
  constexpr size_t kFarthest = 64;
  const Dataflow flow(*schedule.operator->());
  struct Last {
    Tensor sibling;
    size_t turn;
  };
  std::unordered_map<Tensor, Last> last_with;
  const std::vector<size_t> order = schedule->order;
  for (size_t turn = 0; turn < order.size(); ++turn) {
    const size_t s = order[turn];
    const scheduling::StageState& stage = schedule->stages[s];
    if (!freedoms.may_move(s) || !stage.is_output || stage.definition.reduction()) continue;
    const Tensor own = stage.results[0];
    const std::vector<Tensor> streams = streams_of(stage, *flow.definitions[s]);
    for (const Tensor& stream : streams) {
      const auto [last, is_new] = last_with.try_emplace(stream, Last{own, turn});
      const Last other = std::exchange(last->second, {own, turn});
      const scheduling::StageState& sibling =
          schedule->stages[schedule->stage_index.at(other.sibling)];
      if (&sibling != &stage && turn - other.turn <= kFarthest &&
          stage.results.size() + sibling.results.size() <= kMostResults)
        try_step([&] { schedule[own].compute_with(other.sibling); });
    }
  }
}

}  // namespace tenter::autoschedule
