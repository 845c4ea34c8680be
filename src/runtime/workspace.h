// Memory for the temporaries of CPU kernels. Each thread keeps its own from one call to the next.
#pragma once

#include <cstdint>

namespace tenter::runtime {

/// At least `bytes` of unwritten memory, aligned to 64; null if there is not enough.
void* acquire_workspace(int64_t bytes) noexcept;
/// Gives back what this thread acquired last.
void release_workspace(void* memory) noexcept;

}  // namespace tenter::runtime
