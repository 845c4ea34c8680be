// The public functions that choose a GPU and a stream, wait and time.
#include "runtime/cuda/driver.h"
#include "tenter/cuda.h"

namespace tenter::cuda {
namespace {

using runtime::cuda::ContextScope;
using runtime::cuda::driver;
using runtime::cuda::gpu;
using runtime::cuda::this_thread;

std::unique_ptr<void, int (*)(void*)> make_event() {
  runtime::cuda::Handle event = nullptr;
  driver().create_event(&event, 0);
  return {event, driver().destroy_event.unchecked};
}

}  // namespace

int device_count() {
  try {
    return runtime::cuda::count_gpus();
  } catch (const DeviceError&) {
    return 0;
  }
}

void set_device(int index) { this_thread() = {.device = gpu(index).index}; }
int device() { return this_thread().device; }

void set_stream(void* stream) { this_thread().stream = stream; }
void* stream() { return this_thread().stream; }

void synchronize() {
  const ContextScope scope(gpu(device()));
  driver().wait_for_stream(stream());
}

double time(const std::function<void()>& work) {
  const ContextScope scope(gpu(device()));
  void* const timed = stream();
  const auto start = make_event(), stop = make_event();
  driver().record_event(start.get(), timed);
  work();
  driver().record_event(stop.get(), timed);
  driver().wait_for_event(stop.get());
  float milliseconds = 0;
  driver().elapsed_milliseconds(&milliseconds, start.get(), stop.get());
  return milliseconds / 1e3;
}

}  // namespace tenter::cuda
