// Finished loop IR to CUDA C++.
#pragma once

#include "runtime/cuda_program.h"

namespace tenter::codegen {

/// The kernels of `function`, which `lowering::finish` has made ready for a GPU.
runtime::CudaProgram generate_cuda(const Function& function);

}  // namespace tenter::codegen
