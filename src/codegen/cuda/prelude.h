// The parts of the prelude: the functions that kernels use in place of headers.
#pragma once

#include <span>
#include <string>

namespace tenter::codegen::cuda {

/// Text that a source gets if it has `name` in it.
struct Helper {
  std::string_view name, text;
};

/// Those for the copy engine, mbarriers and warpgroups. Each uses only those before it, and the
/// common ones.
std::span<const Helper> hopper_helpers();
/// A function for each type and width of `wgmma` that `kernels` call.
std::string wgmma_definitions(const std::string& kernels);

}  // namespace tenter::codegen::cuda
