// The tiled mode of the PTX manual: a box arrives dense, innermost dimension first, then swizzled.
#include "runtime/emulator/copy_engine.h"

#include <cstring>

#include "runtime/emulator/request.h"
#include "runtime/emulator/tensor_map.h"

namespace tenter::runtime::emulator {
namespace {

// Where element `number` of the box lies in global memory; null if outside the array.
const std::byte* source_of(const TensorMap& map, const int32_t* corner, uint64_t number) {
  uint64_t offset = 0;
  for (uint32_t d = 0; d < map.rank; ++d) {
    const int64_t at = corner[d] + static_cast<int64_t>(number % map.counts[d] * map.steps[d]);
    if (at < 0 || static_cast<uint64_t>(at) >= map.extents[d]) return nullptr;
    offset += at * map.strides[d];
    number /= map.counts[d];
  }
  return map.data + offset;
}

}  // namespace

void load_box(uint32_t thread, const TensorLoad& load, SharedMemory& memory, Mbarriers& mbarriers) {
  require(reinterpret_cast<uintptr_t>(load.map) % 64 == 0, "a misaligned tensor map");
  TensorMap map;
  std::memcpy(&map, load.map, sizeof map);
  require(map.mark == TensorMap::kMark, "a copy through a tensor map that was never encoded");
  require(map.rank == load.corner.size(), "a copy of another rank than its tensor map");
  require(load.to % 128 == 0, "a misaligned copy, whose tile is not on a multiple of 128 bytes,");
  const uint32_t size = map.element_bytes;
  require(int64_t{load.corner[0]} * size % kChunk == 0,
          "a misaligned copy, whose box is not on a multiple of 16 bytes,");
  require(map.swizzle_bytes == kChunk || map.counts[0] * size == map.swizzle_bytes,
          "a copy of rows narrower than their swizzle, for which the manual gives no layout,");

  uint64_t bytes = size;
  for (uint32_t d = 0; d < map.rank; ++d) bytes *= map.counts[d];
  const Event done = mbarriers.count_copy(thread, load.mbarrier, bytes, load.line);
  for (uint32_t at = 0; at < bytes; at += kChunk) {
    std::byte* chunk = memory.lend_to_copy(thread, swizzled(load.to + at, map.swizzle_bytes), done);
    std::memset(chunk, map.fills_with_nan ? 0xff : 0, kChunk);
    for (uint32_t i = 0; i < kChunk; i += size) {
      const std::byte* source = source_of(map, load.corner.data(), (at + i) / size);
      if (source != nullptr) std::memcpy(chunk + i, source, size);
    }
  }
}

}  // namespace tenter::runtime::emulator
