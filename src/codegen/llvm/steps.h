// The steps from finished IR to running code: emit an LLVM module, translate it, and load it.
#pragma once

#include <memory>
#include <string>

#include "codegen/llvm/backend.h"
#include "codegen/llvm/builder.h"

namespace tenter::codegen {

/// Adds `finished` to the builder's module, and returns all of its object but the bytes.
CpuObject emit_function(Builder& builder, const Function& finished, const Machine& machine,
                        Profiling profiling);

/// Adds the caller of a graph, likewise.
CpuObject emit_caller(Builder& builder, const lowering::Graph& graph, const Machine& machine,
                      Profiling profiling);
/// Adds some `kernels` of a graph from their `finished` IR, and returns all but the bytes.
ObjectFile emit_kernels(Builder& builder, const lowering::Graph& graph,
                        std::span<const size_t> kernels, std::span<const Function> finished,
                        const Machine& machine);

/// Whether `outline_long_blocks` would change the module.
bool has_long_block(LLVMModuleRef module);

/// Moves the instructions of each very long block into functions. Values that cross from one
/// function to another go through the stack. Buffers must be in registers by now, if they ever are.
void outline_long_blocks(Builder& builder);

/// What a module can be turned into.
enum class Output : uint8_t { LlvmIr, Assembly, Object };

/// Optimises the builder's module for `machine`, and returns its text or its object file.
std::string translate(Builder& builder, const Machine& machine, Output output);

/// Loads and links `files`, and returns the address of the first one's symbol. The code is unloaded
/// when the last copy of the pointer is gone. May be called from many threads at once.
std::shared_ptr<void> load_files(const std::vector<ObjectFile>& files);

}  // namespace tenter::codegen
