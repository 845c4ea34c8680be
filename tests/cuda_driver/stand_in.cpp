// A stand-in for the CUDA driver, written from the driver API's reference.
#include "stand_in.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <utility>

using tenter::testing::SeenLaunch;
using tenter::testing::stand_in;

tenter::testing::StandIn& tenter::testing::stand_in() {
  static StandIn state;
  return state;
}

namespace {

enum Result { kSuccess, kInvalidValue, kOutOfMemory, kNotInitialized, kInvalidContext = 201 };

struct Context {
  int device, major, most_shared;
  int shared_bytes() const { return std::min(most_shared, stand_in().shared_bytes); }
};
struct Function {
  std::string symbol;
  const Context* context;
  int shared_limit = 48 << 10;
};
using Module = std::deque<Function>;

Context contexts[] = {{0, 8, 163 << 10}, {1, 9, 227 << 10}, {2, 7, 96 << 10}};
bool initialized = false;
thread_local std::vector<Context*> pushed;
std::map<void*, std::vector<std::function<void()>>> streams;
float milliseconds = 0;  // each kernel takes one

// Runs `body`, unless the driver would refuse `function` now.
template <class F>
int call(const char* function, const F& body, bool needs_context = true) {
  if (!initialized) return kNotInitialized;
  if (stand_in().failing == function) return kOutOfMemory;
  if (needs_context && pushed.empty()) return kInvalidContext;
  return body();
}

int enqueue(void* stream, std::function<void()> work) {
  ++stand_in().queued;
  streams[stream].push_back(std::move(work));
  return kSuccess;
}

int drain(void* stream) {
  for (const auto& work : std::exchange(streams[stream], {})) {
    --stand_in().queued;
    work();
  }
  return kSuccess;
}

int drain_all() {
  for (const auto& entry : streams) drain(entry.first);
  return kSuccess;
}

template <class T>
int give(T* to, T value, int held = 0) {
  *to = value;
  stand_in().held += held;
  return kSuccess;
}

int take(void** address, size_t bytes) {
  if (bytes == 0) return kInvalidValue;
  const size_t rounded = (bytes + 255) / 256 * 256;
  return give(address, std::memset(std::aligned_alloc(256, rounded), 0xff, rounded), 1);
}

// Nothing may be freed while a kernel could still use it.
int dropped() {
  --stand_in().held;
  return stand_in().queued == 0 ? kSuccess : (std::abort(), kInvalidValue);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned flags) {
  if (stand_in().failing == __func__) return kOutOfMemory;
  return flags == 0 ? give(&initialized, true) : kInvalidValue;
}
int cuGetErrorName(int code, const char** name) {
  return code == kOutOfMemory ? give(name, +"CUDA_ERROR_OUT_OF_MEMORY") : kInvalidValue;
}
int cuGetErrorString(int, const char** text) { return give(text, +"out of memory"); }

int cuDeviceGetCount(int* count) {
  return call(__func__, [&] { return give(count, 3); }, false);
}
int cuDeviceGet(int* device, int index) { return give(device, index); }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const std::map<int, int> known = {
      {16, 100}, {75, contexts[device].major}, {76, 0}, {97, contexts[device].shared_bytes()}};
  return known.contains(attribute) ? give(value, known.at(attribute)) : kInvalidValue;
}
int cuDevicePrimaryCtxRetain(Context** context, int device) {
  return give(context, &contexts[device]);
}
int cuCtxPushCurrent_v2(Context* context) {
  return call(__func__, [&] { return give(&pushed.emplace_back(), context, 1); }, false);
}
int cuCtxPopCurrent_v2(Context** context) {
  return call(__func__, [&] {
    give(context, pushed.back(), -1);
    pushed.pop_back();
    return kSuccess;
  });
}
int cuCtxSynchronize() { return call(__func__, drain_all); }
int cuStreamSynchronize(void* stream) {
  return call(__func__, [&] { return drain(stream); });
}

int cuMemAlloc_v2(void** address, size_t bytes) {
  return call(__func__, [&] { return take(address, bytes); });
}
int cuMemFree_v2(void* address) {
  return call(__func__, [&] { return std::free(address), dropped(); });
}
int cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  return call(__func__, [&] { return enqueue(stream, [=] { std::memcpy(to, from, bytes); }); });
}
int cuMemsetD8Async(void* to, unsigned char value, size_t bytes, void* stream) {
  return call(__func__, [&] { return enqueue(stream, [=] { std::memset(to, value, bytes); }); });
}
int cuMemPoolCreate(Context** pool, const int* properties) {
  const bool is_on_device = properties[0] == 1 && properties[2] == 1;
  return is_on_device ? give(pool, &contexts[properties[3]]) : kInvalidValue;
}
int cuMemPoolSetAttribute(Context*, int attribute, void*) {
  return attribute == 4 ? kSuccess : kInvalidValue;
}
int cuMemAllocFromPoolAsync(void** address, size_t bytes, Context* pool, void*) {
  return call(__func__, [&] { return pool == pushed.back() ? take(address, bytes) : 1; });
}
int cuMemAllocAsync(void** address, size_t bytes, void*) {
  return call(__func__, [&] { return take(address, bytes); });
}
int cuMemFreeAsync(void* address, void* stream) {
  --stand_in().held;
  return call(__func__, [&] {
    // Owned, since a test may end before its stream does.
    return enqueue(
        stream, [memory = std::shared_ptr<void>(address, std::free)]() mutable { memory.reset(); });
  });
}

int cuModuleLoadData(Module** module, const char* image) {
  return call(__func__, [&] {
    stand_in().images.emplace_back(std::strncmp(image, "\177ELF", 4) == 0 ? "cubin" : "ptx");
    return give(module, new Module(), 1);
  });
}
int cuModuleUnload(Module* module) {
  return call(__func__, [&] { return delete module, dropped(); });
}
int cuModuleGetFunction(Function** function, Module* module, const char* symbol) {
  return call(__func__, [&] {
    return give(function, &module->emplace_back(Function{symbol, pushed.back()}));
  });
}
int cuFuncSetAttribute(Function* function, int attribute, int bytes) {
  return call(__func__, [&]() -> int {
    if (attribute != 8 || bytes > function->context->shared_bytes()) return kInvalidValue;
    return give(&function->shared_limit, bytes);
  });
}
int cuLaunchKernel(Function* function, unsigned bx, unsigned by, unsigned bz, unsigned tx,
                   unsigned ty, unsigned tz, unsigned shared_bytes, void* stream, void** arguments,
                   void** extra) {
  return call(__func__, [&]() -> int {
    if (function->context != pushed.back()) return kInvalidContext;
    if (bx == 0 || by == 0 || bz == 0 || by > 65535 || bz > 65535 || tx * ty * tz > 1024 ||
        std::cmp_greater(shared_bytes, function->shared_limit) || extra != nullptr) {
      return kInvalidValue;
    }
    const SeenLaunch& launch = stand_in().launches.emplace_back(SeenLaunch{
        function->symbol, {bx, by, bz}, {tx, ty, tz}, shared_bytes, stream, pushed.back()->device});
    enqueue(stream, stand_in().kernel(launch, arguments));
    return enqueue(stream, [] { ++milliseconds; });
  });
}

int cuEventCreate(float** event, unsigned) {
  return call(__func__, [&] { return give(event, new float(-1), 1); });
}
int cuEventDestroy_v2(float* event) {
  drain_all();
  return delete event, dropped();
}
int cuEventRecord(float* event, void* stream) {
  return call(__func__, [&] { return enqueue(stream, [=] { *event = milliseconds; }); });
}
int cuEventSynchronize(float*) { return call(__func__, drain_all); }
int cuEventElapsedTime(float* elapsed, const float* start, const float* stop) {
  return call(__func__, [&] { return *stop < 0 ? 1 : give(elapsed, *stop - *start); });
}
}
// NOLINTEND(readability-identifier-naming)
