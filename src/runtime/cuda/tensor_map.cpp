// Fills in a tensor map for one call. An exported kernel does the same in driver/export/cuda.c.in.
#include "runtime/cuda/tensor_map.h"

#include <bit>

namespace tenter::runtime::cuda {

MapMaker::MapMaker(CudaTensorMap map, const std::vector<Var>& sizes) : map_(std::move(map)) {
  for (const Expr& extent : map_.extents) extents_.emplace_back(extent, sizes);
  for (const Expr& stride : map_.strides) strides_.emplace_back(stride, sizes);
}

std::optional<TensorMap> MapMaker::make(uint64_t address, std::span<const int64_t> sizes,
                                        MapEncoder encode) const {
  using namespace target;
  std::array<uint64_t, kMostBoxDimensions> extents = {}, strides = {};
  std::array<uint32_t, kMostBoxDimensions> box = {}, steps = {};
  if (address % kBoxAlignment != 0) return {};
  for (size_t d = 0; d < extents_.size(); ++d) {
    const int64_t extent = extents_[d](sizes),
                  stride = d < strides_.size() ? strides_[d](sizes) : 0;
    if (extent < 1 || extent > kFarthestBox || stride % kBoxAlignment != 0 ||
        stride > kLongestBoxStride)
      return {};
    extents[d] = extent;
    strides[d] = stride;
    box[d] = static_cast<uint32_t>(map_.box[d]);
    steps[d] = 1;
  }
  TensorMap map;
  encode(&map, map_.data_type(), static_cast<uint32_t>(extents_.size()),
         std::bit_cast<void*>(address), extents.data(), strides.data(), box.data(), steps.data(), 0,
         map_.swizzle(), CudaTensorMap::kPromotion, 0);
  return map;
}

}  // namespace tenter::runtime::cuda
