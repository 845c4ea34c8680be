// The CPU back end: finished IR to an object file, loaded and ready to call.
#include "codegen/llvm/backend.h"

#include "codegen/llvm/cpu.h"
#include "codegen/llvm/jit.h"
#include "codegen/llvm/object.h"
#include "codegen/llvm/statements.h"
#include "ir/deep_stack.h"
#include "ir/errors.h"
#include "runtime/threads.h"
#include "runtime/workspace.h"

namespace tenter::codegen {
namespace {

struct Translation {
  std::string bytes;
  std::vector<std::string> messages;
};

Translation translate(const Function& finished, const ir::Machine& machine, Output output) {
  return ir::on_deep_stack([&] {
    Builder builder;
    Emitted emitted = emit_function(builder, finished, machine, false);
    LLVMSetLinkage(emitted.entry.ref, LLVMExternalLinkage);
    return Translation{translate(builder, machine, output), std::move(emitted.messages)};
  });
}

class CpuExecutable : public runtime::Executable {
 public:
  CpuExecutable(Function finished, ir::Machine machine)
      : finished_(std::move(finished)), machine_(std::move(machine)) {
    if (!missing_on_host(machine_).empty()) return;
    Translation object = translate(finished_, machine_, Output::Object);
    messages_ = std::move(object.messages);
    entry_ = load_object(object.bytes, entry_symbol(finished_->name));
  }

  Device device() const override { return Device::Cpu; }

  void run(const runtime::Call& call) const override {
    if (!entry_) {
      refuse<DeviceError>(
          "{} was compiled for {}, and this machine lacks {}. Compile it for "
          "Target::host(), or export it and run it there.",
          finished_->name, machine_.name, missing_on_host(machine_));
    }
    runtime::CpuContext context{runtime::parallel_for, runtime::acquire_workspace,
                                runtime::release_workspace};
    reinterpret_cast<runtime::CpuEntry>(entry_.get())(&context, call.data.data(),
                                                      call.sizes.data());
    if (context.failure == runtime::kOutOfMemory) {
      refuse<DeviceError>(
          "{}: there is not enough memory for its temporaries. Compute them inside "
          "a loop of their consumer, with compute_at.",
          finished_->name);
    }
    if (context.failure != 0) throw ArgumentError(messages_[context.failure - 1]);
  }

  std::string source(Code code) const override {
    if (code != Code::LlvmIr && code != Code::Assembly) {
      refuse<DeviceError>(
          "{} was compiled for a CPU, so it has no CUDA or PTX. Ask for "
          "Code::LlvmIr or Code::Assembly.",
          finished_->name);
    }
    const Output output = code == Code::LlvmIr ? Output::LlvmIr : Output::Assembly;
    return translate(finished_, machine_, output).bytes;
  }

 private:
  Function finished_;
  ir::Machine machine_;
  std::vector<std::string> messages_;
  std::shared_ptr<void> entry_;  // null if the host cannot run it
};

}  // namespace

std::shared_ptr<runtime::Executable> compile_for_cpu(const Function& finished,
                                                     const ir::Machine& machine) {
  num_threads();  // a bad TENTER_NUM_THREADS is refused here, as generated code cannot throw
  return std::make_shared<CpuExecutable>(finished, machine);
}

}  // namespace tenter::codegen
