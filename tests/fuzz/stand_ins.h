// Runs the LLVM IR of another CPU on this one, with plain code in place of its matrix instructions.
#pragma once

#include "tenter/kernel.h"

namespace tenter::fuzz {

/// Whether this machine has all that a kernel for `target` may need.
bool runs_natively(const Target& target);
/// The kernel for `target` itself where that runs here, and else its IR with the stand-ins.
Kernel compile_to_run_here(const Function& function, const Target& target);

}  // namespace tenter::fuzz
