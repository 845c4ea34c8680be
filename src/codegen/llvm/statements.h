// A function of finished IR as LLVM functions.
#pragma once

#include "codegen/llvm/backend.h"
#include "codegen/llvm/builder.h"

namespace tenter::codegen {

/// Adds `finished` to the builder's module, and returns all of its object but the bytes.
CpuObject emit_function(Builder& builder, const Function& finished, const ir::Machine& machine,
                        Profiling profiling);

}  // namespace tenter::codegen
