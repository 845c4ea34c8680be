// Seeing inside a kernel. docs/inspecting.md shows each way.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "tenter/schedule.h"
#include "tenter/target.h"

#pragma GCC visibility push(default)
namespace tenter {

/// The definition of `outputs` and of every tensor that they need, producers first.
std::string describe(const std::vector<Tensor>& outputs);

/// The printed IR that one pass left.
struct PassResult {
  std::string pass;  ///< its name
  std::string ir;    ///< the whole function
};
/// What each of the passes that `compile` runs for `target` makes of `function`, in order.
std::vector<PassResult> trace_passes(const Function& function,
                                     const Target& target = Target::host());
/// The printed IR after one of them. Throws ArgumentError, listing them, if there is no such pass.
std::string ir_after(const std::string& pass, const Function& function,
                     const Target& target = Target::host());

/// What a report is about, beside its schedule.
struct ReportOptions {
  std::string name = "kernel";                      ///< of the kernel
  Target target = Target::host();                   ///< what to compile for
  std::vector<std::pair<Var, int64_t>> sizes = {};  ///< to count work by; the others are 1024
};
/// Compiles the schedule and writes one self-contained HTML page on it: the dataflow, the work, the
/// buffers, each pass, the final code, and what costs speed. `arguments` are as for `build`.
void write_report(const std::filesystem::path& path, const Schedule& schedule,
                  const std::vector<Tensor>& arguments, const ReportOptions& options = {});

}  // namespace tenter
#pragma GCC visibility pop
