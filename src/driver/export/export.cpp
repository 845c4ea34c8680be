// Links an exported kernel with the system's C compiler, and writes its files.
#include <cstdlib>

#include "codegen/symbol_text.h"
#include "driver/export/c_source.h"
#include "ir/print.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/process.h"
#include "target/machine.h"
#include "tenter/deploy.h"

namespace tenter {
namespace {

constexpr size_t kMaxExportedName = 63;

void check_export(const std::string& name, const std::filesystem::path& file,
                  const Target& target) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); };
  if (!is_letter(name[0]) || name.size() > kMaxExportedName || codegen::symbol_text(name) != name) {
    refuse<ArgumentError>(
        "The function {} cannot be exported, as its name becomes a C symbol. Give `lower` a name "
        "of up to {} letters, digits and underscores that starts with a letter.",
        ir::quote(name), kMaxExportedName);
  }
  if (file.extension() != ".o" && file.extension() != ".so") {
    refuse<ArgumentError>("Cannot export to {}: the name must end in .o or .so.", file.string());
  }
  if (target->kind == target::Machine::Kind::CudaEmulator) {
    refuse<DeviceError>("An emulated kernel cannot be exported. Use Target::cuda(\"{}\").",
                        target.name());
  }
}

std::string c_compiler_for(const target::Machine& cpu) {
  if (const char* chosen = std::getenv("TENTER_CC")) return chosen;
  if (target::is_x86(cpu) == target::is_x86(codegen::host_cpu())) return "cc";
  return target::is_x86(cpu) ? "x86_64-linux-gnu-gcc" : "aarch64-linux-gnu-gcc";
}

std::string link_parts(const driver::ExportParts& parts, bool is_shared) {
  const support::PrivateFolder folder;
  std::vector<std::string> command{c_compiler_for(parts.cpu),
                                   "-std=gnu11",
                                   "-D_GNU_SOURCE=",
                                   "-O1",
                                   "-fPIC",
                                   "-I",
                                   folder.write("constants.bin", parts.constants).parent_path(),
                                   "-o",
                                   folder / "linked",
                                   folder.write("kernel.c", parts.source)};
  for (size_t i = 0; i < parts.objects.size(); ++i) {
    command.push_back(folder.write(fmt::format("{}.o", i), parts.objects[i]));
  }
  if (is_shared) {
    command.insert(command.end(), {"-shared", "-Wl,--no-undefined", "-lm", "-pthread", "-ldl"});
  } else {
    command.insert(command.end(), {"-r", "-nostdlib"});
  }
  support::run_compiler(command, folder,
                        "Exporting needs a C compiler for the target: install it, or name another "
                        "in TENTER_CC.");
  // A program that ignores SIGCHLD is not told how its children end.
  std::string linked = folder.read("linked");
  if (linked.empty()) {
    refuse<DeviceError>("The compiler {} wrote nothing:\n{}", command[0], folder.read("log"));
  }
  return is_shared ? linked : codegen::localize_hidden_symbols(linked);
}

}  // namespace

void export_kernel(const Function& function, const std::filesystem::path& file,
                   const Target& target) {
  check_export(function.name(), file, target);
  support::run_on_deep_stack([&] {
    const driver::ExportParts parts = driver::export_parts(function, target::machine_of(target));
    support::write_atomically(file, {link_parts(parts, file.extension() == ".so")});
    support::write_atomically(std::filesystem::path(file).replace_extension(".h"),
                              {driver::export_header(function, target::machine_of(target))});
  });
}

}  // namespace tenter
