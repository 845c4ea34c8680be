// Makes, views and copies arrays.
#include <fmt/ranges.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "ir/limits.h"
#include "runtime/array_node.h"
#include "runtime/cuda/memory.h"
#include "support/errors.h"
#include "tenter/cuda.h"

namespace tenter {
namespace {

constexpr size_t kArrayAlignment = 64;
constexpr size_t kHugePagesFrom = size_t{4} << 20;

// Null if there is not enough memory. Unlike aligned_alloc, calloc touches no page to zero it.
std::shared_ptr<void> zeroed_host_memory(size_t bytes) {
  size_t room = bytes + kArrayAlignment;
  const std::shared_ptr<void> block(std::calloc(room, 1), std::free);
  if (!block) return nullptr;
  if (bytes >= kHugePagesFrom) {
    void* first_page = block.get();
    size_t rest = room;
    std::align(getpagesize(), 1, first_page, rest);
    madvise(first_page, rest, MADV_HUGEPAGE);  // only advice, so a refusal does not matter
  }
  void* start = block.get();
  return {block, std::align(kArrayAlignment, bytes, start, room)};
}

Array new_array(std::vector<int64_t> shape, DType dtype, Device device) {
  const size_t bytes = runtime::count_elements(shape) * dtype.bytes();
  const bool on_cpu = device == Device::Cpu;
  std::shared_ptr<void> memory =
      on_cpu ? zeroed_host_memory(bytes) : runtime::cuda::allocate(bytes);
  if (on_cpu && !memory) {
    refuse<ArgumentError>("there is not enough memory for an array of {}, which takes {} bytes",
                          runtime::describe(dtype, shape), bytes);
  }
  return Array::view({.data = memory.get(),
                      .shape = std::move(shape),
                      .dtype = dtype,
                      .device = device,
                      .device_index = on_cpu ? 0 : cuda::device(),
                      .owner = memory});
}

std::vector<int64_t> dense_strides(const std::vector<int64_t>& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t at = shape.size(); at-- > 1;) {
    strides[at - 1] = strides[at] * std::max<int64_t>(shape[at], 1);
  }
  return strides;
}

// Copies the dimensions from `dimension` on, in row-major order, and advances `to`.
void gather(const ArrayView& view, size_t dimension, const char* from, char*& to) {
  const int64_t width = view.dtype.bytes();
  if (dimension == view.shape.size()) {
    to = std::copy_n(from, width, to);
  } else if (dimension + 1 == view.shape.size() && view.strides[dimension] == 1) {
    to = std::copy_n(from, view.shape[dimension] * width, to);
  } else {
    for (int64_t at = 0; at < view.shape[dimension]; ++at) {
      gather(view, dimension + 1, from + at * view.strides[dimension] * width, to);
    }
  }
}

// A view with the same layout, over a copy of all the device memory that `view` spans.
Array mirror_on_cpu(const Array::Node& view) {
  const Array span({view.span}, view.dtype);
  runtime::cuda::copy(span.data(), view.lowest(), span->bytes(), view);
  return Array::view({.data = static_cast<char*>(span.data()) + view.before * view.dtype.bytes(),
                      .shape = view.shape,
                      .dtype = view.dtype,
                      .strides = view.strides,
                      .owner = span->owner});
}

}  // namespace

int64_t runtime::count_elements(const std::vector<int64_t>& shape) {
  if (shape.size() > ir::kMaxRank) {
    refuse<ArgumentError>("an array cannot have {} dimensions: the limit is {}", shape.size(),
                          ir::kMaxRank);
  }
  int64_t count = 1;
  for (const int64_t extent : shape) {
    if (extent < 0) {
      refuse<ArgumentError>("the shape [{}] has a negative extent", fmt::join(shape, ", "));
    }
    if (extent > ir::kMaxExtent || extent > ir::kMaxElements / count) {
      refuse<ArgumentError>(
          "the shape [{}] is too large: the limits are {} in a dimension and {} elements",
          fmt::join(shape, ", "), ir::kMaxExtent, ir::kMaxElements);
    }
    count *= std::max<int64_t>(extent, 1);
  }
  return std::ranges::count(shape, 0) == 0 ? count : 0;
}

std::string runtime::describe(DType dtype, const std::vector<int64_t>& shape) {
  return fmt::format("{}[{}]", dtype.name(), fmt::join(shape, ", "));
}

Array::Array(std::vector<int64_t> shape, DType dtype, Device device)
    : Array(new_array(std::move(shape), dtype, device)) {}

Array Array::to_hold(size_t count, std::vector<int64_t> shape, DType dtype) {
  if (const size_t room = runtime::count_elements(shape); room != count) {
    refuse<ArgumentError>("Array::from was given {} values, but {} has {} elements", count,
                          runtime::describe(dtype, shape), room);
  }
  return {std::move(shape), dtype};
}

Array Array::view(ArrayView memory) {
  const int64_t size = runtime::count_elements(memory.shape);
  const std::vector<int64_t> dense = dense_strides(memory.shape);
  if (memory.strides.empty()) memory.strides = dense;
  if (memory.strides.size() != dense.size()) {
    refuse<ArgumentError>("a view of {} needs {} strides, but was given {}",
                          runtime::describe(memory.dtype, memory.shape), dense.size(),
                          memory.strides.size());
  }
  if (memory.data == nullptr && size != 0) {
    refuse<ArgumentError>("a view of {} was given a null pointer",
                          runtime::describe(memory.dtype, memory.shape));
  }
  if (memory.managed && memory.device != Device::Cuda) {
    refuse<ArgumentError>("a view of managed memory must be on Device::Cuda");
  }
  bool is_dense = true;
  int64_t before = 0, span = size == 0 ? 0 : 1;
  for (size_t at = 0; at < dense.size() && size != 0; ++at) {
    is_dense = is_dense && (memory.shape[at] == 1 || memory.strides[at] == dense[at]);
    const __int128 reach = static_cast<__int128>(memory.shape[at] - 1) * memory.strides[at];
    if (std::max(reach, -reach) > ir::kMaxElements - span) {
      refuse<ArgumentError>("a view of {} with strides [{}] spans more than {} elements",
                            runtime::describe(memory.dtype, memory.shape),
                            fmt::join(memory.strides, ", "), ir::kMaxElements);
    }
    before -= std::min<int64_t>(static_cast<int64_t>(reach), 0);
    span += std::abs(static_cast<int64_t>(reach));
  }
  if (memory.device == Device::Cuda) runtime::cuda::hold_owner_for_kernels(memory);
  return Array(std::make_shared<const Node>(Node{std::move(memory), size, is_dense, before, span}));
}

void* Array::checked_data(DType wanted, bool writes) const {
  const char* problem = nullptr;
  if (dtype() != wanted) {
    problem = "has another type";
  } else if (device() != Device::Cpu) {
    problem = "is on a GPU. Copy it first with to(Device::Cpu)";
  } else if (!is_dense() || !node_->is_aligned()) {
    problem = "is a strided or misaligned view. Copy it first with dense()";
  } else if (writes && is_read_only()) {
    problem = "is read-only. Ask for const elements";
  } else {
    return data();
  }
  refuse<ArgumentError>("values() was asked for {} elements, but this array of {} {}",
                        wanted.name(), runtime::describe(dtype(), shape()), problem);
}

std::vector<int64_t> Array::shape() const { return node_->shape; }
std::vector<int64_t> Array::strides() const { return node_->strides; }
DType Array::dtype() const { return node_->dtype; }
int64_t Array::size() const { return node_->size; }
void* Array::data() const { return node_->data; }
Device Array::device() const { return node_->device; }
int Array::device_index() const { return node_->device_index; }
bool Array::is_read_only() const { return node_->read_only; }
bool Array::is_dense() const { return node_->is_dense; }

Array Array::dense() const {
  if (is_dense() && node_->is_aligned()) return *this;
  if (device() != Device::Cpu) return to(Device::Cpu).to(device());
  Array copy(shape(), dtype());
  char* to = static_cast<char*>(copy.data());
  gather(*node_, 0, static_cast<const char*>(data()), to);
  return copy;
}

Array Array::to(Device device) const {
  if (device == node_->device) return *this;
  if (!is_dense())
    return device == Device::Cpu ? mirror_on_cpu(*node_).dense() : dense().to(device);
  Array copy(shape(), dtype(), device);
  const Array& on_gpu = device == Device::Cuda ? copy : *this;
  runtime::cuda::copy(copy.data(), data(), node_->bytes(), on_gpu->view());
  return copy;
}

}  // namespace tenter
