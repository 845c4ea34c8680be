// What stands behind a Kernel.
//
// The driver joins the other folders: `compile` runs the passes, calls a back end, and wraps the
// code in the checks of a call. Export, the disk cache and dumps branch off that path.
#pragma once

#include "driver/constants.h"
#include "driver/signature.h"
#include "runtime/executable.h"

namespace tenter::driver {

/// Compiled code, and the checks that guard it.
struct KernelNode {
  Function function;  ///< before any pass, and without the elements of its constants
  Signature signature;
  std::shared_ptr<const runtime::Executable> executable;
  std::unique_ptr<const HeldArrays> constants;  ///< null if it has none
};

/// A kernel that runs what `compile` gives on arguments that suit `function`, and then on the
/// constants that it holds, which are set up meanwhile.
Kernel make_kernel(const Function& function,
                   const std::function<std::shared_ptr<const runtime::Executable>()>& compile);

}  // namespace tenter::driver
