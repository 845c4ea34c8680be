// A schedule as C++ that repeats its steps.
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>
#include <set>

#include "schedule/primitives.h"
#include "support/c_string.h"
#include "support/deep_stack.h"
#include "tenter/schedule.h"

namespace tenter {
namespace {

using scheduling::Primitive;
using scheduling::PrimitiveRow;
using scheduling::StageState;
using scheduling::State;
using scheduling::Step;

// Replays a trace, and writes each step as the call that makes it.
class CppWriter {
 public:
  explicit CppWriter(const State& finished) : state_(scheduling::initial_state(finished.outputs)) {
    for (const Step& step : finished.trace) write(step);
  }

  std::string text;

 private:
  using Kind = PrimitiveRow::Kind;

  void write(const Step& step) {
    const PrimitiveRow& row = row_of(step.primitive);
    const size_t owner = row.kind == Kind::ConsumersLoops ? step.others[0] : step.tensor;
    const std::string subject = tensor(step.tensor);
    std::vector<std::string> axes, others;
    for (const size_t other : step.others) others.push_back(tensor(other));
    for (const size_t place : step.axes) axes.push_back(axis(owner, place));
    const std::string rest = arguments(step, axes, others);
    if (row.kind == Kind::OwnLoops || row.kind == Kind::ConsumersLoops) {
      call_on_stage(step, fmt::format("s[{}].{}({});\n", subject, row.name, rest));
    } else {
      call_on_schedule(step, fmt::format("s.{}({}, {});\n", row.name, subject, rest));
    }
  }

  // Applies `step`, and writes `call` with a name for each axis that it returns.
  void call_on_stage(const Step& step, const std::string& call) {
    const size_t known = stage(step.tensor).axes.size();
    apply(state_, step);
    std::vector<std::string> made;
    // The axes that inline_reduction adds are roots, which the call does not return.
    const bool returns_axes = step.primitive != Primitive::InlineReduction;
    for (size_t a = known; returns_axes && a < stage(step.tensor).axes.size(); ++a)
      made.push_back(name_axis(step.tensor, a));
    if (made.size() == 1) text += fmt::format("auto {} = ", made[0]);
    if (made.size() > 1) text += fmt::format("auto [{}] = ", fmt::join(made, ", "));
    text += call;
  }

  // The same, with a name for the tensor that it returns. Names that it makes stale are forgotten.
  void call_on_schedule(const Step& step, const std::string& call) {
    const Kind kind = row_of(step.primitive).kind;
    const size_t added = state_.tensors.size();
    apply(state_, step);
    const bool returns_added =
        kind == Kind::NewInput || (kind == Kind::NewStage && step.primitive != Primitive::Carry &&
                                   stage(step.tensor).results.size() == 1);
    if (returns_added) text += fmt::format("auto {} = ", name_tensor(added));
    text += call;
    if (kind == Kind::NewVersion) {
      tensors_.clear();
      axes_.clear();
    } else if (kind == Kind::NewStage && step.primitive != Primitive::Recompute) {
      const StageState& old = stage(step.tensor);  // it has new roots
      std::erase_if(axes_, [&](const auto& entry) {
        return entry.first.first == index_of(step.tensor) &&
               (old.relations.empty() || entry.first.second >= old.axes.size());
      });
    }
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

  // The variable for a tensor, which is declared on first use.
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

  // The same for an axis. Only a root can be undeclared, and all of its kind are declared with it.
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

}  // namespace tenter
