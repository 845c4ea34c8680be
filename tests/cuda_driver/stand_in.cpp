// A stand-in for the CUDA driver, written from the driver API's reference.
#include "stand_in.h"

#include <elf.h>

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
  static auto* const state = new StandIn();
  return *state;
}

namespace {

enum Result {
  kSuccess,
  kInvalidValue,
  kOutOfMemory,
  kNotInitialized,
  kInvalidContext = 201,
  kNoBinaryForGpu = 209
};

struct Context {
  int device, major, minor, most_shared;
  int shared_bytes() const { return std::min(most_shared, stand_in().shared_bytes); }
};
struct Function {
  std::string symbol;
  const Context* context;
  int shared_limit = 48 << 10;
};
using Module = std::deque<Function>;

Context contexts[] = {
    {0, 8, 0, 163 << 10}, {1, 9, 0, 227 << 10}, {2, 7, 0, 96 << 10}, {3, 8, 7, 163 << 10}};
bool initialized = false;
thread_local std::vector<Context*> pushed;
using Stream = std::pair<Context*, void*>;
std::map<Stream, std::vector<std::function<void()>>> streams;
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
  streams[{pushed.back(), stream}].push_back(std::move(work));
  return kSuccess;
}

int drain(const Stream& stream) {
  for (const auto& work : std::exchange(streams[stream], {})) {
    --stand_in().queued;
    work();
  }
  return kSuccess;
}

int drain_context() {
  for (const auto& [stream, work] : streams) {
    if (stream.first == pushed.back()) drain(stream);
  }
  return kSuccess;
}

// Whether the current GPU runs this machine code.
bool runs(const char* cubin) {
  Elf64_Ehdr header;
  std::memcpy(&header, cubin, sizeof header);
  const int built =
      static_cast<uint8_t>(header.e_flags >> (header.e_ident[EI_ABIVERSION] < 8 ? 0 : 8));
  const Context& gpu = *pushed.back();
  if (built / 10 != gpu.major) return false;
  return stand_in().is_jetson ? built % 10 == gpu.minor : built % 10 <= gpu.minor;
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
int cuDriverGetVersion(int* version) { return give(version, stand_in().version); }
int cuGetErrorName(int code, const char** name) {
  return code == kOutOfMemory ? give(name, +"CUDA_ERROR_OUT_OF_MEMORY") : kInvalidValue;
}
int cuGetErrorString(int, const char** text) { return give(text, +"out of memory"); }

int cuDeviceGetCount(int* count) {
  return call(__func__, [&] { return give(count, 4); }, false);
}
int cuDeviceGet(int* device, int index) { return give(device, index); }
int cuDeviceGetAttribute(int* value, int attribute, int device) {
  const std::map<int, int> known = {{16, 100},
                                    {75, contexts[device].major},
                                    {76, contexts[device].minor},
                                    {97, contexts[device].shared_bytes()}};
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
int cuCtxSynchronize() { return call(__func__, drain_context); }
int cuStreamSynchronize(void* stream) {
  return call(__func__, [&] { return drain({pushed.back(), stream}); });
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
  return call(__func__, [&]() -> int {
    const bool is_cubin = std::strncmp(image, ELFMAG, SELFMAG) == 0;
    if (is_cubin && !runs(image)) return kNoBinaryForGpu;
    stand_in().images.emplace_back(is_cubin ? "cubin" : "ptx");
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

int cuTensorMapEncodeTiled(void* map, int type, uint32_t rank, void* address,
                           const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                           const uint32_t* steps, int interleave, int swizzle, int promotion,
                           int fill) {
  return call(__func__, [&] {
    stand_in().encode_map(map, type, rank, address, extents, strides, box, steps, interleave,
                          swizzle, promotion, fill);
    return kSuccess;
  });
}

int cuEventCreate(float** event, unsigned) {
  return call(__func__, [&] { return give(event, new float(-1), 1); });
}
int cuEventDestroy_v2(float* event) {
  drain_context();
  return delete event, dropped();
}
int cuEventRecord(float* event, void* stream) {
  return call(__func__, [&] { return enqueue(stream, [=] { *event = milliseconds; }); });
}
int cuEventSynchronize(float*) { return call(__func__, drain_context); }
int cuEventElapsedTime(float* elapsed, const float* start, const float* stop) {
  return call(__func__, [&] { return *stop < 0 ? 1 : give(elapsed, *stop - *start); });
}
}
// NOLINTEND(readability-identifier-naming)
