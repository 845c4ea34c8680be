// tensorize and tensorize_warpgroup. Where the operands lie depends on steps still to come, and
// which instructions there are on the target, so the passes check those.
#include <algorithm>

#include "analysis/contraction.h"
#include "ir/walk.h"
#include "schedule/primitives.h"
#include "schedule/relations.h"

namespace tenter::scheduling {
namespace {

// The definition's axes that a loop was made from.
ir::ExprSet roots_of(const StageState& stage, size_t loop) {
  std::vector<size_t> ancestors = {loop};
  const auto is_ancestor = [&](size_t axis) { return std::ranges::count(ancestors, axis) > 0; };
  for (auto step = stage.relations.rbegin(); step != stage.relations.rend(); ++step) {
    if (std::ranges::none_of(outputs_of(*step), is_ancestor)) continue;
    std::ranges::copy(inputs_of(*step), std::back_inserter(ancestors));
  }
  ir::ExprSet roots;
  for (const size_t root : stage.roots) {
    if (is_ancestor(root)) roots.insert(stage.axes[root].axis);
  }
  return roots;
}

analysis::Contraction contraction_for_unit(const Edit& edit, bool on_warpgroup) {
  const auto contraction = analysis::find_contraction(edit.stage().definition);
  if (!contraction || (contraction->matrix_unit() == nullptr &&
                       target::cpu_units(contraction->types(), contraction->accumulator).empty())) {
    edit.refuse(
        "a matrix unit computes sum(cast(f32, a(...)) * cast(f32, b(...))), where a and b are "
        "both f16 or both bf16; or the same in i32, where each is i8, u8 or i16. Compute anything "
        "else in a stage before it or after it.");
  }
  if (on_warpgroup && contraction->matrix_unit(target::kWarpgroup) == nullptr)
    edit.refuse("a warpgroup multiplies f16 or bf16. For 8-bit integers, use tensorize.");
  if (on_warpgroup && edit.stage().definition.epilogue() != nullptr)
    edit.refuse("the stage has an epilogue. Use compute_at in place of inline_reduction.");
  if (!analysis::has_terms_by_blocks(edit.stage().definition, target::kMatrixTile)) {
    edit.refuse(
        "a matrix unit sums the same terms for every element, but this sum has a `where` or "
        "bounds that vary. Make the operands 0 there instead, in stages of their own, and let the "
        "bounds follow whole tiles, as in `i / 64`.");
  }
  return *contraction;
}

}  // namespace

void tensorize(const Edit& edit) {
  StageState& stage = edit.stage();
  const bool on_warpgroup = edit.step.primitive == Primitive::TensorizeWarpgroup;
  const std::array<Expr, 2> operands = contraction_for_unit(edit, on_warpgroup).operands;
  for (size_t i = 0; i < 3; ++i) {
    const size_t position = edit.position(i);
    const AxisState& loop = stage.axes[edit.axis(i)];
    if (position + 3 != stage.loops.size() + i || loop.is_reduce() != (i == 2)) {
      edit.refuse(
          "it needs two spatial loops and then a reduce loop, innermost and in that order. Use "
          "reorder.");
    }
    if (const auto work = work_on_loop(edit.state, loop))
      edit.refuse("{}. Split it, and use the inner part.", *work);
  }
  const ir::ExprSet rows = roots_of(stage, edit.axis(0)), columns = roots_of(stage, edit.axis(1));
  const auto is_product = [&](const Expr& left, const Expr& right) {
    return !ir::uses_any(left, columns) && !ir::uses_any(right, rows);
  };
  if (!is_product(operands[0], operands[1]) && !is_product(operands[1], operands[0])) {
    edit.refuse(
        "one operand must be the same for every {}, and the other for every {}. Leave batch axes "
        "outside the tile.",
        edit.name(edit.axis(0)), edit.name(edit.axis(1)));
  }
  for (size_t i = 0; i < 3; ++i) {
    stage.axes[edit.axis(i)].kind = ir::LoopKind::Matrix;
    stage.axes[edit.axis(i)].origin = edit.origin;
  }
  stage.on_warpgroup = on_warpgroup;
}

}  // namespace tenter::scheduling
