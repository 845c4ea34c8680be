// CUDA C++ to PTX and machine code, through NVRTC.
#pragma once

#include <string>

#include "runtime/cuda/version.h"
#include "tenter/cuda.h"

namespace tenter::runtime::cuda {

/// What NVRTC makes of one source.
struct Binary {
  std::string ptx, cubin, log;
  Version nvrtc;  ///< of the NVRTC that made it

  /// The registers, spills and local memory of the kernel `symbol`, read from the log.
  tenter::cuda::Resources resources(const std::string& symbol) const;
};

/// Compiles `source` for an architecture such as "sm_90". It needs no GPU. Where several versions
/// of NVRTC are installed, it prefers one whose code this machine's driver can run.
Binary compile_with_nvrtc(const std::string& source, const std::string& arch);
/// That function, or one that keeps its results.
using Compiler = decltype(&compile_with_nvrtc);

}  // namespace tenter::runtime::cuda
