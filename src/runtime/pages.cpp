// Maps files and anonymous memory.
#include "runtime/pages.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

namespace tenter::runtime {
namespace {

struct UnmapFile {
  size_t bytes;
  void operator()(void* start) const { munmap(start, bytes); }
};

}  // namespace

std::shared_ptr<void> map_pages(int file, size_t bytes) {
  void* const start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, file, 0);
  return start == MAP_FAILED ? nullptr : std::shared_ptr<void>(start, UnmapFile{bytes});
}

void page_out_if_mapped(const std::shared_ptr<void>& owner) {
  if (std::get_deleter<UnmapFile>(owner) == nullptr) return;
  madvise(owner.get(), std::get_deleter<UnmapFile>(owner)->bytes, MADV_DONTNEED);
}

std::shared_ptr<void> allocate_pages(size_t bytes) {
  constexpr size_t kLine = 64, kLeastMapped = 64 << 10, kHugePage = 2 << 20;
  if (bytes < kLeastMapped) {
    void* small = std::aligned_alloc(kLine, (bytes / kLine + 1) * kLine);
    if (small == nullptr) return nullptr;
    return {std::memset(small, 0, bytes), std::free};
  }
  // Huge pages spare the TLB, and map evenly onto the caches. The slack is never touched.
  const size_t alignment = bytes >= kHugePage ? kHugePage : kLine, mapped = bytes + alignment;
  void* const first =
      mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (first == MAP_FAILED) return nullptr;
  void* start = first;
  size_t room = mapped;
  std::align(alignment, bytes, start, room);
  if (alignment == kHugePage) madvise(start, bytes, MADV_HUGEPAGE);  // only advice
  return {start, [first, mapped](void*) { munmap(first, mapped); }};
}

}  // namespace tenter::runtime
