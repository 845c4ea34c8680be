// Arrays to and from DLPack tensors, with no copy.
#include "ir/dtypes.h"
#include "ir/limits.h"
#include "runtime/array_node.h"
#include "runtime/dlpack_abi.h"
#include "support/errors.h"
#include "support/exported.h"
#include "tenter/cuda.h"

namespace tenter::runtime::dlpack {
namespace {

uint8_t code_of(DType dtype) {
  switch (dtype.kind()) {
    case DType::Kind::Bool: return kBool;
    case DType::Kind::Signed: return kSigned;
    case DType::Kind::Unsigned: return kUnsigned;
    case DType::Kind::Float: return kFloat;
    case DType::Kind::BrainFloat: return kBrainFloat;
  }
  internal_error("an unknown kind of type");
}

DType type_of(const Tensor& tensor) {
  for (const DType dtype : ir::kDTypes) {
    if (tensor.type_code == code_of(dtype) && tensor.bits == dtype.bits() && tensor.lanes == 1)
      return dtype;
  }
  refuse<ArgumentError>(
      "from_dlpack: Tenter has no type with code {}, {} bits and {} lanes. Convert the tensor to a "
      "boolean, integer or float type first",
      tensor.type_code, tensor.bits, tensor.lanes);
}

Device device_of(const Tensor& tensor) {
  if (tensor.device_type == kCpu || tensor.device_type == kCudaHost) return Device::Cpu;
  if (tensor.device_type == kCuda || tensor.device_type == kCudaManaged) return Device::Cuda;
  refuse<ArgumentError>(
      "from_dlpack: the tensor is on device type {}. Move it to the CPU or a CUDA device first",
      tensor.device_type);
}

int device_index_of(const Tensor& tensor) {
  if (device_of(tensor) == Device::Cpu) return 0;
  // DLPack gives managed memory the index 0, which names no GPU.
  const bool is_unnamed = tensor.device_type == kCudaManaged && tensor.device_index == 0;
  return is_unnamed ? tenter::cuda::device() : tensor.device_index;
}

// An owner that calls the tensor's deleter.
template <class Managed>
std::shared_ptr<Managed> take_over(typename Managed::Public* tensor) {
  if (tensor == nullptr) refuse<ArgumentError>("from_dlpack: the tensor is null");
  return {reinterpret_cast<Managed*>(tensor), [tensor](Managed* owned) {
            if (owned->deleter != nullptr) owned->deleter(tensor);
          }};
}

Array array_over(const Tensor& tensor, bool read_only, std::shared_ptr<void> owner) {
  const auto rank = static_cast<size_t>(tensor.rank);
  if (rank > ir::kMaxRank) {
    refuse<ArgumentError>("from_dlpack: the tensor has {} dimensions, and the limit is {}",
                          tensor.rank, ir::kMaxRank);
  }
  if (rank > 0 && tensor.shape == nullptr) {
    refuse<ArgumentError>("from_dlpack: the tensor has {} dimensions, but a null shape", rank);
  }
  char* const base = static_cast<char*>(tensor.data);
  return Array::view(
      {.data = base == nullptr ? nullptr : base + tensor.byte_offset,
       .shape = {tensor.shape, tensor.shape + rank},
       .dtype = type_of(tensor),
       .strides = {tensor.strides, tensor.strides + (tensor.strides == nullptr ? 0 : rank)},
       .device = device_of(tensor),
       .device_index = device_index_of(tensor),
       .read_only = read_only,
       .owner = std::move(owner),
       .managed = tensor.device_type == kCudaManaged});
}

// A tensor that holds `array` until its deleter is called.
template <class Managed>
Managed* tensor_over(const Array& array) {
  struct Holder {
    Array array;
    std::vector<int64_t> shape = array.shape(), strides = array.strides();
    Managed managed = {};
  };
  auto* holder = new Holder{array};
  Managed& managed = holder->managed;
  managed.tensor = {.data = array.data(),
                    .device_type = array.device() == Device::Cpu ? kCpu : kCuda,
                    .device_index = array.device_index(),
                    .rank = static_cast<int32_t>(holder->shape.size()),
                    .type_code = code_of(array.dtype()),
                    .bits = static_cast<uint8_t>(array.dtype().bits()),
                    .lanes = 1,
                    .shape = holder->shape.data(),
                    .strides = holder->strides.data(),
                    .byte_offset = 0};
  managed.manager = holder;
  managed.deleter = [](typename Managed::Public* self) {
    delete static_cast<Holder*>(reinterpret_cast<Managed*>(self)->manager);
  };
  return &managed;
}

}  // namespace
}  // namespace tenter::runtime::dlpack

namespace tenter {

Array from_dlpack(DLManagedTensor* tensor) {
  using namespace runtime::dlpack;
  const auto owner = take_over<Unversioned>(tensor);
  return array_over(owner->tensor, false, owner);
}

template <class>
Array from_dlpack_versioned(DLManagedTensorVersioned* tensor) {
  using namespace runtime::dlpack;
  const auto owner = take_over<Versioned>(tensor);
  if (owner->major != Versioned::kMajor) {
    refuse<ArgumentError>(
        "from_dlpack: the tensor is of DLPack {}.{}, but Tenter reads {}.x. Ask its library for "
        "that version",
        owner->major, owner->minor, Versioned::kMajor);
  }
  return array_over(owner->tensor, (owner->flags & Versioned::kReadOnly) != 0, owner);
}
template TENTER_EXPORTED Array from_dlpack_versioned<>(DLManagedTensorVersioned*);

DLManagedTensor* to_dlpack(const Array& array) {
  using namespace runtime::dlpack;
  if (array.is_read_only()) {
    refuse<ArgumentError>(
        "to_dlpack: the array is read-only, which a DLManagedTensor cannot say. Use "
        "to_dlpack_versioned, or export a copy");
  }
  return reinterpret_cast<DLManagedTensor*>(tensor_over<Unversioned>(array));
}

template <class>
DLManagedTensorVersioned* to_dlpack_versioned(const Array& array) {
  using namespace runtime::dlpack;
  auto* const exported = tensor_over<Versioned>(array);
  exported->flags = array.is_read_only() ? Versioned::kReadOnly : 0;
  if (array.size() == 0) exported->tensor.data = nullptr;  // as DLPack asks
  if (array->managed) {
    exported->tensor.device_type = kCudaManaged;
    exported->tensor.device_index = 0;
  }
  return reinterpret_cast<DLManagedTensorVersioned*>(exported);
}
template TENTER_EXPORTED DLManagedTensorVersioned* to_dlpack_versioned<>(const Array&);

}  // namespace tenter
