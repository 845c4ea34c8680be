// Opens the CUDA driver, and sets each GPU up on first use.
#include "runtime/cuda/driver.h"

#include <limits>
#include <map>
#include <mutex>

namespace tenter::runtime::cuda {
namespace {

// From CUdevice_attribute and CUmemPool_attribute.
constexpr int kMultiprocessors = 16, kMajor = 75, kMinor = 76, kSharedBytesOptIn = 97;
constexpr int kReleaseThreshold = 4;

constexpr const char* kWithNoGpu =
    "With no GPU, Target::cuda(\"sm_90\") still compiles a kernel, and Target::cuda_emulator() "
    "runs it on CPU arrays.";

std::string explain(int code) {
  const char *name = nullptr, *text = nullptr;
  const bool is_known = driver().error_name.unchecked(code, &name) == 0 &&
                        driver().error_text.unchecked(code, &text) == 0;
  return is_known ? fmt::format("{} ({})", name, text) : fmt::format("CUDA error {}", code);
}

// A pool of our own, so that keeping its memory between calls changes nothing for other libraries.
Handle make_pool(int index) {
  const PoolProperties properties{.device = index};
  Handle pool = nullptr;
  driver().create_pool(&pool, &properties);
  uint64_t keep = std::numeric_limits<uint64_t>::max();
  driver().set_pool_attribute(pool, kReleaseThreshold, &keep);
  return pool;
}

Gpu set_up(int index) {
  if (const int count = count_gpus(); index < 0 || index >= count) {
    refuse<DeviceError>("There is no GPU {}: this machine has {}, counted from 0.", index, count);
  }
  int device = 0;
  driver().get_device(&device, index);
  const auto attribute = [&](int which) {
    int value = 0;
    driver().device_attribute(&value, which, device);
    return value;
  };
  Gpu gpu{.index = index,
          .compute_capability = attribute(kMajor) * 10 + attribute(kMinor),
          .multiprocessors = attribute(kMultiprocessors),
          .shared_bytes = attribute(kSharedBytesOptIn)};
  driver().retain_context(&gpu.context, device);
  const ContextScope scope(gpu);
  gpu.pool = make_pool(index);
  return gpu;
}

struct KnownGpus {
  std::mutex mutex;
  std::map<int, Gpu> by_index;
};

KnownGpus& known_gpus() {
  static KnownGpus known;
  return known;
}

}  // namespace

void driver_failed(const char* function, int code) {
  refuse<DeviceError>("{} failed with {}", function, explain(code));
}

const Driver& driver() {
  static const Driver opened{support::Library(
      {"libcuda.so.1"}, fmt::format("The NVIDIA driver is not installed. {}", kWithNoGpu))};
  return opened;
}

int count_gpus() {
  if (const int code = driver().initialize.unchecked(0); code != 0) {
    refuse<DeviceError>("The NVIDIA driver did not start: {}. {}", explain(code), kWithNoGpu);
  }
  int count = 0;
  driver().count_devices(&count);
  return count;
}

const Gpu& gpu(int index) {
  auto& [mutex, gpus] = known_gpus();
  const std::lock_guard lock(mutex);
  const auto found = gpus.find(index);
  return found != gpus.end() ? found->second : gpus.emplace(index, set_up(index)).first->second;
}

std::vector<const Gpu*> gpus_in_use() {
  auto& [mutex, gpus] = known_gpus();
  const std::lock_guard lock(mutex);
  std::vector<const Gpu*> all;
  all.reserve(gpus.size());
  for (const auto& [index, one] : gpus) all.push_back(&one);
  return all;
}

void Gpu::release(const std::function<void()>& free) const noexcept {
  try {
    const ContextScope scope(*this);
    driver().wait_for_context();
    free();
  } catch (const DeviceError&) {
    return;
  }
}

ContextScope::~ContextScope() {
  Handle left = nullptr;
  driver().pop_context.unchecked(&left);
}

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

}  // namespace tenter::runtime::cuda
