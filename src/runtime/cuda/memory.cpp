// Device memory, for arrays.
#include "runtime/cuda/memory.h"

#include "runtime/cuda/driver.h"

namespace tenter::runtime::cuda {

int current_device() { return this_thread().device; }

std::shared_ptr<void> allocate(size_t bytes) {
  const Gpu& owner = gpu(current_device());
  if (bytes == 0) return nullptr;
  const Entered entered(owner);
  void* address = nullptr;
  driver().allocate(&address, bytes);
  std::shared_ptr<void> memory(
      address, [&owner](void* freed) { owner.release([&] { driver().free(freed); }); });
  driver().fill(address, 0, bytes, this_thread().stream);
  driver().wait_for_stream(this_thread().stream);  // its first user may be on another stream
  return memory;
}

void copy(void* to, const void* from, size_t bytes, int device) {
  if (bytes == 0) return;
  const Entered entered(gpu(device));
  driver().wait_for_context();
  driver().copy(to, from, bytes, nullptr);
  driver().wait_for_stream(nullptr);
}

}  // namespace tenter::runtime::cuda
