// tensorize and tensorize_warpgroup. Where the operands lie depends on steps still to come, and
// which instructions there are on the target, so the passes check those.

#include "analysis/contraction.h"
#include "ir/arith/simplify.h"
#include "ir/walk.h"
#include "schedule/primitives.h"
#include "schedule/relations.h"

namespace tenter::scheduling {
namespace {

// The operands, in a variable for each loop. A quotient that the tile does not change, such as a
// convolution's group, has lost the tile's variables.
Tuple operands_in_loops(const StageState& stage, const std::array<Expr, 2>& operands,
                        const Tuple& variables) {
  const Shape& shape = stage.definition.shape;
  const Iteration iteration =
      iterate(stage, stage.definition, Tuple(shape.size(), ir::constant(i64, 0)), shape, variables);
  arith::Facts facts;
  for (size_t l = 0; l < variables.size(); ++l) {
    const Expr& extent = iteration.extents[stage.loops[l]];
    if (extent.as_int() > 0) facts = facts.with_loop(Var(variables[l]), extent);
  }
  for (const auto& [axis, holds] : iteration.guards) {
    if (!stage.axes[axis].is_reduce()) facts = facts.assuming(arith::simplify(holds, facts));
  }
  return arith::simplify(ir::substitute(Tuple{operands[0], operands[1]}, iteration.roots), facts);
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
  Tuple variables;
  for (const size_t loop : stage.loops)
    variables.push_back(ir::make_variable(stage.axes[loop].axis.name()));
  const Tuple factors = operands_in_loops(stage, operands, variables);
  const auto is_product = [&](const Expr& left, const Expr& right) {
    return !ir::uses(left, Var(variables.end()[-2])) && !ir::uses(right, Var(variables.end()[-3]));
  };
  if (!is_product(factors[0], factors[1]) && !is_product(factors[1], factors[0])) {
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
