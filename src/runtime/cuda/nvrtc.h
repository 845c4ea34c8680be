// CUDA C++ to PTX and machine code, through NVRTC.
#pragma once

#include <string>

#include "tenter/cuda.h"

namespace tenter::runtime::cuda {

/// What NVRTC makes of one source.
struct Binary {
  std::string ptx, cubin, log;

  /// The registers, spills and local memory of the kernel `symbol`, read from the log.
  tenter::cuda::Resources resources(const std::string& symbol) const;
};

/// Compiles `source` for an architecture such as "sm_90". It needs no GPU.
Binary compile_with_nvrtc(const std::string& source, const std::string& arch);

}  // namespace tenter::runtime::cuda
