// The CPU back end: finished IR to an object file, and that to something to call.
#include "codegen/llvm/backend.h"

#include "codegen/llvm/cpu.h"
#include "codegen/llvm/steps.h"
#include "ir/bad_index.h"
#include "runtime/cpu_services.h"
#include "support/deep_stack.h"
#include "support/errors.h"

namespace tenter::codegen {
namespace {

CpuObject compile_to(Output output, const Function& finished, const Machine& machine,
                     Profiling profiling) {
  return support::on_deep_stack([&] {
    const UsingLlvm using_llvm;
    Builder builder(machine.has_fma);
    CpuObject object = emit_function(builder, finished, machine, profiling);
    object.files[0].bytes = translate(builder, machine, output);
    return object;
  });
}

class CpuExecutable final : public runtime::Executable {
 public:
  CpuExecutable(const CpuObject& object, Machine machine, std::function<Function()> finished)
      : name_(object.name),
        messages_(object.messages),
        machine_(std::move(machine)),
        finished_(std::move(finished)),
        missing_(missing_on_host(machine_, object.has_tiles())) {
    if (missing_.empty()) entry_ = load_files(object.files);
  }

  ~CpuExecutable() override { runtime::free_spare_workspaces(); }

  Device device() const override { return Device::Cpu; }

  void run(const runtime::Call& call) const override {
    if (!entry_) {
      refuse<DeviceError>(
          "{} was compiled for {}, and this machine lacks {}. Compile it for Target::host(), or "
          "export it and run it there.",
          name_, machine_.name, missing_);
    }
    runtime::CpuContext context{.parallel_for = runtime::parallel_for,
                                .acquire = runtime::acquire_workspace,
                                .release = runtime::release_workspace,
                                .stage_slot = runtime::stage_slot};
    const auto entry = reinterpret_cast<runtime::CpuEntry>(entry_.get());
    entry(&context, call.data.data(), call.sizes.data());
    if (context.failure == runtime::kOutOfMemory) {
      refuse<DeviceError>(
          "{}: there is not enough memory for its temporaries. Compute them inside a loop of their "
          "consumer, with compute_at.",
          name_);
    }
    if (context.failure != 0) {
      throw ArgumentError(ir::fill_in(messages_[context.failure - 1], context.failure_values));
    }
  }

  std::string source(Code code) const override {
    if (code != Code::LlvmIr && code != Code::Assembly) {
      refuse<DeviceError>(
          "{} was compiled for a CPU, so it has no CUDA or PTX. Ask for Code::LlvmIr or "
          "Code::Assembly.",
          name_);
    }
    const Output output = code == Code::LlvmIr ? Output::LlvmIr : Output::Assembly;
    return compile_to(output, support::on_deep_stack(finished_), machine_, Profiling::Off)
        .files[0]
        .bytes;
  }

 private:
  std::string name_;
  std::vector<std::string> messages_;
  Machine machine_;
  std::function<Function()> finished_;
  std::string missing_;
  std::shared_ptr<void> entry_;  // null if the host cannot run it
};

}  // namespace

bool has_cpu_back_end() { return true; }

CpuObject compile_object(const Function& finished, const Machine& machine, Profiling profiling) {
  return compile_to(Output::Object, finished, machine, profiling);
}

CpuObject compile_caller(const lowering::Graph& graph, const Machine& machine,
                         Profiling profiling) {
  const UsingLlvm using_llvm;
  Builder builder(machine.has_fma);
  CpuObject object = emit_caller(builder, graph, machine, profiling);
  object.files[0].bytes = translate(builder, machine, Output::Object);
  return object;
}

ObjectFile compile_kernels(const lowering::Graph& graph, std::span<const size_t> kernels,
                           std::span<const Function> finished, const Machine& machine) {
  const UsingLlvm using_llvm;
  Builder builder(machine.has_fma);
  ObjectFile file = emit_kernels(builder, graph, kernels, finished, machine);
  file.bytes = translate(builder, machine, Output::Object);
  return file;
}

std::shared_ptr<runtime::Executable> load_for_cpu(const CpuObject& object, const Machine& machine,
                                                  std::function<Function()> finished) {
  num_threads();  // a bad TENTER_NUM_THREADS is refused here, as generated code cannot throw
  return std::make_shared<CpuExecutable>(object, machine, std::move(finished));
}

}  // namespace tenter::codegen
