// Evicts the least recently used entries of the disk cache.
#include "driver/cache_limit.h"

#include <sys/stat.h>

#include <algorithm>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "tenter/deploy.h"

namespace tenter {
namespace {

constexpr uint64_t kNoLimit = std::numeric_limits<uint64_t>::max();
// Listing a folder is slow, so each trim frees an eighth of the limit for the entries to come.
constexpr uint64_t kListingsPerLimit = 8;

std::mutex limit_mutex;
uint64_t cache_limit = kNoLimit;
std::map<std::filesystem::path, uint64_t> room_in_cache;

// Keeps the entries that were used last, up to `bytes`. Other files are not ours to remove.
void trim_cache(const std::filesystem::path& folder, uint64_t bytes) {
  using Time = std::pair<int64_t, int64_t>;
  std::multimap<Time, std::pair<std::filesystem::path, uint64_t>, std::greater<>> newest_first;
  std::error_code ignored;  // another process may be trimming too
  for (std::filesystem::directory_iterator entry(folder, ignored), end; entry != end;
       entry.increment(ignored)) {
    struct stat file{};
    if (entry->path().extension() != ".kernel" || stat(entry->path().c_str(), &file) != 0) continue;
    const Time read{file.st_atim.tv_sec, file.st_atim.tv_nsec};
    const Time written{file.st_mtim.tv_sec, file.st_mtim.tv_nsec};
    newest_first.emplace(std::max(read, written), std::pair(entry->path(), file.st_size));
  }
  uint64_t total = 0;
  for (const auto& [used, file] : newest_first) {
    total += file.second;
    if (total > bytes) std::filesystem::remove(file.first, ignored);
  }
}

}  // namespace

void set_cache_limit(uint64_t bytes) {
  const std::scoped_lock lock(limit_mutex);
  cache_limit = bytes;
  room_in_cache.clear();
}

void driver::keep_cache_within_limit(const std::filesystem::path& folder, uint64_t bytes) {
  const std::scoped_lock lock(limit_mutex);
  if (cache_limit == kNoLimit) return;
  uint64_t& room = room_in_cache[folder];
  if (bytes < room) {
    room -= bytes;
    return;
  }
  room = cache_limit / kListingsPerLimit;
  trim_cache(folder, cache_limit - room);
}

}  // namespace tenter
