// Memory straight from the system, for what is large and lives long.
#pragma once

#include <cstddef>
#include <memory>

namespace tenter::runtime {

/// Zeros, aligned to 64 bytes, or null if there is not enough memory. Unlike the heap's, a large
/// block goes back to the system as soon as it is dropped, and lies on huge pages.
std::shared_ptr<void> allocate_pages(size_t bytes);

/// The first `bytes` of an open file, read-only. Null on failure, with the cause in errno.
std::shared_ptr<void> map_pages(int file, size_t bytes);
/// If `owner` is from `map_pages`, lets its pages leave this process's memory.
/// They come back if they are read again.
void page_out_if_mapped(const std::shared_ptr<void>& owner);

}  // namespace tenter::runtime
