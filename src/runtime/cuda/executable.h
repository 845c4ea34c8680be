// What running a CudaProgram needs, whether on a GPU or on the emulator.
#pragma once

#include <mutex>

#include "runtime/cuda/nvrtc.h"
#include "runtime/cuda/tensor_map.h"
#include "runtime/cuda_program.h"
#include "runtime/executable.h"
#include "runtime/size_formula.h"
#include "target/machine.h"

namespace tenter::runtime::cuda {

/// One launch of one call.
struct Dispatch {
  size_t launch;  ///< its place in the program
  std::array<unsigned, 3> blocks, threads;
  unsigned shared_bytes;
};

/// A program with its sizes ready to evaluate. Subclasses say where it runs.
class CudaExecutable : public Executable {
 public:
  /// For the `program` that was generated from `function`.
  CudaExecutable(Function function, CudaProgram program, target::Machine machine, Compiler compile);

  std::string source(Code code) const override;
  /// What each launch takes from the chip.
  std::vector<tenter::cuda::Resources> resources() const;

 protected:
  /// NVRTC's result, made on first use.
  const Binary& binary() const;

  /// The launches of `call` that have any blocks. Throws ArgumentError if one is past the limit on
  /// grids or on shared memory, so that nothing runs.
  std::vector<Dispatch> plan(const Call& call, int64_t shared_limit) const;
  /// The bytes that `call` needs for its temporaries and for the flag of its checks.
  size_t workspace_bytes(const Call& call) const;
  /// Calls `launch` with a pointer to each argument of `dispatch`. The `workspace` is aligned to
  /// kWorkspaceAlignment, and starts with a CudaFailure, whose flag must be 0 at first.
  void with_arguments(const Dispatch& dispatch, const Call& call, std::byte* workspace,
                      const std::function<void(void** arguments)>& launch) const;
  /// What makes tensor maps where it runs.
  virtual MapEncoder map_encoder() const = 0;
  /// Throws the message of the check that set the flag, if one did.
  void report(const CudaFailure& failure) const;

  static constexpr size_t kWorkspaceAlignment = 256;

  Function function_;
  CudaProgram program_;
  target::Machine machine_;

 private:
  uint64_t value_of(const CudaArgument& argument, const Call& call, std::byte* workspace) const;

  struct LaunchSizes {
    std::array<SizeFormula, 3> blocks;
    SizeFormula shared_bytes;
  };
  std::vector<LaunchSizes> launch_sizes_;
  SizeFormula temporary_bytes_;
  std::vector<SizeFormula> temporary_offsets_;
  std::vector<MapMaker> map_makers_;

  Compiler compile_;
  mutable std::mutex compiling_;
  mutable std::optional<Binary> binary_;
};

/// `program`, compiled by NVRTC now and loaded onto each GPU at its first call there.
std::shared_ptr<Executable> make_gpu_executable(Function function, CudaProgram program,
                                                target::Machine machine, Compiler compile);

}  // namespace tenter::runtime::cuda
