// Finished loop IR to CUDA C++.
#pragma once

#include "ir/machine.h"
#include "runtime/cuda_program.h"

namespace tenter::codegen {

/// The kernels of `function`, which `lowering::finish` has made ready for the GPU `machine`.
runtime::CudaProgram generate_cuda(const Function& function, const ir::Machine& machine);

}  // namespace tenter::codegen
