// Arrays: the memory that kernels read and write. docs/arrays.md has the rules.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "tenter/dtype.h"
#include "tenter/half.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

#pragma GCC visibility push(default)
namespace tenter {

/// Where an array lies.
enum class Device : uint8_t { Cpu, Cuda };

/// A C++ type that an array's elements can have.
template <class T>
concept Element =
    (std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_same_v<std::remove_const_t<T>, Half> ||
    std::is_same_v<std::remove_const_t<T>, BFloat16>;

/// The DType of the C++ type `T`.
template <Element T>
constexpr DType dtype_of() {
  using U = std::remove_const_t<T>;
  if (std::is_same_v<U, bool>) return boolean;
  if (std::is_same_v<U, Half>) return f16;
  if (std::is_same_v<U, BFloat16>) return bf16;
  if (std::is_floating_point_v<U>) return sizeof(U) == 4 ? f32 : f64;
  constexpr DType kSigned[] = {i8, i16, i32, i32, i64}, kUnsigned[] = {u8, u16, u32, u32, u64};
  return (std::is_signed_v<U> ? kSigned : kUnsigned)[sizeof(U) / 2];
}

/// Memory that already exists, as `Array::view` takes it.
struct ArrayView {
  void* data;                         ///< the element whose indices are all 0
  std::vector<int64_t> shape;         ///< the extent of each dimension
  DType dtype;                        ///< of the elements
  std::vector<int64_t> strides = {};  ///< in elements; none for dense, row-major memory
  Device device = Device::Cpu;        ///< where the elements lie
  int device_index = 0;               ///< which GPU
  bool read_only = false;             ///< no kernel may write it
  std::shared_ptr<void> owner = {};   ///< kept alive while the array or a queued kernel needs it
  bool managed = false;               ///< CUDA's managed memory, which every GPU may use
};

/// A shared handle to elements in memory: copies of it see the same elements.
class Array {
 public:
  /// A new dense array of zeros, aligned to 64 bytes.
  Array(std::vector<int64_t> shape, DType dtype, Device device = Device::Cpu);

  /// A new array on the CPU that holds a copy of `values`, in row-major order.
  template <Element T>
  static Array from(const std::vector<T>& values, std::vector<int64_t> shape) {
    Array array = to_hold(values.size(), std::move(shape), dtype_of<T>());
    std::copy(values.begin(), values.end(), static_cast<T*>(array.data()));
    return array;
  }

  /// Dense memory on the CPU, with no copy. It must outlive the array. If const, it is read-only.
  template <Element T>
  static Array view(T* data, std::vector<int64_t> shape) {
    return view({.data = const_cast<std::remove_const_t<T>*>(data),
                 .shape = std::move(shape),
                 .dtype = dtype_of<T>(),
                 .read_only = std::is_const_v<T>});
  }
  /// Any memory, with no copy.
  static Array view(ArrayView memory);

  /// The elements of a dense array on the CPU. `T` must be its type, and const if it is read-only.
  template <Element T>
  std::span<T> values() const& {
    return {static_cast<T*>(checked_data(dtype_of<T>(), !std::is_const_v<T>)),
            static_cast<size_t>(size())};
  }
  /// Not on a temporary, whose elements would die with it.
  template <Element T>
  std::span<T> values() const&& = delete;

  /// The extent of each dimension.
  std::vector<int64_t> shape() const;
  /// The distance between neighbours along each dimension, in elements.
  std::vector<int64_t> strides() const;
  /// The type of the elements.
  DType dtype() const;
  /// The number of elements.
  int64_t size() const;
  /// The address, on its device, of the element whose indices are all 0.
  void* data() const;
  /// Where it lies.
  Device device() const;
  /// Which GPU it lies on; 0 for the CPU.
  int device_index() const;
  /// Whether it can only be an input.
  bool is_read_only() const;
  /// Whether its elements lie in row-major order with no gaps, as most arguments must.
  bool is_dense() const;

  /// Itself if it is dense and aligned to its elements, else a copy that is.
  Array dense() const;
  /// Itself if it is on `device`, else a dense copy there. Waits for kernels that write it.
  Array to(Device device) const;

  /// Internal: what stands behind an array, opaque outside the compiler.
  struct Node;
  /// Internal: the node.
  const Node* operator->() const { return node_.get(); }

 private:
  explicit Array(std::shared_ptr<const Node> node) : node_(std::move(node)) {}
  static Array to_hold(size_t count, std::vector<int64_t> shape, DType dtype);
  void* checked_data(DType wanted, bool writes) const;

  std::shared_ptr<const Node> node_;
};

/// An array over another library's tensor, with no copy. Calls the tensor's deleter once: when the
/// last copy of the array dies and its GPU has finished, or at once if it throws.
Array from_dlpack(DLManagedTensor* tensor);
/// The same for a tensor of DLPack 1.x. The array is read-only if the tensor is.
template <class = void>
Array from_dlpack_versioned(DLManagedTensorVersioned* tensor);
/// A tensor over `array`, with no copy. It keeps the elements alive until its deleter is called.
DLManagedTensor* to_dlpack(const Array& array);
/// The same as a tensor of DLPack 1.0, which is read-only if the array is.
template <class = void>
DLManagedTensorVersioned* to_dlpack_versioned(const Array& array);

}  // namespace tenter
#pragma GCC visibility pop
