// The code with which an exported kernel checks the shapes of its arguments.
#pragma once

#include "ir/stmt.h"

namespace tenter::driver {

/// Finished IR with two i64 parameters. It reads the first, which holds every dimension of each of
/// `function`'s arguments in turn, and checks them and the `requirements`. Into the second it
/// writes the `values`, which are expressions of the sizes.
Function shape_solver(const Function& function, const std::vector<ir::Requirement>& requirements,
                      const Tuple& values);

/// How messages call a parameter: "argument 2 (B)".
std::string label_of(const Function& function, size_t parameter);

}  // namespace tenter::driver
