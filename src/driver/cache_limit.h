// Keeping the disk cache within the size that `set_cache_limit` gave.
#pragma once

#include <cstdint>
#include <filesystem>

namespace tenter::driver {

/// Notes that an entry of `bytes` was added to `folder`, and removes old entries if it is time.
void keep_cache_within_limit(const std::filesystem::path& folder, uint64_t bytes);

}  // namespace tenter::driver
