// A schedule as text: a tree of stages and loops.
#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>
#include <ranges>

#include "ir/print.h"
#include "schedule/primitives.h"
#include "schedule/scans.h"
#include "support/deep_stack.h"
#include "tenter/schedule.h"

namespace tenter {
namespace {

using scheduling::AxisState;
using scheduling::StageState;
using scheduling::State;

constexpr std::array kAxisKeywords{"for", "reduce", "step"};  // in the order of AxisKind

std::string loop_keyword(const AxisState& loop) {
  switch (loop.kind) {
    case ir::LoopKind::Serial: return "";
    case ir::LoopKind::Parallel: return "parallel ";
    case ir::LoopKind::Vector: return "vectorize ";
    case ir::LoopKind::Unrolled:
    case ir::LoopKind::UnrollHint: return "unroll ";
    case ir::LoopKind::Matrix: return "tensorize ";
    case ir::LoopKind::Bound: break;
  }
  return fmt::format("bind({}) ", ir::name_of(loop.binding));
}

// What follows a stage's name.
std::string notes_on(const StageState& stage) {
  std::string notes = stage.is_inlined ? " (inlined)" : "";
  if (stage.scope != Scope::Global) notes += fmt::format(" in {}", ir::name_of(stage.scope));
  if (stage.layout) {
    std::vector<std::string> names;
    for (const size_t axis : *stage.layout)
      names.push_back(ir::printable(stage.axes[axis].axis.name()));
    notes += fmt::format(" stored as [{}]", fmt::join(names, ", "));
  }
  if (stage.block_terms) notes += fmt::format(" in blocks of {} terms", *stage.block_terms);
  if (stage.is_streamed) notes += " streamed";
  if (stage.row_padding != 0) notes += fmt::format(" with rows padded by {}", stage.row_padding);
  if (stage.pipeline_depth > 1)
    notes +=
        fmt::format(" in a {}pipeline of {}", stage.is_bulk ? "bulk " : "", stage.pipeline_depth);
  if (stage.on_warpgroup) notes += " on a warpgroup";
  if (stage.persistence) notes += " on " + ir::to_string(*stage.persistence);
  return notes;
}

void print_tree(const State& state, const StageState& stage, std::string indent, std::string& out) {
  out += fmt::format("{}{}{}\n", indent, ir::printable(stage.name), notes_on(stage));
  if (stage.is_inlined) return;
  const std::vector<size_t> carried = carried_loops(stage);
  for (const size_t place : stage.loops) {
    const AxisState& loop = stage.axes[place];
    if (!scheduling::is_frame(stage, place)) {
      indent += "  ";
      const char* role = std::ranges::count(carried, place) > 0
                             ? "carry"
                             : kAxisKeywords.at(static_cast<size_t>(loop.axis_kind));
      // An attached stage's extents are known only once its region is.
      const std::string range = stage.attachment ? "" : " in 0.." + to_string(loop.axis.extent());
      out += fmt::format("{}{}{} {}{}\n", indent, loop_keyword(loop), role,
                         ir::printable(loop.axis.name()), range);
    }
    if (loop.attached.empty()) continue;
    for (const size_t inner : state.order) {
      if (std::ranges::find(loop.attached, inner) != loop.attached.end())
        print_tree(state, state.stages[inner], indent + "  ", out);
    }
  }
}

// A reduction that has been inlined into its only reader is left out.
void print_stages(const State& written, const std::string& indent, std::string& out) {
  const State state = scheduling::with_steps_attached(written);
  std::vector<bool> is_read(state.stages.size());
  for (const size_t s : state.order | std::views::reverse) {
    is_read[s] = is_read[s] || scheduling::makes_output(state, s);
    if (!is_read[s]) continue;
    for (const size_t producer : scheduling::producers_of(state, s)) is_read[producer] = true;
  }
  for (const size_t s : state.order) {
    const StageState& stage = state.stages[s];
    if (!stage.attachment && (is_read[s] || stage.is_output)) print_tree(state, stage, indent, out);
  }
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  return support::on_deep_stack([&] {
    std::string out;
    for (const auto& [condition, version] : schedule->versions) {
      out += fmt::format("where {}:\n", to_string(condition));
      print_stages(*version, "  ", out);
    }
    if (!schedule->versions.empty()) out += "otherwise:\n";
    print_stages(*schedule.operator->(), schedule->versions.empty() ? "" : "  ", out);
    return out;
  });
}

std::ostream& operator<<(std::ostream& out, const Schedule& schedule) {
  return out << to_string(schedule);
}

}  // namespace tenter
