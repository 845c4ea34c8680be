// With T = 8 elements in a chunk and W chunks in a swizzle's span, the PTX manual's layouts of
// (row, k), as shape : stride, are these. The swizzle then acts on the address.
//   K-major,  no swizzle   ((8, m), (T, 2))    : ((T, SBO), (1, LBO))
//   K-major,  swizzled     ((8, m), (T, 2))    : ((W T, SBO), (1, T))
//   MN-major, no swizzle   ((T, 1, m), (8, 2)) : ((1, T, SBO), (T, LBO))
//   MN-major, swizzled     ((T, W, m), (8, 2)) : ((1, T, LBO), (W T, SBO))
#include "runtime/emulator/matrix_descriptor.h"

#include "runtime/emulator/request.h"
#include "runtime/emulator/shared_memory.h"

namespace tenter::runtime::emulator {
namespace {

constexpr uint32_t kOperandBytes = 2;
constexpr uint64_t kDescriptorField = 0x3fff;
constexpr std::array<uint32_t, 4> kSpanOfMode = {kChunk, 128, 64, 32};

}  // namespace

MatrixDescriptor::MatrixDescriptor(uint64_t bits, uint32_t rows, bool is_transposed)
    : start_((bits & kDescriptorField) << 4),
      leading_((bits >> 16 & kDescriptorField) << 4),
      stride_((bits >> 32 & kDescriptorField) << 4),
      span_(kSpanOfMode[bits >> 62]),
      is_transposed_(is_transposed) {
  require((bits >> 49 & 7) == 0, "a matrix descriptor's base offset, which the emulator lacks,");
  constexpr uint64_t kUsed =
      kDescriptorField | kDescriptorField << 16 | kDescriptorField << 32 | uint64_t{3} << 62;
  require((bits & ~kUsed) == 0, "a matrix descriptor with a reserved bit set");
  if (span_ == kChunk) return;

  // With no base offset, each repeat of the pattern starts on a multiple of its size.
  const uint32_t pattern = 8 * span_;
  const uint32_t contiguous = (is_transposed ? rows : kWgmmaK) * kOperandBytes;
  const bool uses_leading = contiguous > span_, uses_stride = is_transposed || rows > 8;
  require(start_ % pattern + std::min(contiguous, span_) <= span_ &&
              (!uses_leading || leading_ % pattern == 0) &&
              (!uses_stride || stride_ % pattern == 0),
          "a misaligned wgmma operand, which is out of step with its swizzle's pattern,");
}

uint32_t MatrixDescriptor::address(uint32_t row, uint32_t k) const {
  const uint32_t along = (is_transposed_ ? row : k) * kOperandBytes;
  const uint32_t across = is_transposed_ ? k : row;
  const bool swaps = is_transposed_ && span_ == kChunk;
  const uint32_t next_span = swaps ? stride_ : leading_, next_eight = swaps ? leading_ : stride_;
  return swizzled(start_ + along % span_ + along / span_ * next_span + across % 8 * span_ +
                      across / 8 * next_eight,
                  span_);
}

}  // namespace tenter::runtime::emulator
