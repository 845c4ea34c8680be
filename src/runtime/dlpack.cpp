// Arrays to and from DLPack tensors, with no copy.
#include <dlpack/dlpack.h>

#include "ir/dtypes.h"
#include "ir/errors.h"
#include "ir/limits.h"
#include "runtime/array_node.h"

namespace tenter {
namespace {

constexpr uint8_t kDlpackBool = 6;  // headers before DLPack 0.8 have no name for it

uint8_t dlpack_code(DType dtype) {
  switch (dtype.kind()) {
    case DType::Kind::Bool: return kDlpackBool;
    case DType::Kind::Signed: return kDLInt;
    case DType::Kind::Unsigned: return kDLUInt;
    case DType::Kind::Float: return kDLFloat;
    case DType::Kind::BrainFloat: return kDLBfloat;
  }
  internal_error("an unknown kind of type");
}

DType dtype_of_dlpack(DLDataType type) {
  for (const DType dtype : ir::kDTypes) {
    if (type.code == dlpack_code(dtype) && type.bits == dtype.bits() && type.lanes == 1)
      return dtype;
  }
  refuse<ArgumentError>(
      "from_dlpack: Tenter has no type with code {}, {} bits and {} lanes. Convert the tensor to a "
      "boolean, integer or float type first",
      type.code, type.bits, type.lanes);
}

Device device_of_dlpack(DLDeviceType type) {
  if (type == kDLCPU || type == kDLCUDAHost) return Device::Cpu;
  if (type == kDLCUDA || type == kDLCUDAManaged) return Device::Cuda;
  refuse<ArgumentError>(
      "from_dlpack: the tensor is on device type {}. Move it to the CPU or a CUDA device first",
      static_cast<int>(type));
}

// What an exported tensor owns.
struct ExportedTensor {
  Array array;
  std::vector<int64_t> shape = array.shape(), strides = array.strides();
  DLManagedTensor managed = {};
};

}  // namespace

Array from_dlpack(DLManagedTensor* tensor) {
  if (tensor == nullptr) refuse<ArgumentError>("from_dlpack: the tensor is null");
  std::shared_ptr<void> owner(tensor, [](DLManagedTensor* owned) {
    if (owned->deleter != nullptr) owned->deleter(owned);
  });
  const DLTensor& source = tensor->dl_tensor;
  const auto rank = static_cast<size_t>(source.ndim);
  if (rank > ir::kMaxRank) {
    refuse<ArgumentError>("from_dlpack: the tensor has {} dimensions, and the limit is {}",
                          source.ndim, ir::kMaxRank);
  }
  const Device device = device_of_dlpack(source.device.device_type);
  return Array::view(
      {.data = static_cast<char*>(source.data) + source.byte_offset,
       .shape = {source.shape, source.shape + rank},
       .dtype = dtype_of_dlpack(source.dtype),
       .strides = {source.strides, source.strides + (source.strides == nullptr ? 0 : rank)},
       .device = device,
       .device_index = device == Device::Cpu ? 0 : source.device.device_id,
       .owner = std::move(owner)});
}

DLManagedTensor* to_dlpack(const Array& array) {
  if (array.is_read_only()) {
    refuse<ArgumentError>(
        "to_dlpack: the array is read-only, which a DLManagedTensor cannot say. Export a copy");
  }
  auto* exported = new ExportedTensor{array};
  exported->managed.dl_tensor = {
      .data = array.data(),
      .device = {array.device() == Device::Cpu ? kDLCPU : kDLCUDA, array.device_index()},
      .ndim = static_cast<int>(exported->shape.size()),
      .dtype = {dlpack_code(array.dtype()), static_cast<uint8_t>(array.dtype().bits()), 1},
      .shape = exported->shape.data(),
      .strides = exported->strides.data(),
      .byte_offset = 0};
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<ExportedTensor*>(self->manager_ctx);
  };
  return &exported->managed;
}

}  // namespace tenter
