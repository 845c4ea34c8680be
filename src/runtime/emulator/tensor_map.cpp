// Checks a tensor map against the limits in the driver's manual.
#include "runtime/emulator/tensor_map.h"

#include <cstring>

#include "runtime/emulator/shared_memory.h"
#include "support/errors.h"

namespace tenter::runtime::emulator {
namespace {

constexpr size_t kTensorMapBytes = 128;
// By CUtensorMapDataType: u8, u16, u32, i32, u64, i64, and then f16, f32, f64, bf16.
constexpr std::array<uint8_t, 10> kMapElementBytes = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
constexpr int kFirstMapFloat = 6;

void check_between(std::string_view what, uint64_t value, uint64_t low, uint64_t high) {
  if (value >= low && value <= high) return;
  refuse<DeviceError>("a tensor map's {} is {}, but must be {} to {}", what, value, low, high);
}

void check_multiple(std::string_view what, uint64_t value, uint64_t bytes) {
  if (value % bytes == 0) return;
  refuse<DeviceError>("a tensor map's {} is {}, but must be a multiple of {}", what, value, bytes);
}

}  // namespace

void encode_tensor_map(void* map, int data_type, uint32_t rank, void* address,
                       const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                       const uint32_t* element_strides, int interleave, int swizzle,
                       int l2_promotion, int fill) {
  check_multiple("own address", reinterpret_cast<uintptr_t>(map), 64);
  check_between("data type", data_type, 0, kMapElementBytes.size() - 1);
  check_between("rank", rank, 1, TensorMap::kMaxRank);
  check_multiple("global address", reinterpret_cast<uintptr_t>(address), kChunk);
  check_between("interleave", interleave, 0, 0);
  check_between("swizzle", swizzle, 0, 3);
  check_between("L2 promotion", l2_promotion, 0, 3);
  check_between("fill", fill, 0, data_type >= kFirstMapFloat ? 1 : 0);

  TensorMap encoded{.mark = TensorMap::kMark,
                    .rank = static_cast<uint8_t>(rank),
                    .element_bytes = kMapElementBytes[data_type],
                    .swizzle_bytes = static_cast<uint8_t>(kChunk << swizzle),
                    .fills_with_nan = fill == 1,
                    .data = static_cast<const std::byte*>(address)};
  for (uint32_t d = 0; d < rank; ++d) {
    check_between("extent", extents[d], 1, uint64_t{1} << 32);
    check_between("box extent", box[d], 1, 256);
    check_between("element stride", element_strides[d], 1, 8);
    const uint32_t step = d == 0 ? 1 : element_strides[d];
    encoded.extents[d] = extents[d];
    encoded.strides[d] = d == 0 ? encoded.element_bytes : strides[d - 1];
    encoded.counts[d] = (box[d] + step - 1) / step;
    encoded.steps[d] = step;
    if (d == 0) continue;
    check_multiple("stride", strides[d - 1], kChunk);
    check_between("stride", strides[d - 1], encoded.strides[d - 1] * extents[d - 1],
                  (uint64_t{1} << 40) - 1);
  }
  const uint32_t row_bytes = box[0] * encoded.element_bytes;
  check_multiple("box row, in bytes,", row_bytes, kChunk);
  if (swizzle != 0) check_between("swizzled row, in bytes,", row_bytes, 1, encoded.swizzle_bytes);

  static_assert(sizeof encoded <= kTensorMapBytes);
  std::memset(map, 0, kTensorMapBytes);
  std::memcpy(map, &encoded, sizeof encoded);
}

}  // namespace tenter::runtime::emulator
