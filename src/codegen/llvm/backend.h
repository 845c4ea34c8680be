// The CPU back end, as the rest of Tenter sees it. No LLVM type appears here.
#pragma once

#include <memory>
#include <string>

#include "ir/machine.h"
#include "ir/stmt.h"
#include "runtime/executable.h"

namespace tenter::codegen {

/// This machine's CPU.
const ir::Machine& host_cpu();
/// A CPU by LLVM's name for it; an empty `triple` means the host's. Refuses unknown names.
ir::Machine named_cpu(const std::string& name, const std::string& triple);

/// Compiles finished IR. Code that the host cannot execute still has its `source`, and throws
/// DeviceError when it is run.
std::shared_ptr<runtime::Executable> compile_for_cpu(const Function& finished,
                                                     const ir::Machine& machine);

}  // namespace tenter::codegen
