// How each DType is held in registers, and the instructions that convert and compute on it.
#pragma once

#include "codegen/llvm/builder.h"
#include "ir/node.h"
#include "target/machine.h"

namespace tenter::codegen {

/// Whether `dtype` is f16 or bf16. They are held as their bits, and computed on as f32.
inline bool is_narrow_float(DType dtype) { return dtype.is_float() && dtype.bits() == 16; }

/// The type of an element in memory. In a register it is the same, but a boolean is one bit.
LLVMTypeRef memory_type(Builder& builder, DType dtype);

/// Converts as `tenter::cast` does, with no call into a support library on any CPU.
Value emit_cast(Value value, DType from, DType to, const target::Machine& machine);

/// Applies `op`, from Neg to Le, to one or two `operands` of type `dtype`. Never traps.
Value emit_operation(ir::Op op, DType dtype, std::vector<Value> operands,
                     const target::Machine& machine);

}  // namespace tenter::codegen
