// Questions about a planned nest.
#include "lower/nest.h"

#include <algorithm>

#include "schedule/relations.h"

namespace tenter::lowering {

size_t Nest::first_reduce() const {
  const auto found = std::ranges::find_if(loops, [](const Loop& loop) {
    return loop.axis->is_reduce() || loop.kind == ir::LoopKind::Matrix;
  });
  return static_cast<size_t>(found - loops.begin());
}

size_t Nest::steps_begin() const {
  const scheduling::AxisState* first = &stage->axes[stage->ordered_loops().front()];
  return static_cast<size_t>(std::ranges::find(loops, first, &Loop::axis) - loops.begin());
}

size_t Nest::steps_end() const {
  const scheduling::AxisState* last = &stage->axes[stage->ordered_loops().back()];
  return static_cast<size_t>(std::ranges::find(loops, last, &Loop::axis) - loops.begin()) + 1;
}

bool Nest::has_loop(ir::LoopKind kind) const {
  return std::ranges::count(loops, kind, &Loop::kind) > 0;
}

bool Nest::has_constant_box() const {
  return std::ranges::all_of(box, [](const Expr& extent) { return extent.as_int().has_value(); });
}

ir::ExprSet Nest::variables_from(size_t level) const {
  ir::ExprSet variables;
  for (size_t l = level; l < loops.size(); ++l) variables.insert(loops[l].variable);
  return variables;
}

Tuple Nest::address(const Tuple& indices) const {
  Tuple offsets;
  for (size_t d = 0; d < indices.size(); ++d) offsets.push_back(indices[d] - origin[d]);
  if (!stage->layout) return offsets;
  Tuple values(extents.size(), ir::constant(i64, 0));
  for (size_t d = 0; d < offsets.size(); ++d) values[stage->roots[d]] = offsets[d];
  values_from_roots(*stage, extents, values);
  offsets.clear();
  for (const size_t axis : *stage->layout) offsets.push_back(values[axis]);
  return offsets;
}

const Nest* Plan::producer_of(const Tensor& tensor) const {
  const auto stage = schedule->stage_index.find(tensor);
  if (stage == schedule->stage_index.end() || !nests[stage->second]) return nullptr;
  return &*nests[stage->second];
}

const Nest& Plan::root_of(const Nest& nest) const {
  const Nest* root = &nest;
  while (root->parent) root = &*nests[root->parent->stage];
  return *root;
}

}  // namespace tenter::lowering
