// A schedule as text: a tree of loops, and C++ that repeats its steps.
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <ostream>
#include <ranges>
#include <set>

#include "ir/print.h"
#include "schedule/primitives.h"
#include "schedule/scans.h"
#include "support/c_string.h"
#include "support/deep_stack.h"
#include "tenter/schedule.h"

namespace tenter {
namespace {

using scheduling::AxisState;
using scheduling::Primitive;
using scheduling::PrimitiveRow;
using scheduling::StageState;
using scheduling::State;
using scheduling::Step;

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

void print_tree(const State& state, const StageState& stage, std::string indent, std::string& out) {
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
  out += fmt::format("{}{}{}\n", indent, ir::printable(stage.name), notes);
  if (stage.is_inlined) return;
  const std::vector<size_t> carried = carried_loops(stage);
  for (const size_t place : stage.loops) {
    const AxisState& loop = stage.axes[place];
    if (!scheduling::is_frame(stage, place)) indent += "  ";
    // An attached stage's extents are known only once its region is.
    const std::string range = stage.attachment ? "" : " in 0.." + to_string(loop.axis.extent());
    if (!scheduling::is_frame(stage, place))
      out += fmt::format("{}{}{} {}{}\n", indent, loop_keyword(loop),
                         std::ranges::count(carried, place) > 0
                             ? "carry"
                             : kAxisKeywords.at(static_cast<size_t>(loop.axis_kind)),
                         ir::printable(loop.axis.name()), range);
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

// Replays a trace, and writes each step as the call that makes it.
class CppWriter {
 public:
  explicit CppWriter(const State& finished) : state_(scheduling::initial_state(finished.outputs)) {
    for (const Step& step : finished.trace) write(step);
  }

  std::string text;

 private:
  void write(const Step& step) {
    const PrimitiveRow& row = row_of(step.primitive);
    const bool is_restart = row.kind == PrimitiveRow::Kind::NewVersion;
    const bool is_input = row.kind == PrimitiveRow::Kind::NewInput;
    const bool is_dataflow = is_restart || is_input || row.kind == PrimitiveRow::Kind::NewStage;
    const size_t owner =
        row.kind == PrimitiveRow::Kind::ConsumersLoops ? step.others[0] : step.tensor;
    const std::string subject = tensor(step.tensor);
    std::vector<std::string> axes, others;
    for (const size_t other : step.others) others.push_back(tensor(other));
    for (const size_t place : step.axes) axes.push_back(axis(owner, place));
    const std::string call = fmt::format("{}({}{})", row.name, is_dataflow ? subject + ", " : "",
                                         arguments(step, axes, others));

    const size_t tensors = state_.tensors.size(),
                 known = is_dataflow ? 0 : stage(step.tensor).axes.size();
    apply(state_, step);
    if (is_restart) {
      text += fmt::format("s.{};\n", call);
      tensors_.clear();
      axes_.clear();
      return;
    }
    if (is_dataflow) {
      const bool is_first_result = is_input || (step.primitive != Primitive::Carry &&
                                                stage(step.tensor).results.size() == 1);
      text += is_first_result ? fmt::format("auto {} = s.{};\n", name_tensor(tensors), call)
                              : fmt::format("s.{};\n", call);
      // These give the old stage new roots.
      if (is_input || step.primitive == Primitive::Recompute) return;
      const StageState& old = stage(step.tensor);
      std::erase_if(axes_, [&](const auto& entry) {
        return entry.first.first == index_of(step.tensor) &&
               (old.relations.empty() || entry.first.second >= old.axes.size());
      });
      return;
    }
    std::vector<std::string> made;
    // The axes that inline_reduction adds are roots, which the call does not return.
    const bool returns_axes = step.primitive != Primitive::InlineReduction;
    for (size_t a = known; returns_axes && a < stage(step.tensor).axes.size(); ++a)
      made.push_back(name_axis(step.tensor, a));
    const std::string names = fmt::format("{}", fmt::join(made, ", "));
    text += fmt::format("{}s[{}].{};\n",
                        made.empty()       ? ""
                        : made.size() == 1 ? "auto " + names + " = "
                                           : "auto [" + names + "] = ",
                        subject, call);
  }

  static std::string arguments(const Step& step, const std::vector<std::string>& axes,
                               const std::vector<std::string>& others) {
    const PrimitiveRow& row = row_of(step.primitive);
    std::vector<std::string> numbers;
    for (const int64_t number : step.numbers) numbers.push_back(std::to_string(number));
    if (row.last_number != nullptr) numbers.back() = row.last_number(step.numbers.back());
    const auto list = [](const auto& names) { return fmt::to_string(fmt::join(names, ", ")); };
    return fmt::format(fmt::runtime(row.printed), fmt::arg("axes", list(axes)),
                       fmt::arg("numbers", list(numbers)), fmt::arg("tensors", list(others)),
                       fmt::arg("axis_list", "{" + list(axes) + "}"),
                       fmt::arg("tensor_list", "{" + list(others) + "}"));
  }

  size_t index_of(size_t tensor) const { return state_.stage_index.at(state_.tensors[tensor]); }
  const StageState& stage(size_t tensor) const { return state_.stages[index_of(tensor)]; }

  std::string tensor(size_t place) {
    if (tensors_.contains(place)) return tensors_.at(place);
    const std::vector<Tensor>& all = state_.tensors;
    const std::string& name = all[place].name();
    std::string arguments = support::c_string(name);
    if (name.find('\0') != std::string::npos)
      arguments = fmt::format("{{{}, {}}}", arguments, name.size());
    if (std::ranges::count(all, name, &Tensor::name) > 1) {
      const auto before = all | std::views::take(place);
      arguments += fmt::format(", {}", std::ranges::count(before, name, &Tensor::name));
    }
    text += fmt::format("auto {} = s.tensor({});\n", name_tensor(place), arguments);
    return tensors_.at(place);
  }

  // Only a root can be without a name, and the roots of its kind are named with it.
  std::string axis(size_t owner, size_t place) {
    if (!axes_.contains({index_of(owner), place})) {
      const bool is_reduce = stage(owner).axes[place].is_reduce();
      std::vector<std::string> names;
      for (const size_t root : stage(owner).roots) {
        if (stage(owner).axes[root].is_reduce() == is_reduce)
          names.push_back(name_axis(owner, root));
      }
      text += fmt::format("auto [{}] = s[{}].{}axes<{}>();\n", fmt::join(names, ", "),
                          tensors_.at(owner), is_reduce ? "reduce_" : "", names.size());
    }
    return axes_.at({index_of(owner), place});
  }

  std::string name_tensor(size_t place) {
    return tensors_[place] = identifier(state_.tensors[place].name() + "_t");
  }

  std::string name_axis(size_t owner, size_t place) {
    return axes_[{index_of(owner), place}] =
               identifier(stage(owner).name + "_" + stage(owner).axes[place].axis.name() + "_");
  }

  // Its suffix keeps a name from being a keyword, a macro or one of the user's variables.
  std::string identifier(const std::string& wish) {
    std::string name;
    for (const char c : wish) {
      const bool is_plain = std::isalnum(static_cast<unsigned char>(c)) != 0 && c > 0;
      if (is_plain || (!name.empty() && name.back() != '_')) name += is_plain ? c : '_';
    }
    if (name.empty() || std::isdigit(name[0]) != 0) name = "n" + name;
    std::string unique = name;
    for (int n = 2; !taken_.insert(unique).second; ++n) unique = name + std::to_string(n);
    return unique;
  }

  State state_;
  std::map<size_t, std::string> tensors_;
  std::map<std::pair<size_t, size_t>, std::string> axes_;
  std::set<std::string> taken_{"s", "t", "te"};
};

}  // namespace

std::string Schedule::to_cpp() const {
  return support::on_deep_stack([&] { return CppWriter(*state_).text; });
}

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
