// A kernel at each step of its making: as text for the caller, or as files in TENTER_DUMP.
#include <fmt/ranges.h>

#include "codegen/symbol_text.h"
#include "driver/compile.h"
#include "driver/kernel_node.h"
#include "ir/operation.h"
#include "ir/print.h"
#include "lower/passes.h"
#include "schedule/state.h"
#include "support/deep_stack.h"
#include "support/digest.h"
#include "support/errors.h"
#include "support/files.h"
#include "tenter/cuda.h"
#include "tenter/inspect.h"

namespace tenter {
namespace {

namespace fs = std::filesystem;
using codegen::symbol_text;

support::FolderVariable dump_variable("TENTER_DUMP");

// The IR's hash tells functions of one name apart, and lets `lower` and `compile` find one folder.
std::optional<fs::path> dump_folder(const Function& function, const std::string& part = "") {
  const fs::path root = dump_variable.folder();
  if (root.empty()) return std::nullopt;
  const std::string hash = support::digest(to_string(function)).substr(0, 8);
  const fs::path folder =
      root / fmt::format("{}-{}", symbol_text(function->name), hash) / symbol_text(part);
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) {
    refuse<ArgumentError>("TENTER_DUMP: cannot make the folder {}: {}", folder.string(),
                          error.message());
  }
  return folder;
}

}  // namespace

void driver::dump_schedule(const Schedule& schedule, const Function& function) {
  const auto folder = dump_folder(function);
  if (!folder) return;
  support::write_atomically(*folder / "definition.txt", {describe(schedule->outputs)});
  support::write_atomically(*folder / "schedule.txt", {to_string(schedule)});
  support::write_atomically(*folder / "schedule.cpp", {schedule.to_cpp()});
  support::write_atomically(*folder / "lowered.txt", {to_string(function)});
}

void driver::dump_passes(const Function& function, const Target& target) {
  const auto folder = dump_folder(function, target.name());
  if (!folder) return;
  int count = 0;
  const auto write = [&](std::string_view pass, const Function& result) {
    support::write_atomically(*folder / fmt::format("{:02}-{}.txt", count++, pass),
                              {to_string(result)});
  };
  write("input", function);
  lowering::finish(function, target::machine_of(target), write);
}

void driver::dump_code(const Kernel& kernel, const Target& target) {
  const auto folder = dump_folder(kernel->function, target.name());
  if (!folder) return;
  const auto write = [&](const char* name, Code code) {
    support::write_atomically(*folder / name, {kernel.source(code)});
  };
  if (target->is_gpu()) {
    write("code.cu", Code::Cuda);
    if (cuda::has_nvrtc()) write("code.ptx", Code::Ptx);
  } else {
    write("code.ll", Code::LlvmIr);
    write("code.s", Code::Assembly);
  }
}

std::string describe(const std::vector<Tensor>& outputs) {
  std::string text;
  for (const Tensor& tensor : ir::dataflow(outputs)) {
    text += ir::to_string(tensor);
    if (!text.ends_with('\n')) text += '\n';
  }
  return text;
}

std::vector<PassResult> trace_passes(const Function& function, const Target& target) {
  std::vector<PassResult> results;
  support::run_on_deep_stack([&] {
    lowering::finish(function, target::machine_of(target),
                     [&](std::string_view pass, const Function& result) {
                       results.push_back({std::string(pass), to_string(result)});
                     });
  });
  return results;
}

std::string ir_after(const std::string& pass, const Function& function, const Target& target) {
  std::vector<std::string> names;
  for (const PassResult& result : trace_passes(function, target)) {
    if (result.pass == pass) return result.ir;
    names.push_back(result.pass);
  }
  refuse<ArgumentError>("ir_after: there is no pass {} for {}. Its passes are {}.", ir::quote(pass),
                        target.name(), fmt::join(names, ", "));
}

}  // namespace tenter
