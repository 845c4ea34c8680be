// Picks where CUDA code runs. The emulator pairs two checks: the loop IR interpreter sees races and
// stray accesses, and the text, run on the CPU, gives the result.
#include <cstring>

#include "codegen/cuda/generate.h"
#include "driver/compile.h"
#include "driver/kernel_node.h"
#include "interpret/interpreter.h"
#include "ir/print.h"
#include "runtime/cuda/executable.h"
#include "runtime/emulator/emulator.h"
#include "runtime/emulator/tensor_map.h"
#include "support/errors.h"

namespace tenter::driver {
namespace {

using runtime::Call;

std::vector<std::string> symbols_of(const runtime::CudaProgram& program) {
  std::vector<std::string> symbols;
  symbols.reserve(program.launches.size());
  for (const runtime::CudaLaunch& launch : program.launches) symbols.push_back(launch.symbol);
  return symbols;
}

class EmulatedExecutable final : public runtime::cuda::CudaExecutable {
 public:
  EmulatedExecutable(Function function, runtime::CudaProgram program, target::Machine machine)
      : CudaExecutable(std::move(function), std::move(program), std::move(machine), cached_binary),
        module_(program_.source, symbols_of(program_)) {}

  Device device() const override { return Device::Cpu; }

  void run(const Call& call) const override {
    const std::vector<runtime::cuda::Dispatch> dispatches = plan(call, machine_.shared_bytes);
    const bool passes_checks = interpret_first(call);

    // Full of junk, as a GPU's is.
    std::vector<std::byte> memory(workspace_bytes(call) + 2 * kWorkspaceAlignment, std::byte{0xff});
    std::byte* const workspace =
        memory.data() + -reinterpret_cast<uintptr_t>(memory.data()) % kWorkspaceAlignment;
    runtime::CudaFailure failure;
    std::memcpy(workspace, &failure, sizeof failure);
    for (const runtime::cuda::Dispatch& d : dispatches) {
      const runtime::CudaLaunch& launch = program_.launches[d.launch];
      try {
        with_arguments(d, call, workspace, [&](void** arguments) {
          module_.launch(launch.symbol, d.blocks, d.threads, d.shared_bytes, arguments);
        });
      } catch (const DeviceError& error) {
        refuse<DeviceError>("stage {}: {}", ir::printable(launch.stage), error.what());
      }
    }
    std::memcpy(&failure, workspace, sizeof failure);
    report(failure);
    if (!passes_checks) internal_error("a check failed in the loop IR but not in the CUDA source");
  }

 private:
  runtime::cuda::MapEncoder map_encoder() const override {
    return runtime::emulator::encode_tensor_map;
  }

  // Interprets the loop IR on copies of the outputs, and returns whether its data checks held.
  bool interpret_first(const Call& call) const {
    std::vector<void*> data(call.data.begin(), call.data.end());
    std::vector<std::vector<std::byte>> copies;
    for (size_t i = 0; i < data.size(); ++i) {
      const auto& [buffer, is_output] = function_->parameters[i];
      if (!is_output) continue;
      const runtime::SizeFormula elements(ir::product(buffer->shape), function_->sizes);
      const auto* first = static_cast<const std::byte*>(data[i]);
      data[i] =
          copies.emplace_back(first, first + elements(call.sizes) * buffer->dtype.bytes()).data();
    }
    try {
      interpret::run(function_, data, call.sizes);
      return true;
    } catch (const interpret::Fault& fault) {
      throw DeviceError(fault.what());
    } catch (const ArgumentError&) {
      return false;
    }
  }

  runtime::emulator::Module module_;
};

}  // namespace

std::shared_ptr<runtime::Executable> compile_cuda(const Function& finished,
                                                  const target::Machine& machine) {
  runtime::CudaProgram program = codegen::generate_cuda(finished);
  if (machine.kind == target::Machine::Kind::CudaEmulator) {
    return std::make_shared<EmulatedExecutable>(finished, std::move(program), machine);
  }
  return runtime::cuda::make_gpu_executable(finished, std::move(program), machine, cached_binary);
}

}  // namespace tenter::driver

std::vector<tenter::cuda::Resources> tenter::cuda::resources(const Kernel& kernel) {
  const auto* code = dynamic_cast<const runtime::cuda::CudaExecutable*>(kernel->executable.get());
  if (code == nullptr) {
    refuse<DeviceError>("cuda::resources needs a CUDA kernel, but this one was built for a CPU.");
  }
  return code->resources();
}
