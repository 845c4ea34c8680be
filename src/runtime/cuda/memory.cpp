// Device memory, for arrays.
#include "runtime/cuda/memory.h"

#include "runtime/cuda/driver.h"

namespace tenter::runtime::cuda {
namespace {

// Waits for every stream that may use memory of GPU `index`.
void wait_for_users(int index, bool is_managed) {
  for (const Gpu* user : is_managed ? gpus_in_use() : std::vector{&gpu(index)}) {
    const ContextScope scope(*user);
    driver().wait_for_context();
  }
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
  const Gpu& owner = gpu(this_thread().device);
  if (bytes == 0) return nullptr;
  const ContextScope scope(owner);
  void* address = nullptr;
  driver().allocate(&address, bytes);
  std::shared_ptr<void> memory(
      address, [&owner](void* freed) { owner.release([&] { driver().free(freed); }); });
  driver().fill(address, 0, bytes, this_thread().stream);
  driver().wait_for_stream(this_thread().stream);  // its first user may be on another stream
  return memory;
}

void hold_owner_for_kernels(ArrayView& on_gpu) {
  if (on_gpu.owner.use_count() == 0) return;
  auto wait = [owner = on_gpu.owner, index = on_gpu.device_index,
               is_managed = on_gpu.managed](void*) {
    try {
      wait_for_users(index, is_managed);
    } catch (const DeviceError&) {
      return;  // with no driver, after a fault or as the process ends, no kernel is running
    }
  };
  on_gpu.owner = std::shared_ptr<void>(on_gpu.owner.get(), std::move(wait));
}

void copy(void* to, const void* from, size_t bytes, const ArrayView& on_gpu) {
  if (bytes == 0) return;
  const ContextScope scope(gpu(on_gpu.device_index));
  wait_for_users(on_gpu.device_index, on_gpu.managed);
  driver().copy(to, from, bytes, nullptr);
  driver().wait_for_stream(nullptr);
}

}  // namespace tenter::runtime::cuda
