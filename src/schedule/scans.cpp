// Which stages belong to a scan, where they are computed, and how a scan may be cut into tiles.
#include "schedule/scans.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/arith/facts.h"
#include "ir/scan.h"
#include "ir/walk.h"
#include "schedule/relations.h"
#include "support/errors.h"

namespace tenter::scheduling {
namespace {

bool is_previous(const StageState& stage) {
  return stage.results[0]->kind == ir::Operation::Kind::Previous;
}

// Follows one index from a state back through the step, to the previous states and their own steps.
class IndexFollower {
 public:
  IndexFollower(const State& state, const ScanState& scan) : state_(state) {
    for (const ScanState::Member& member : scan.members) {
      if (const auto* own = std::get_if<ir::Scan>(&state.stages[member.stage].definition.kind))
        replaced_by_.emplace(state.stage_index.at(own->previous), member);
    }
    for (const size_t s : state.order) {
      const StageState& stage = state.stages[s];
      const auto is_dependent = [&](const Tensor& input) { return depends_on_state(input); };
      if (ir::is_in_step(stage.results[0], scan.step) &&
          (holds_state(stage) || std::ranges::any_of(stage.definition.inputs(), is_dependent))) {
        dependent_.insert(s);
      }
    }
  }

  // Whether each index along `dimension` of `stage` needs only the same index of the states.
  bool follow(size_t stage, size_t dimension, Dimensions& found) const {
    const auto [known, is_new] = found.try_emplace(stage, dimension);
    if (!is_new) return known->second == dimension;
    if (const auto next = replaced_by_.find(stage); next != replaced_by_.end()) {
      const auto [member, position] = next->second;
      return follow(member, dimension < position ? dimension : dimension + 1, found);
    }
    const Definition& definition = state_.stages[stage].definition;
    if (dependent_.contains(stage) &&
        (definition.is<ir::Scatter>() || holds_state(state_.stages[stage])))
      return false;  // a scatter and an inner scan are computed whole
    if (definition.carry() && definition.carry()->dimension == dimension) return false;
    const auto is_index = [&](const Expr& e) { return e.same_as(definition.axes[dimension]); };
    for (const Expr& read : ir::find_all(definition.expressions(), ir::Op::Read)) {
      if (!depends_on_state(read->tensor())) continue;
      const auto index = std::ranges::find_if(read->args, is_index);
      if (index == read->args.end() ||
          !follow(state_.stage_index.at(read->tensor()), index - read->args.begin(), found)) {
        return false;
      }
    }
    return true;
  }

 private:
  bool depends_on_state(const Tensor& tensor) const {
    const auto found = state_.stage_index.find(tensor);
    return found != state_.stage_index.end() && dependent_.contains(found->second);
  }

  const State& state_;
  std::unordered_map<size_t, ScanState::Member> replaced_by_;  // for each previous state
  std::unordered_set<size_t> dependent_;  // the stages of the step that depend on those
};

// The part of an axis that runs inside the loops over the steps.
struct InnerPart {
  enum class Kind : uint8_t { None, Run, All };  // a Run is some neighbouring indices
  Kind kind = Kind::None;
  std::vector<size_t> axes = {};  // whose extents multiply to its length
};

// Nothing if that part of the split axis is not a run of neighbours that no other tile has.
std::optional<InnerPart> inner_part(const StageState& lead, const Split& split,
                                    const std::vector<InnerPart>& parts) {
  using Kind = InnerPart::Kind;
  const auto first =
      std::ranges::find_if(split.parts, [&](size_t p) { return parts[p].kind != Kind::None; });
  if (first == split.parts.end()) return InnerPart{};
  InnerPart whole{Kind::Run, parts[*first].axes};
  if (first != split.parts.begin() && parts[*first].kind == Kind::Run) {
    Shape extents;
    for (const size_t axis : whole.axes) extents.push_back(lead.axes[axis].axis.extent());
    if (!arith::Facts().proves(lead.axes[*first].axis.extent() % ir::product(extents) == 0))
      return std::nullopt;
  }
  for (const size_t part : std::ranges::subrange(first + 1, split.parts.end())) {
    if (parts[part].kind != Kind::All) return std::nullopt;
    whole.axes.push_back(part);
  }
  const bool is_all = first == split.parts.begin() && parts[*first].kind == Kind::All;
  return is_all ? InnerPart{Kind::All, {split.parent}} : whole;
}

// The inner part of each of the lead's axes.
std::vector<InnerPart> inner_parts(const StageState& lead, const std::string& origin) {
  using Kind = InnerPart::Kind;
  std::vector<InnerPart> parts(lead.axes.size());
  const auto last = std::ranges::find(lead.loops, lead.ordered_loops().back());
  for (auto loop = lead.loops.begin(); loop != lead.loops.end(); ++loop) {
    if (loop > last || lead.axes[*loop].kind == ir::LoopKind::Vector)
      parts[*loop] = {Kind::All, {*loop}};
  }
  for (const Relation& relation : lead.relations | std::views::reverse) {
    const auto* split = std::get_if<Split>(&relation);
    const std::optional<InnerPart> part =
        split != nullptr ? inner_part(lead, *split, parts) : parts[outputs_of(relation)[0]];
    if (!part || (split == nullptr && part->kind == Kind::Run)) {
      refuse<ScheduleError>(
          "{}: the loops outside the steps do not cut {} into boxes. Move outside only the outer "
          "parts of an axis that is not fused, split by factors that divide each other.",
          origin, lead.axes[inputs_of(relation)[0]].axis.name());
    }
    for (const size_t axis : inputs_of(relation))
      parts[axis] = part->kind == Kind::All ? InnerPart{Kind::All, {axis}} : *part;
  }
  return parts;
}

void attach(State& state, size_t stage, size_t lead, size_t loop) {
  const std::string origin =
      fmt::format("stage {}, in the scan {}", state.stages[stage].name, state.stages[lead].name);
  state.stages[stage].attachment = {lead, loop, origin};
  state.stages[lead].axes[loop].attached.push_back(stage);
}

}  // namespace

const ScanState* scan_of(const State& state, size_t stage) {
  const auto found = std::ranges::find_if(state.scans, [&](const ScanState& scan) {
    return std::ranges::count(scan.members, stage, &ScanState::Member::stage) > 0;
  });
  return found == state.scans.end() ? nullptr : &*found;
}

const ScanState* scan_led_by(const State& state, size_t stage) {
  const ScanState* scan = scan_of(state, stage);
  return scan != nullptr && scan->lead() == stage ? scan : nullptr;
}

const ScanState& scan_over(const State& state, const Axis& step) {
  for (const ScanState& scan : state.scans) {
    if (scan.step.same_as(step)) return scan;
  }
  internal_error(fmt::format("axis {} is used outside its loop", step.name()));
}

bool holds_state(const StageState& stage) {
  return stage.definition.is<ir::Scan>() || is_previous(stage);
}

bool makes_output(const State& state, size_t stage) {
  const ScanState* scan = scan_led_by(state, stage);
  const auto is_output = [&](size_t each) { return state.stages[each].is_output; };
  return scan == nullptr ? is_output(stage)
                         : std::ranges::any_of(scan->members, is_output, &ScanState::Member::stage);
}

std::vector<Axis> steps_around(const StageState& stage) {
  std::vector<Axis> steps = stage.results[0]->steps;
  if (is_previous(stage)) steps.pop_back();
  return steps;
}

std::vector<size_t> producers_of(const State& state, size_t stage, const Definition& definition) {
  std::vector<size_t> producers;
  for (const Tensor& input : definition.inputs()) {
    const auto found = state.stage_index.find(input);
    if (found == state.stage_index.end()) continue;
    producers.push_back(found->second);
    if (const ScanState* scan = scan_of(state, found->second)) producers.push_back(scan->lead());
  }
  if (const ScanState* scan = scan_led_by(state, stage)) {
    for (const ScanState::Member& member : scan->members | std::views::drop(1))
      producers.push_back(member.stage);
  }
  if (const auto* scan = std::get_if<ir::Scan>(&definition.kind))
    producers.push_back(state.stage_index.at(scan->previous));
  return producers;
}

std::vector<size_t> producers_of(const State& state, size_t stage) {
  return producers_of(state, stage, state.stages[stage].definition);
}

std::optional<Dimensions> independent_dimensions(const State& state, const ScanState& scan,
                                                 size_t dimension) {
  const IndexFollower follower(state, scan);
  const Expr& extent = state.stages[scan.lead()].definition.shape[dimension];
  Dimensions found;
  if (!follower.follow(scan.lead(), dimension, found)) return std::nullopt;
  // A member that the lead does not need may match along any dimension of that extent.
  for (const auto& [stage, position] : scan.members) {
    const Shape& shape = state.stages[stage].definition.shape;
    const auto fits = [&](size_t d) {
      return d != position && arith::Facts().proves(shape[d] == extent);
    };
    for (size_t d = 0; d < shape.size() && !found.contains(stage); ++d) {
      if (Dimensions more = found; fits(d) && follower.follow(stage, d, more))
        found = std::move(more);
    }
    if (!found.contains(stage) || !fits(found.at(stage))) return std::nullopt;
  }
  return found;
}

std::vector<Cut> cuts_of(const State& state, const ScanState& scan, const StageState& lead,
                         const std::string& origin) {
  const std::vector<InnerPart> parts = inner_parts(lead, origin);
  std::vector<Cut> cuts;
  std::set<std::pair<size_t, size_t>> taken;
  for (size_t d = 0; d < lead.roots.size(); ++d) {
    const InnerPart& part = parts[lead.roots[d]];
    if (d == scan.members[0].position || part.kind == InnerPart::Kind::All ||
        lead.definition.shape[d].as_int() == 1)
      continue;
    const std::optional<Dimensions> dimensions = independent_dimensions(state, scan, d);
    const auto is_free = [&](const ScanState::Member& member) {
      return taken.emplace(member.stage, dimensions->at(member.stage)).second;
    };
    if (!dimensions || !std::ranges::all_of(scan.members, is_free)) {
      refuse<ScheduleError>(
          "{0}: {1} lies outside the steps, but a step reads other indices of a state along {1} "
          "than it writes, or some state has no such dimension. Keep {1} inside the steps.",
          origin, lead.definition.axes[d].name());
    }
    cuts.push_back({*dimensions, part.axes});
  }
  return cuts;
}

bool is_frame(const StageState& stage, size_t loop) {
  const auto makes_it = [&](const Relation& r) {
    return std::ranges::count(outputs_of(r), loop) > 0;
  };
  return std::ranges::count(stage.roots, loop) == 0 &&
         std::ranges::none_of(stage.relations, makes_it);
}

State with_steps_attached(State state) {
  for (const ScanState& scan : state.scans) {
    StageState& lead = state.stages[scan.lead()];
    // Lanes run together, so they take each step together.
    const auto lanes = std::ranges::find(lead.loops, ir::LoopKind::Vector,
                                         [&](size_t l) { return lead.axes[l].kind; });
    if (lanes < std::ranges::find(lead.loops, lead.ordered_loops().back()))
      std::rotate(lanes, lanes + 1, lead.loops.end());
    if (lead.loops[0] == lead.ordered_loops()[0]) {
      lead.loops = ir::inserted(lead.loops, 0, lead.axes.size());
      lead.axes.push_back(
          {ir::make_axis("frame", ir::constant(i64, 0), ir::constant(i64, 1)), AxisKind::Spatial});
    }
  }
  for (const size_t s : state.order) {
    const StageState& stage = state.stages[s];
    const std::vector<Axis>& steps = stage.results[0]->steps;
    const ScanState* scan = scan_of(state, s);
    if (scan == nullptr || scan->lead() == s)
      scan = steps.empty() ? nullptr : &scan_over(state, steps.back());
    if (scan == nullptr || stage.attachment || stage.is_inlined) continue;
    const StageState& lead = state.stages[scan->lead()];
    const std::vector<size_t> ordered = lead.ordered_loops();
    attach(state, s, scan->lead(),
           is_previous(stage) ? std::ranges::find(lead.loops, ordered[0])[-1] : ordered.back());
  }
  return state;
}

void require_free_of_scan(const Edit& edit, size_t stage) {
  const StageState& own = edit.state.stages[stage];
  if (is_previous(own)) {
    edit.refuse(
        "{} is kept from step to step, just outside the loop over the steps. Reorder the loops of "
        "the scan's first result instead.",
        own.name);
  }
  if (scan_of(edit.state, stage) != nullptr) {
    edit.refuse(
        "{} is computed a step at a time, in the loops of its scan. Schedule the stages of the "
        "step instead, or bring a reader into those loops with compute_with.",
        own.name);
  }
}

}  // namespace tenter::scheduling
