// Tensor maps, which tell the copy engine (TMA) about the arrays of one call.
#pragma once

#include "runtime/cuda_program.h"
#include "runtime/size_formula.h"

namespace tenter::runtime::cuda {

/// A CUtensorMap.
struct alignas(64) TensorMap {
  std::byte bytes[target::kTensorMapBytes] = {};
};

/// cuTensorMapEncodeTiled, or the emulator's. It throws where the driver gives an error.
using MapEncoder = void (*)(void* map, int data_type, uint32_t rank, void* address,
                            const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                            const uint32_t* element_strides, int interleave, int swizzle,
                            int promotion, int fill);

/// A map with its sizes ready to evaluate.
class MapMaker {
 public:
  /// For a `map` whose variables are `sizes`.
  MapMaker(CudaTensorMap map, const std::vector<Var>& sizes);

  /// The map of the array at `address`, unless the engine cannot take that array.
  std::optional<TensorMap> make(uint64_t address, std::span<const int64_t> sizes,
                                MapEncoder encode) const;

 private:
  CudaTensorMap map_;
  std::vector<SizeFormula> extents_, strides_;
};

}  // namespace tenter::runtime::cuda
