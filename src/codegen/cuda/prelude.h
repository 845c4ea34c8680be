// The prelude: the types and functions that kernels use in place of headers.
#pragma once

#include <span>
#include <string>

namespace tenter::codegen::cuda {

/// `kernels`, after the type names and helper functions that they use.
std::string with_prelude(const std::string& kernels);

/// A definition that is added to any source in which `name` occurs.
struct Helper {
  std::string_view name, text;
};

/// The helpers for sm_90. Each uses only those before it, and the common ones.
std::span<const Helper> hopper_helpers();
/// A function for each type and width of `wgmma` that `kernels` call.
std::string wgmma_definitions(const std::string& kernels);

}  // namespace tenter::codegen::cuda
