// What LLVM knows about a CPU.
#pragma once

#include <llvm-c/TargetMachine.h>

#include <string>

#include "support/at_exit.h"
#include "target/machine.h"

namespace tenter::codegen {

/// Every use of LLVM is in the scope of one of these, which sets it up and keeps it alive.
class UsingLlvm {
 public:
  /// Throws DeviceError if `exit` has already destroyed LLVM.
  UsingLlvm();

 private:
  support::HoldExit hold_;
};

/// What the host lacks to run code for `machine`, which uses AMX if `has_tiles`; empty if nothing.
std::string missing_on_host(const target::Machine& machine, bool has_tiles);
/// LLVM's code generator for `triple`.
LLVMTargetRef llvm_target(const std::string& triple);
/// The text of a message from LLVM, which it frees.
std::string take_message(char* message);

}  // namespace tenter::codegen
