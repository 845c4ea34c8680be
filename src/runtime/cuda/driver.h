// The part of the CUDA driver's API that Tenter uses, declared here so that it builds without CUDA.
#pragma once

#include <cstdint>
#include <functional>

#include "support/library.h"

namespace tenter::runtime::cuda {

/// A CUcontext, CUmodule, CUfunction, CUstream, CUevent or CUmemoryPool.
using Handle = void*;

/// CUmemPoolProps.
struct PoolProperties {
  int allocation_type = 1;  ///< CU_MEM_ALLOCATION_TYPE_PINNED
  int handle_types = 0;
  int location_type = 1;  ///< CU_MEM_LOCATION_TYPE_DEVICE
  int device = 0;
  uint64_t zeros[9] = {};
};

/// Throws the DeviceError for a CUresult.
[[noreturn]] void driver_failed(const char* function, int code);

/// The driver's functions. A CUdeviceptr is passed as the pointer that it is the size of.
struct Driver {
  template <class... Parameters>
  using Function = support::CheckedFunction<driver_failed, Parameters...>;

  support::Library library;

  Function<unsigned> initialize{library, "cuInit"};
  Function<int*> version{library, "cuDriverGetVersion"};
  Function<int, const char**> error_name{library, "cuGetErrorName"};
  Function<int, const char**> error_text{library, "cuGetErrorString"};

  Function<int*> count_devices{library, "cuDeviceGetCount"};
  Function<int*, int> get_device{library, "cuDeviceGet"};
  Function<int*, int, int> device_attribute{library, "cuDeviceGetAttribute"};
  Function<Handle*, int> retain_context{library, "cuDevicePrimaryCtxRetain"};
  Function<Handle> push_context{library, "cuCtxPushCurrent_v2"};
  Function<Handle*> pop_context{library, "cuCtxPopCurrent_v2"};
  Function<> wait_for_context{library, "cuCtxSynchronize"};
  Function<Handle> wait_for_stream{library, "cuStreamSynchronize"};

  Function<void**, size_t> allocate{library, "cuMemAlloc_v2"};
  Function<void*> free{library, "cuMemFree_v2"};
  Function<void*, const void*, size_t, Handle> copy{library, "cuMemcpyAsync"};
  Function<void*, unsigned char, size_t, Handle> fill{library, "cuMemsetD8Async"};
  Function<Handle*, const PoolProperties*> create_pool{library, "cuMemPoolCreate"};
  Function<Handle, int, void*> set_pool_attribute{library, "cuMemPoolSetAttribute"};
  Function<void**, size_t, Handle, Handle> allocate_async{library, "cuMemAllocFromPoolAsync"};
  Function<void*, Handle> free_async{library, "cuMemFreeAsync"};

  Function<Handle*, const void*> load_module{library, "cuModuleLoadData"};
  Function<Handle> unload_module{library, "cuModuleUnload"};
  Function<Handle*, Handle, const char*> get_function{library, "cuModuleGetFunction"};
  Function<Handle, int, int> set_function_attribute{library, "cuFuncSetAttribute"};
  /// The function, the grid, the block, shared bytes, the stream, the arguments, and null.
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle,
           void**, void**>
      launch{library, "cuLaunchKernel"};

  Function<Handle*, unsigned> create_event{library, "cuEventCreate"};
  Function<Handle> destroy_event{library, "cuEventDestroy_v2"};
  Function<Handle, Handle> record_event{library, "cuEventRecord"};
  Function<Handle> wait_for_event{library, "cuEventSynchronize"};
  Function<float*, Handle, Handle> elapsed_milliseconds{library, "cuEventElapsedTime"};
};

/// The driver, opened on first use.
const Driver& driver();
/// The number of GPUs. Throws if the driver is missing or cannot start.
int count_gpus();

/// One GPU, with its primary context: the one that the CUDA runtime and PyTorch use.
struct Gpu {
  int index = 0;
  int compute_capability = 0;  ///< 90 for sm_90
  int multiprocessors = 0;
  int shared_bytes = 0;  ///< the most that one block can ask for
  Handle context = nullptr;
  Handle pool = nullptr;  ///< for temporaries

  /// Waits for every kernel and calls `free` in the context. It drops errors: after a fault, or as
  /// the process ends, the driver has already taken everything back.
  void release(const std::function<void()>& free) const noexcept;
};
/// The GPU `index`, which lasts as long as the process.
const Gpu& gpu(int index);
/// The GPUs that have been set up so far.
std::vector<const Gpu*> gpus_in_use();

/// Makes a GPU's context current, until the end of the scope.
class ContextScope {
 public:
  /// Enters the context of `gpu`.
  explicit ContextScope(const Gpu& gpu) { driver().push_context(gpu.context); }
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
};

/// Where a thread's work goes.
struct ThreadState {
  int device = 0;
  Handle stream = nullptr;
};
/// That of the calling thread.
ThreadState& this_thread();

}  // namespace tenter::runtime::cuda
