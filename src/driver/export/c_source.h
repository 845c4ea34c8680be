// The C text of an exported kernel, and the code with which it checks the shapes of its arguments.
#pragma once

#include "codegen/llvm/backend.h"

namespace tenter::driver {

/// What an exported kernel is linked from.
struct ExportParts {
  target::Machine cpu;               ///< that calls it
  std::string source;                ///< C, which defines what the header declares
  std::vector<std::string> objects;  ///< object files that the C calls
  std::string constants;             ///< the bytes that the C includes from "constants.bin"
};

/// The header that declares `function`, whose name must be a C identifier.
std::string export_header(const Function& function, const target::Machine& machine);
/// Compiles `function` for `machine`, and writes the C around it.
ExportParts export_parts(const Function& function, const target::Machine& machine);

/// Finished IR with two i64 parameters. It reads the first, which holds every dimension of each of
/// `function`'s arguments in turn, and checks them and the `requirements`. Into the second it
/// writes the `values`, which are expressions of the sizes.
Function shape_solver(const Function& function, const std::vector<ir::Requirement>& requirements,
                      const Tuple& values);

/// How messages call a parameter: "argument 2 (B)".
std::string label_of(const Function& function, size_t parameter);

}  // namespace tenter::driver
