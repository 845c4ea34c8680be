// What the CUDA code generator hands to the driver or the emulator.
#pragma once

#include "ir/limits.h"
#include "ir/stmt.h"

namespace tenter::runtime {

/// What the first failed check of a call leaves in device memory.
struct CudaFailure {
  int32_t flag = 0;                             ///< 0 at first, then 1 + the number of its message
  int64_t values[ir::kMaxReportedValues] = {};  ///< the numbers in that message
};

/// One argument of a `__global__` function.
struct CudaArgument {
  enum class Kind : uint8_t {
    Pointer,    ///< the function's parameter `index`; null for a scalar that lies on the CPU
    Scalar,     ///< that scalar's bits in a 64-bit integer, for when its pointer is null
    Temporary,  ///< a pointer to temporary `index`
    Size,       ///< the function's size `index`, as a 64-bit integer
    Failure,    ///< a pointer to the call's CudaFailure
    Map,        ///< the program's tensor map `index`, by value; zeros unless it fits
    MapFits,    ///< 1 if the copy engine can take that map's array in this call, else 0; in 64 bits
  };
  Kind kind;
  size_t index = 0;
};

/// What the copy engine is told about an array. Dimensions are listed innermost first.
struct CudaTensorMap {
  CudaArgument array;  ///< a Pointer or a Temporary
  int64_t element_bytes, swizzle_bytes;
  Shape extents;  ///< from sizes alone
  Shape strides;  ///< likewise; in bytes, for all dimensions but the first
  std::vector<int64_t> box;

  /// Its CUtensorMapDataType: the engine only moves bits, so an unsigned integer.
  int data_type() const { return element_bytes == 8 ? 4 : static_cast<int>(element_bytes / 2); }
  /// Its CUtensorMapSwizzle.
  int swizzle() const { return swizzle_bytes == 128 ? 3 : static_cast<int>(swizzle_bytes / 32); }
  /// Its CUtensorMapL2promotion: a miss fetches 128 bytes.
  static constexpr int kPromotion = 2;
};

/// One launch of an `extern "C" __global__` function.
struct CudaLaunch {
  std::string symbol;
  std::string stage;  ///< for messages
  Shape grid;         ///< x, y and z, from sizes alone; with no blocks, the launch is skipped
  std::array<int64_t, 3> threads;
  Expr shared_bytes;  ///< dynamic shared memory, from sizes alone
  std::vector<CudaArgument> arguments;
};

/// A whole function: header-free CUDA C++, and the launches that run it, in order.
struct CudaProgram {
  std::string source;
  std::vector<CudaLaunch> launches;
  ir::Arena temporaries;  ///< device memory that lives for one call
  std::vector<std::string> messages;
  std::vector<CudaTensorMap> maps;
  bool is_for_one_architecture = false;  ///< it uses wgmma, which later GPUs lack

  /// NVRTC's name for the code of `architecture`, such as "sm_90a" for "sm_90".
  std::string code_for(const std::string& architecture) const {
    return architecture + (is_for_one_architecture ? "a" : "");
  }
};

}  // namespace tenter::runtime
