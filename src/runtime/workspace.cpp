// Memory for the temporaries of CPU kernels. Each thread keeps its own from one call to the next.
#include <pthread.h>
#include <sys/mman.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "ir/limits.h"
#include "runtime/cpu_services.h"

namespace tenter::runtime {
namespace {

constexpr int64_t kAlignment = 64, kHugePage = 2 << 20;
// A thread keeps no block larger than this. Such blocks go to a shared list of spares.
constexpr int64_t kLargestKeptBlock = int64_t{1} << 28;

struct Free {
  void operator()(void* memory) const { std::free(memory); }
};

struct Block {
  std::unique_ptr<void, Free> memory;
  int64_t bytes = 0;
};

// Allocations nest, so there is one block for each depth.
struct Workspace {
  std::vector<Block> blocks;
  size_t depth = 0;
};

thread_local Workspace* workspace = nullptr;

std::mutex spares_mutex;
std::multimap<int64_t, Block> spare_blocks;  // by their bytes

// The smallest spare with more than `bytes`. If none has, frees the largest, which the caller's new
// block will replace.
Block take_spare(int64_t bytes) {
  const std::scoped_lock lock(spares_mutex);
  const auto fit = spare_blocks.upper_bound(bytes);
  if (fit != spare_blocks.end()) return std::move(spare_blocks.extract(fit).mapped());
  if (!spare_blocks.empty()) spare_blocks.erase(std::prev(fit));
  return {};
}

// Freed by a pthread key and not by a thread_local's destructor, since other such destructors, and
// `exit` handlers, may still call kernels.
Workspace& own_workspace() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    const auto destroy = [](void*) { delete std::exchange(workspace, nullptr); };
    if (pthread_key_create(&made, destroy) != 0) throw std::bad_alloc();
    return made;
  }();
  if (workspace == nullptr) {
    workspace = new Workspace;
    pthread_setspecific(key, workspace);
  }
  return *workspace;
}

}  // namespace

void* acquire_workspace(int64_t bytes) noexcept try {
  if (bytes < 0 || bytes > ir::kMaxElements) return nullptr;
  auto& [blocks, depth] = own_workspace();
  if (depth == blocks.size()) blocks.emplace_back();
  Block& block = blocks[depth];
  if (bytes >= kLargestKeptBlock) block = take_spare(bytes);
  if (block.bytes <= bytes) {
    block = {};
    // Huge pages spare the TLB, and map evenly onto the caches.
    const int64_t alignment = bytes >= kHugePage / 2 ? kHugePage : kAlignment;
    const int64_t rounded = (bytes / alignment + 1) * alignment;
    block.memory.reset(std::aligned_alloc(alignment, rounded));
    if (!block.memory) return nullptr;
    if (alignment == kHugePage) madvise(block.memory.get(), rounded, MADV_HUGEPAGE);
    block.bytes = rounded;
  }
  ++depth;
  return block.memory.get();
} catch (const std::bad_alloc&) {
  return nullptr;
}

void release_workspace(void* /*memory*/) noexcept {
  Block& block = workspace->blocks[--workspace->depth];
  if (block.bytes <= kLargestKeptBlock) return;
  const std::scoped_lock lock(spares_mutex);
  const int64_t bytes = block.bytes;
  spare_blocks.emplace(bytes, std::exchange(block, {}));
}

void free_spare_workspaces() noexcept {
  const std::scoped_lock lock(spares_mutex);
  spare_blocks.clear();
}

}  // namespace tenter::runtime
