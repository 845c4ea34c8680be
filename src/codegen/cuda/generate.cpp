// Finished loop IR to CUDA C++: the temporaries, and a kernel for each launch.
#include "codegen/cuda/generate.h"

#include <numeric>

#include "codegen/cuda/kernel_writer.h"
#include "codegen/cuda/prelude.h"
#include "ir/stmt_walk.h"

namespace tenter::codegen {

runtime::CudaProgram generate_cuda(const Function& function) {
  using enum runtime::CudaArgument::Kind;
  constexpr int64_t kAllocationAlignment = 256;
  runtime::CudaProgram program{.temporaries = {ir::constant(i64, 0), {}}};
  cuda::Origins origins;
  for (const ir::Parameter& parameter : function->parameters) {
    origins.emplace(parameter.buffer, cuda::Origin{{Pointer, origins.size()}, 0});
  }
  cuda::Names symbols;
  ir::visit(function->body, [&](const ir::Stmt& stmt) {
    if (const auto* allocate = ir::as<ir::Allocate>(stmt)) {  // plan_storage leaves one
      program.temporaries = allocate->arena.value();
      for (size_t i = 0; i < allocate->buffers.size(); ++i) {
        const int64_t divisor = arith::Facts().divisor(program.temporaries.offsets[i]);
        origins.emplace(allocate->buffers[i],
                        cuda::Origin{{Temporary, i}, std::gcd(divisor, kAllocationAlignment)});
      }
    }
    const auto* launch = ir::as<ir::Launch>(stmt);
    if (launch == nullptr) return true;
    cuda::KernelWriter(function, *launch, origins, program)
        .write(symbols.fresh(launch->name, "_kernel"));
    return false;
  });
  program.source = cuda::with_prelude(program.source);
  return program;
}

}  // namespace tenter::codegen
