// Loads a program onto a GPU and launches it.
#include <algorithm>
#include <map>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/executable.h"

namespace tenter::runtime::cuda {
namespace {

constexpr int kMaxDynamicSharedBytes = 8;  // from CUfunction_attribute

// Memory from the GPU's pool. It is freed in stream order, so the host does not wait.
std::shared_ptr<std::byte> from_pool(const Gpu& gpu, size_t bytes, Handle stream) {
  if (bytes == 0) return nullptr;
  void* address = nullptr;
  driver().allocate_async(&address, bytes, gpu.pool, stream);
  return {static_cast<std::byte*>(address),
          [stream](std::byte* used) { driver().free_async.unchecked(used, stream); }};
}

class GpuExecutable final : public CudaExecutable {
 public:
  GpuExecutable(Function function, CudaProgram program, target::Machine machine, Compiler compile)
      : CudaExecutable(std::move(function), std::move(program), std::move(machine), compile) {
    need_of_parameters(program_).check();
    binary();
  }

  Device device() const override { return Device::Cuda; }

  void run(const Call& call) const override {
    const Gpu& chip = gpu(this_thread().device);
    const Handle stream = this_thread().stream;
    const std::vector<Dispatch> dispatches = plan(call, chip.shared_bytes);
    if (dispatches.empty()) return;

    const ContextScope scope(chip);
    const Module& module = module_on(chip);
    const auto workspace = from_pool(chip, workspace_bytes(call), stream);
    const bool has_checks = !program_.messages.empty();
    if (has_checks) driver().fill(workspace.get(), 0, sizeof(int), stream);
    for (const Dispatch& d : dispatches) {
      with_arguments(d, call, workspace.get(), [&](void** arguments) {
        driver().launch(module.functions[d.launch], d.blocks[0], d.blocks[1], d.blocks[2],
                        d.threads[0], d.threads[1], d.threads[2], d.shared_bytes, stream, arguments,
                        nullptr);
      });
    }
    if (!has_checks) return;
    CudaFailure failure;
    driver().copy(&failure, workspace.get(), sizeof failure, stream);
    driver().wait_for_stream(stream);
    report(failure);
  }

 private:
  struct Module {
    std::shared_ptr<void> handle;
    std::vector<Handle> functions = {};  // one for each launch
  };

  MapEncoder map_encoder() const override {
    return [](auto... arguments) {
      // Only these kernels need a driver that has it.
      static const Driver::Function<decltype(arguments)...> encode{driver().library,
                                                                   "cuTensorMapEncodeTiled"};
      encode(arguments...);
    };
  }

  Handle load_image(const Gpu& chip) const {
    const int built = machine_.compute_capability, present = chip.compute_capability;
    if (present < built) {
      refuse<DeviceError>(
          "This kernel was built for {}, but GPU {} is sm_{}. Build it for Target::cuda().",
          machine_.name, chip.index, present);
    }
    if (present != built && program_.is_for_one_architecture) {
      refuse<DeviceError>(
          "This kernel uses tensorize_warpgroup, which {} alone has, but GPU {} is sm_{}. Use "
          "tensorize.",
          machine_.name, chip.index, present);
    }
    const Binary& code = binary();
    need_of_machine_code(code.nvrtc).check();
    Handle handle = nullptr;
    if (present == built) {
      driver().load_module(&handle, code.cubin.data());
    } else if (driver().load_module.unchecked(&handle, code.cubin.data()) != 0) {
      // Machine code may run on a later minor architecture, but does not on Jetson.
      need_of_ptx(code.nvrtc).check();
      driver().load_module(&handle, code.ptx.c_str());
    }
    return handle;
  }

  Module load(const Gpu& chip) const {
    const Handle handle = load_image(chip);
    Module module{{handle, [&chip](Handle loaded) {
                     chip.release([&] { driver().unload_module(loaded); });
                   }}};
    for (const CudaLaunch& launch : program_.launches) {
      Handle& function = module.functions.emplace_back();
      driver().get_function(&function, handle, launch.symbol.c_str());
      // Past 48 KiB, shared memory must be asked for.
      const int64_t limit = chip.shared_bytes;
      const int64_t most = std::min(launch.shared_bytes.as_int().value_or(limit), limit);
      driver().set_function_attribute(function, kMaxDynamicSharedBytes, static_cast<int>(most));
    }
    return module;
  }

  const Module& module_on(const Gpu& chip) const {
    const std::lock_guard lock(loading_);
    if (!modules_.contains(chip.index)) modules_.emplace(chip.index, load(chip));
    return modules_.at(chip.index);
  }

  mutable std::mutex loading_;
  mutable std::map<int, Module> modules_;
};

}  // namespace

std::shared_ptr<Executable> make_gpu_executable(Function function, CudaProgram program,
                                                target::Machine machine, Compiler compile) {
  return std::make_shared<GpuExecutable>(std::move(function), std::move(program),
                                         std::move(machine), compile);
}

}  // namespace tenter::runtime::cuda
