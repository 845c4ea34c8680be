// Memory straight from the system, for what is large and lives long.
#pragma once

#include <cstddef>
#include <memory>

namespace tenter::runtime {

/// Zeros, aligned to 64 bytes, or null if there is not enough memory. Unlike the heap's, a large
/// block goes back to the system as soon as it is dropped, and lies on huge pages.
std::shared_ptr<void> take_pages(size_t bytes);

}  // namespace tenter::runtime
