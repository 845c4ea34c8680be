// Makes constant tensors, and runs the setup that computes what a kernel holds.
#include "driver/constants.h"

#include <cstring>

#include "driver/compile.h"
#include "interpret/interpreter.h"
#include "ir/constants.h"
#include "ir/operation.h"
#include "ir/stmt_walk.h"
#include "runtime/array_node.h"
#include "runtime/pages.h"
#include "support/errors.h"
#include "support/exported.h"
#include "tenter/cuda.h"

namespace tenter {
namespace {

std::shared_ptr<void> pages_for(const std::string& name, size_t bytes) {
  std::shared_ptr<void> memory = runtime::allocate_pages(bytes);
  if (memory) return memory;
  refuse<DeviceError>("{}: there is not enough memory for {} bytes of constants.", name, bytes);
}

// They live and die together, so they share one block, in which huge pages leave no gaps.
std::vector<Array> arrays_for(const std::string& name, const std::vector<ir::Buffer>& buffers) {
  std::vector<ArrayView> views;
  std::vector<size_t> offsets{0};
  for (const ir::Buffer& buffer : buffers) {
    ArrayView& view = views.emplace_back(ArrayView{nullptr, {}, buffer->dtype});
    for (const Expr& extent : buffer->shape) view.shape.push_back(extent.as_int().value());
    const size_t bytes = runtime::count_elements(view.shape) * view.dtype.bytes();
    offsets.push_back(offsets.back() + (bytes / target::kLineBytes + 1) * target::kLineBytes);
  }
  const std::shared_ptr<void> block = pages_for(name, offsets.back());
  std::vector<Array> arrays;
  for (size_t at = 0; at < views.size(); ++at) {
    views[at].data = static_cast<char*>(block.get()) + offsets[at];
    views[at].owner = block;
    arrays.push_back(Array::view(views[at]));
  }
  return arrays;
}

// Loop IR is right when run in order, so a CPU can run what was scheduled for another chip.
Function for_any_cpu(const Function& function) {
  std::unordered_map<ir::Buffer, ir::Buffer> unshared;
  const ir::Stmt serial = ir::rewrite(function->body, [&](const ir::Stmt& stmt) {
    if (const auto* allocate = ir::as<ir::Allocate>(stmt)) {
      for (const ir::Buffer& buffer : allocate->buffers) {
        if (buffer->scope != Scope::Shared) continue;
        unshared.emplace(buffer, ir::make_buffer({buffer->name, buffer->shape, buffer->dtype}));
      }
    }
    const auto* loop = ir::as<ir::For>(stmt);
    const bool needs_chip = loop != nullptr && (loop->kind == ir::LoopKind::Bound ||
                                                loop->kind == ir::LoopKind::Matrix);
    return needs_chip ? ir::make(ir::For{loop->variable, loop->extent, loop->body}) : stmt;
  });
  return ir::with_body(function, ir::replace_buffers(serial, unshared));
}

// The setup runs once, and vectors and transposes would take longer to compile than they save.
Function with_copies_rolled(const Function& function) {
  const auto roll = [](const ir::Stmt& stmt) {
    const auto* loop = ir::as<ir::For>(stmt);
    const bool is_tile = loop != nullptr && loop->kind != ir::LoopKind::Parallel;
    return is_tile ? ir::loop(loop->variable, loop->extent, loop->body) : stmt;
  };
  const auto in_copy = [&](const ir::Stmt& stmt) {
    const bool is_copy = ir::as<ir::Produce>(stmt) != nullptr && !ir::contains<ir::Allocate>(stmt);
    return is_copy ? ir::rewrite(stmt, roll) : stmt;
  };
  return ir::with_body(function, ir::rewrite(function->body, in_copy));
}

void run_on_host(const Function& setup, const std::vector<Array>& arrays) {
  std::vector<void*> data;
  for (const Array& array : arrays) data.push_back(array.data());
  if (!codegen::has_cpu_back_end()) return interpret::run(setup, data, {});
  const std::vector<Device> devices(data.size(), Device::Cpu);
  driver::compile_cpu(with_copies_rolled(for_any_cpu(setup)), codegen::host_cpu())
      ->run({data, devices, {}});
}

}  // namespace

template <class>
Tensor constant(const Array& values, std::string name) {
  const Array dense = values.to(Device::Cpu).dense();
  const std::shared_ptr<void> memory = pages_for(name, dense->bytes());
  if (dense.size() != 0) std::memcpy(memory.get(), dense.data(), dense->bytes());
  runtime::page_out_if_mapped(values->owner);

  ir::Operation operation{ir::Operation::Kind::Placeholder, std::move(name), {}, {dense.dtype()}};
  for (const int64_t extent : dense->shape) operation.shape.push_back(ir::constant(i64, extent));
  operation.elements = Array::view({.data = memory.get(),
                                    .shape = dense->shape,
                                    .dtype = dense.dtype(),
                                    .read_only = true,
                                    .owner = memory});
  return ir::make_tensors(std::move(operation))[0];
}
template TENTER_EXPORTED Tensor constant<>(const Array&, std::string);

std::vector<Array> driver::run_setup(const Function& function) {
  const ir::Constants& constants = function->constants;
  std::vector<Array> all, held;
  for (const auto& [buffer, elements, is_held] : constants.given) {
    all.push_back(elements.value());
    if (is_held) held.push_back(all.back());
  }
  for (const Array& array : arrays_for(function->name, constants.computed)) {
    all.push_back(array);
    held.push_back(array);
  }
  if (!ir::is_nothing(constants.setup)) run_on_host(ir::setup_of(function), all);
  return held;
}

const std::vector<Array>& driver::HeldArrays::on(Device device) const {
  if (device == Device::Cpu) return on_cpu_;
  const std::scoped_lock lock(copying_);
  const int gpu = cuda::device();
  if (!on_gpu_.contains(gpu)) {
    std::vector<Array> copies;
    for (const Array& array : on_gpu_.empty() ? on_cpu_ : on_gpu_.begin()->second)
      copies.push_back(array.to(Device::Cpu).to(Device::Cuda));
    on_gpu_.emplace(gpu, std::move(copies));
    on_cpu_.clear();
  }
  return on_gpu_.at(gpu);
}

}  // namespace tenter
