// hoist and separate: parts of a map that many elements compute alike get a stage of their own.
#include <algorithm>

#include "analysis/repeats.h"
#include "ir/walk.h"
#include "schedule/primitives.h"

namespace tenter::scheduling {
namespace {

// The dimensions whose axes the step names, in rising order.
std::vector<size_t> named_dimensions(const Edit& edit) {
  const StageState& stage = edit.stage();
  if (!stage.definition.is<ir::Map>())
    edit.refuse("the stage is a reduction. Write the part as a compute of its own.");
  edit.axis(0);  // refuses an empty list
  std::vector<size_t> dimensions;
  for (const size_t axis : edit.step.axes) {
    const auto root = std::ranges::find(stage.roots, axis);
    if (root == stage.roots.end())
      edit.refuse("{} is no dimension of the stage. Choose from axes().", edit.name(axis));
    dimensions.push_back(static_cast<size_t>(root - stage.roots.begin()));
  }
  std::ranges::sort(dimensions);
  if (std::ranges::adjacent_find(dimensions) != dimensions.end())
    edit.refuse("an axis is named twice.");
  return dimensions;
}

// Gives the repeated parts a stage, and makes the map read them from there.
void share(const Edit& edit, const analysis::Repeats& repeats, std::string_view suffix) {
  std::string name = edit.stage().name;
  for (const size_t axis : edit.step.axes) name += '.' + edit.name(axis);
  const std::vector<Tensor> results =
      insert_stage(edit, name.append(suffix), repeats.shared, Scope::Global, {edit.stage_index()});
  // From the leaves up, but by each node as it was: one part may lie inside another.
  Definition& map = edit.stage().definition;
  ir::ExprMap<const analysis::Repeats::Use*> uses;
  for (const auto& use : repeats.uses) uses.emplace(use.part, &use);
  ir::ExprMap<Expr> rebuilt;
  const auto all_rebuilt = [&](Tuple exprs) {
    for (Expr& e : exprs) e = rebuilt.at(e);
    return exprs;
  };
  for (const Expr& e : ir::post_order(map.values())) {
    const auto use = uses.find(e);
    rebuilt.emplace(e, use != uses.end() ? results[use->second->result](use->second->indices)
                       : e->args.empty() ? e
                                         : ir::with_args(e, all_rebuilt(e->args)));
  }
  map.kind = ir::Map{all_rebuilt(map.values())};
}

}  // namespace

void hoist(const Edit& edit) {
  const auto repeats = analysis::invariant_parts(edit.stage().definition, named_dimensions(edit));
  if (repeats.uses.empty()) {
    edit.refuse(
        "no part of its formula uses just these axes, besides indices and reads that need a guard. "
        "Name the axes of the part that you mean, or leave the step out.");
  }
  share(edit, repeats, ".table");
}

void separate(const Edit& edit) {
  const auto repeats = analysis::shifted_parts(edit.stage().definition, named_dimensions(edit)[0]);
  if (repeats.uses.empty()) {
    edit.refuse(
        "no part of its formula stands in it at two indices along that axis, besides reads that "
        "need a guard. Write the part as a compute of its own, or leave the step out.");
  }
  share(edit, repeats, ".pass");
}

}  // namespace tenter::scheduling
