// The table of matrix instructions. A new one is a row of kUnits.
#include "target/matrix_unit.h"

namespace tenter::target {
namespace {

constexpr Digit kWarpOfGroup{true, 32, 4}, kGroup{true, 4, 8}, kInGroup{true, 1, 4};
constexpr Digit kBit0{false, 1, 2}, kBit1{false, 2, 2}, kBit2{false, 4, 2}, kBit3{false, 8, 2};

// PTX's mma.sync.aligned.m16n8k16.row.col.
MatrixUnit mma_16x8x16(std::string_view name, DType input) {
  return {.name = name,
          .input = input,
          .accumulator = f32,
          .compute_capability = 80,
          .a = {{kBit1, kGroup}, {kBit2, kInGroup, kBit0}},
          .b = {{kGroup}, {kBit1, kInGroup, kBit0}},
          .c = {{kBit1, kGroup}, {kInGroup, kBit0}},
          .terms = 16};
}

// PTX's mma.sync.aligned.m16n8k32.row.col.
MatrixUnit mma_16x8x32(std::string_view name, DType input) {
  constexpr Digit kByte{false, 1, 4};
  return {.name = name,
          .input = input,
          .accumulator = i32,
          .compute_capability = 80,
          .a = {{kBit2, kGroup}, {kBit3, kInGroup, kByte}},
          .b = {{kGroup}, {kBit2, kInGroup, kByte}},
          .c = {{kBit1, kGroup}, {kInGroup, kBit0}},
          .terms = 32};
}

// PTX's wgmma.mma_async.sync.aligned.m64nNk16.
MatrixUnit wgmma_64x16(std::string_view name, DType input) {
  return {.name = name,
          .input = input,
          .accumulator = f32,
          .compute_capability = 90,
          .c = {{kWarpOfGroup, kBit1, kGroup}, {kInGroup, kBit0}},
          .lanes = kWarpgroup,
          .terms = 16,
          .most_columns = 256};
}

}  // namespace

const MatrixUnit* find_matrix_unit(DType input, DType accumulator, int64_t lanes) {
  static const MatrixUnit kUnits[] = {
      mma_16x8x16("mma_f16", f16),  mma_16x8x16("mma_bf16", bf16), mma_16x8x32("mma_s8_s8", i8),
      mma_16x8x32("mma_u8_u8", u8), wgmma_64x16("wgmma_f16", f16), wgmma_64x16("wgmma_bf16", bf16)};
  for (const MatrixUnit& unit : kUnits) {
    if (unit.input == input && unit.accumulator == accumulator && unit.lanes == lanes) return &unit;
  }
  return nullptr;
}

int extent_of(const Digits& digits) {
  int extent = 1;
  for (const Digit& digit : digits) extent *= digit.extent;
  return extent;
}

int elements_of(const Fragment& fragment) {
  int elements = 1;
  for (const Digits* digits : {&fragment.rows, &fragment.columns}) {
    for (const Digit& digit : *digits) elements *= digit.of_lane ? 1 : digit.extent;
  }
  return elements;
}

}  // namespace tenter::target
