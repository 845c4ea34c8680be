// The C text of an exported kernel.
#pragma once

#include "codegen/llvm/backend.h"

namespace tenter::driver {

/// What an exported kernel is linked from.
struct ExportParts {
  ir::Machine cpu;                   ///< that calls it
  std::string source;                ///< C, which defines what the header declares
  std::vector<std::string> objects;  ///< object files that the C calls
};

/// The header that declares `function`, whose name must be a C identifier.
std::string export_header(const Function& function, const ir::Machine& machine);
/// Compiles `function` for `machine`, and writes the C around it.
ExportParts export_parts(const Function& function, const ir::Machine& machine);

}  // namespace tenter::driver
