// The CPU back end, as the rest of Tenter sees it. No LLVM type appears here.
//
// A back end translates finished loop IR one statement at a time, and decides nothing about order
// or storage. Its one large job is to widen the body of a Vector loop. Start with steps.h.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "lower/graph.h"
#include "runtime/executable.h"
#include "target/machine.h"

namespace tenter::codegen {

using target::Machine;

/// Whether this build has LLVM. If not, all else here throws a DeviceError.
bool has_cpu_back_end();
/// This machine's CPU.
const Machine& host_cpu();
/// A CPU by LLVM's name for it; an empty `triple` means the host's. Refuses unknown names.
Machine named_cpu(const std::string& name, const std::string& triple);

/// A position-independent ELF object file.
struct ObjectFile {
  std::string symbol;  ///< of a runtime::CpuEntry in it
  std::string bytes = {};
  bool has_tiles = false;  ///< whether it uses AMX
};

/// The machine code of one function. It needs only the C library's mathematics.
struct CpuObject {
  std::string name;                   ///< the function's
  std::vector<ObjectFile> files;      ///< the first has its entry, which calls into the others
  std::vector<std::string> messages;  ///< of its checks, by number
  std::vector<std::string> stages;    ///< those that a profiling build marks, by number

  /// Whether any file uses AMX.
  bool has_tiles() const { return std::ranges::any_of(files, &ObjectFile::has_tiles); }
};

/// Whether code tells its context each stage that it enters.
enum class Profiling : uint8_t { Off, On };

/// Compiles finished IR.
CpuObject compile_object(const Function& finished, const Machine& machine,
                         Profiling profiling = Profiling::Off);

/// Compiles the function that calls a graph's kernels, but not the kernels. With profiling, it
/// marks the stage before each call, as `runtime::clock_stages` needs.
CpuObject compile_caller(const lowering::Graph& graph, const Machine& machine,
                         Profiling profiling = Profiling::Off);
/// Compiles some `kernels` of a graph into one file, given the `finished` IR of each.
ObjectFile compile_kernels(const lowering::Graph& graph, std::span<const size_t> kernels,
                           std::span<const Function> finished, const Machine& machine);

/// An ELF object file with its hidden symbols made local, so they cannot clash with another's.
std::string localize_hidden_symbols(const std::string& object);

/// Loads `object` into this process. Its `source` is made from `finished` on demand. Code that the
/// host cannot execute throws DeviceError when it is run.
std::shared_ptr<runtime::Executable> load_for_cpu(const CpuObject& object, const Machine& machine,
                                                  std::function<Function()> finished);

}  // namespace tenter::codegen
