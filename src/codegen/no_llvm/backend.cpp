// Stands in for the CPU back end in a build without LLVM.
#include "codegen/llvm/backend.h"
#include "support/errors.h"

namespace tenter::codegen {
namespace {

[[noreturn]] void refuse_cpu() {
  refuse<DeviceError>(
      "this Tenter was built without LLVM, so it cannot compile for a CPU. Use a CUDA target, or "
      "build it with -DTENTER_WITH_LLVM=ON");
}

}  // namespace

bool has_cpu_back_end() { return false; }

const Machine& host_cpu() { refuse_cpu(); }

Machine named_cpu(const std::string&, const std::string&) { refuse_cpu(); }

CpuObject compile_object(const Function&, const Machine&, Profiling) { refuse_cpu(); }

CpuObject compile_caller(const lowering::Graph&, const Machine&, Profiling) { refuse_cpu(); }

ObjectFile compile_kernels(const lowering::Graph&, std::span<const size_t>,
                           std::span<const Function>, const Machine&) {
  refuse_cpu();
}

std::string localize_hidden_symbols(const std::string&) { refuse_cpu(); }

std::shared_ptr<runtime::Executable> load_for_cpu(const CpuObject&, const Machine&,
                                                  std::function<Function()>) {
  refuse_cpu();
}

}  // namespace tenter::codegen
