// What LLVM knows about a CPU.
#pragma once

#include <llvm-c/TargetMachine.h>

#include <string>
#include <string_view>

#include "ir/machine.h"

namespace tenter::codegen {

/// Whether it is an x86-64 CPU. Otherwise it is an AArch64 one.
bool is_x86(const ir::Machine& machine);
/// Whether it has the instruction set that LLVM calls `feature`, such as "avx2".
bool has_feature(const ir::Machine& machine, std::string_view feature);
/// What the host lacks to run its code; empty if nothing.
std::string missing_on_host(const ir::Machine& machine);
/// LLVM's code generator for `triple`.
LLVMTargetRef llvm_target(const std::string& triple);
/// The text of a message from LLVM, which it frees.
std::string take_message(char* message);

}  // namespace tenter::codegen
