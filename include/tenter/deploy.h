// Keeping compiled code: as a library for C programs, or in a cache. See docs/deploying.md.
#pragma once

#include <cstdint>
#include <filesystem>

#include "tenter/kernel.h"

#pragma GCC visibility push(default)
namespace tenter {

/// Writes `function`, compiled for `target`, as an object file or a shared library, as `file` ends
/// in ".o" or ".so". Beside it goes a C header that ends in ".h" and declares `tenter_NAME`, where
/// NAME is the function's. The code checks its arguments, and needs neither Tenter nor LLVM.
void export_kernel(const Function& function, const std::filesystem::path& file,
                   const Target& target = Target::host());

/// Makes `compile` and `build` keep their kernels in `folder` and reuse them, across processes. An
/// empty path turns the cache off. At first it is TENTER_CACHE. A folder that cannot be written
/// gives one warning on stderr. Whoever can write to the folder can run code in this process.
void set_cache_folder(const std::filesystem::path& folder);

/// Keeps the cache within about `bytes`: as this process adds entries, it removes those that were
/// used longest ago. At first there is no limit.
void set_cache_limit(uint64_t bytes);

}  // namespace tenter
#pragma GCC visibility pop
