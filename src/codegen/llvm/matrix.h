// A CPU's matrix instructions.
#pragma once

#include "codegen/llvm/expressions.h"

namespace tenter::codegen {

/// Emits `op`, whose operands `exprs` finds.
void emit_matrix_op(const ir::MatrixOp& op, Expressions& exprs, const target::Machine& machine);

}  // namespace tenter::codegen
