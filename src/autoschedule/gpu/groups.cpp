// A stage joins its readers' kernel if, whichever way the root reaches it, the root's row alone
// says which element is read. That covers an epilogue, where each element is a row, and a chain
// such as softmax, where a row has columns.
#include <algorithm>

#include "autoschedule/gpu/common.h"
#include "autoschedule/gpu/kernels.h"
#include "ir/walk.h"

namespace tenter::autoschedule::gpu {
namespace {

// How a stage is read: by which group, if by just one, and at which axis of its root or constant in
// each dimension, if always at the same.
struct Use {
  std::optional<size_t> group;
  std::vector<std::optional<Expr>> at;

  void meet(const Use& other) {
    if (group != other.group) group.reset();
    for (size_t d = 0; d < at.size(); ++d) {
      if (at[d] && !(other.at[d] && at[d]->same_as(*other.at[d]))) at[d].reset();
    }
  }
};

class Grouper {
 public:
  explicit Grouper(const Sketch& sketch)
      : state_(*sketch.s.operator->()),
        freedoms_(sketch.freedoms),
        machine_(sketch.machine),
        uses_(state_.stages.size()) {}

  std::vector<Group> run() {
    for (auto place = state_.order.rbegin(); place != state_.order.rend(); ++place) {
      const scheduling::StageState& stage = state_.stages[*place];
      std::optional<Use>& use = uses_[*place];
      const bool is_settled = !stage.is_inlined && !freedoms_.may_schedule(*place);
      if (!use && !stage.is_output && !is_settled) continue;
      if (is_settled) {
        use = Use{std::nullopt, {stage.definition.axes.begin(), stage.definition.axes.end()}};
      } else if (!stage.is_inlined &&
                 (stage.is_output || !freedoms_.may_move(*place) || !join(stage, *use))) {
        const std::vector<Axis>& axes = stage.definition.axes;
        use = Use{groups_.size(), {axes.begin(), axes.end()}};
        groups_.push_back({stage.results[0], {}, std::vector<bool>(axes.size(), true)});
      }
      pass_on(stage.definition, *use);
    }
    return groups_;
  }

 private:
  const Definition& definition_of(const Tensor& tensor) const {
    return state_.stage_of(tensor)->definition;
  }

  bool reads_reduction(const Definition& map) const {
    return std::ranges::any_of(map.inputs(), [&](const Tensor& input) {
      return state_.stage_index.contains(input) && definition_of(input).reduction();
    });
  }

  void pass_on(const Definition& reader, const Use& own) {
    for (const Expr& read : ir::find_all(reader.expressions(), ir::Op::Read)) {
      const auto producer = state_.stage_index.find(read->tensor());
      if (producer == state_.stage_index.end()) continue;
      Use use{reader.is<ir::Scatter>() ? std::nullopt : own.group, {}};
      for (const Expr& index : read->args) {
        std::optional<Expr>& at =
            use.at.emplace_back(index.as_int() ? std::optional(index) : std::nullopt);
        for (size_t d = 0; d < reader.axes.size(); ++d) {
          if (index.same_as(reader.axes[d])) at = own.at[d];
        }
      }
      std::optional<Use>& known = uses_[producer->second];
      if (!known) known = use;
      known->meet(use);
    }
  }

  bool join(const scheduling::StageState& stage, const Use& use) {
    if (!use.group || stage.definition.is<ir::Scatter>()) return false;
    Group& group = groups_[*use.group];
    const Definition& root = definition_of(group.root);
    if (!root.laws().is_trusted || !stage.definition.laws().is_trusted) return false;
    Member member{stage.results[0], {}};
    std::vector<bool> is_row;
    for (const Expr& extent : root.shape) is_row.push_back(extent.as_int() == 1);
    for (size_t d = 0; d < use.at.size(); ++d) {
      std::optional<size_t>& axis = member.root_axis.emplace_back();
      if (stage.definition.shape[d].as_int() == 1) continue;
      for (size_t r = 0; r < root.axes.size(); ++r) {
        if (use.at[d] && use.at[d]->same_as(root.axes[r]) && !is_row[r]) axis = r;
      }
      if (!axis || !root.shape[*axis].same_as(stage.definition.shape[d])) return false;
      is_row[*axis] = true;
    }
    const bool has_rows = root.reduction() || !group.members.empty();
    if ((has_rows && is_row != group.is_row) || !pays(group, stage.definition, is_row))
      return false;
    group.members.push_back(member);
    group.is_row = is_row;
    return true;
  }

  bool pays(const Group& group, const Definition& joining, const std::vector<bool>& is_row) const {
    constexpr size_t kMostMembers = 8;
    constexpr int64_t kLongRow = 1 << 15;
    const Definition& root = definition_of(group.root);
    if (root.axes.empty() || group.members.size() == kMostMembers) return false;

    std::array<std::vector<Axis>, 2> axes;  // columns and rows
    for (size_t r = 0; r < root.axes.size(); ++r) axes[is_row[r] ? 1 : 0].push_back(root.axes[r]);
    const auto& [columns, rows] = axes;
    if (!root.reduction() && group.members.empty()) {
      // A row runs in one block, so a few long ones would leave the chip idle.
      if (columns.empty()) return true;
      const bool is_long = points(columns) > kLongRow || !ir::product(root.shape).as_int();
      return (joining.reduction() || reads_reduction(joining)) && !find_reuse(joining) &&
             !(is_long && points(rows) < machine_.multiprocessors);
    }
    // A contraction's tiles take the whole kernel, but for its epilogue.
    const Tensor& first = root.reduction() ? group.root : group.members[0].tensor;
    return !find_reuse(joining) && !find_reuse(definition_of(first));
  }

  const scheduling::State& state_;
  const Freedoms& freedoms_;
  const Machine& machine_;
  std::vector<std::optional<Use>> uses_;
  std::vector<Group> groups_;
};

}  // namespace

std::vector<Group> find_groups(const Sketch& sketch) { return Grouper(sketch).run(); }

}  // namespace tenter::autoschedule::gpu
