// What stands behind a Kernel.
#pragma once

#include "driver/signature.h"
#include "runtime/executable.h"

namespace tenter::driver {

/// Compiled code, and the checks that guard it.
struct KernelNode {
  Function function;  ///< as the user gave it, before any pass
  Signature signature;
  std::shared_ptr<const runtime::Executable> executable;
};

/// A kernel that runs `executable` on arguments that suit `function`.
Kernel make_kernel(const Function& function, std::shared_ptr<const runtime::Executable> executable);

}  // namespace tenter::driver
