// The emulator's tensor maps, which describe a global array and a box of it to the copy engine.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tenter::runtime::emulator {

/// cuTensorMapEncodeTiled, with its arguments and the numbers of its enums: fills the 128 bytes at
/// `map`. Throws DeviceError past any limit that the driver documents, and for what the emulator
/// lacks: interleaved layouts, types that a copy converts or unpacks, and later chips' swizzles.
void encode_tensor_map(void* map, int data_type, uint32_t rank, void* address,
                       const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                       const uint32_t* element_strides, int interleave, int swizzle,
                       int l2_promotion, int fill);

/// What it writes there. The innermost dimension comes first.
struct TensorMap {
  static constexpr uint32_t kMaxRank = 5;
  static constexpr uint32_t kMark = 0x70616d74;

  uint32_t mark;  ///< kMark, which tells a map from other bytes
  uint8_t rank, element_bytes;
  uint8_t swizzle_bytes;  ///< 16 for none
  bool fills_with_nan;
  const std::byte* data;
  std::array<uint64_t, kMaxRank> extents, strides;  ///< strides are in bytes
  std::array<uint16_t, kMaxRank> counts;            ///< the elements that a copy takes
  std::array<uint8_t, kMaxRank> steps;              ///< from one of those to the next
};

}  // namespace tenter::runtime::emulator
