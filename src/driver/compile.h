// The parts of `compile`: the two back ends, the disk cache, and what TENTER_DUMP writes.
#pragma once

#include "codegen/llvm/backend.h"
#include "runtime/cuda/nvrtc.h"
#include "tenter/schedule.h"

namespace tenter::driver {

/// The fewest instructions worth an object file. LLVM's setup for one costs as much as 100 of them.
constexpr double kLeastCodeSizeOfAFile = 1000;
/// Compiles `function`, which has had no pass and has no constants, for a CPU. If it would fill two
/// files, it is cut into kernels: identical ones compile once, and the rest in parallel.
codegen::CpuObject compile_to_object(const Function& function, const target::Machine& machine,
                                     double least_code_size = kLeastCodeSizeOfAFile);
/// Files of single kernels, which later graphs may share.
using KernelFiles = std::unordered_map<std::string, codegen::ObjectFile>;
/// `compile_to_object` for `runtime::clock_stages`. Compiles only the kernels that `files` lacks.
codegen::CpuObject compile_to_clocked_object(const Function& function,
                                             const target::Machine& machine, KernelFiles& files);
/// `compile_to_object`, by way of the cache, and loaded.
std::shared_ptr<runtime::Executable> compile_cpu(const Function& function,
                                                 const target::Machine& machine);
/// Compiles IR that `lowering::finish` has made ready for `machine`, a GPU or its emulator.
std::shared_ptr<runtime::Executable> compile_cuda(const Function& finished,
                                                  const target::Machine& machine);

/// The object for the unfinished `function`: from the cache if that is on and has a good copy, and
/// otherwise from `compile`.
codegen::CpuObject cached_object(const Function& function, const target::Machine& machine,
                                 const std::function<codegen::CpuObject()>& compile);
/// What NVRTC makes of `source`, likewise.
runtime::cuda::Binary cached_binary(const std::string& source, const std::string& arch);

// Each of these does nothing unless TENTER_DUMP names a folder.
/// Writes the definition and the schedule that `function` was lowered from.
void dump_schedule(const Schedule& schedule, const Function& function);
/// Writes `function`, and the IR after each pass up to one that refuses it.
void dump_passes(const Function& function, const Target& target);
/// Writes each form of a kernel's final code.
void dump_code(const Kernel& kernel, const Target& target);

}  // namespace tenter::driver
