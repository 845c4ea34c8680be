// What LLVM knows about a CPU. The C API cannot list a CPU's features, so this file uses C++.
#include "codegen/llvm/cpu.h"

#include <fmt/ranges.h>
#include <llvm-c/Core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <vector>

#include "codegen/llvm/backend.h"
#include "codegen/llvm/features.h"
#include "ir/errors.h"

namespace tenter::codegen {
namespace {

// How the names begin of the instruction sets that generated code may use. Others, such as those
// for managing caches, are often hidden from virtual machines and must not stop a kernel.
constexpr std::string_view kInstructionSets[] = {
    "sse",      "ssse",    "avx",  "fma",     "f16c", "bmi",  "lzcnt",
    "popcnt",   "movbe",   "xop",  "tbm",     "gfni", "neon", "sve",
    "fullfp16", "fp16fml", "bf16", "dotprod", "i8mm", "lse",  "rcpc"};

std::unique_ptr<llvm::MCSubtargetInfo> subtarget(const std::string& triple, const std::string& name,
                                                 const std::string& features) {
  const auto* target = reinterpret_cast<const llvm::Target*>(llvm_target(triple));
#if LLVM_VERSION_MAJOR >= 22
  const llvm::Triple argument(triple);
#else
  const std::string& argument = triple;
#endif
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      target->createMCSubtargetInfo(argument, name, features));
}

// `name`'s instruction sets, as corrected by `changes`, and what follows from them.
ir::Machine describe(const std::string& triple, const std::string& name,
                     const std::string& changes) {
  const auto info = subtarget(triple, name, changes);
  std::vector<std::string> features;
  for (const llvm::SubtargetFeatureKV& feature : info->getAllProcessorFeatures()) {
    const std::string_view key = feature.Key;
    if (std::ranges::any_of(kInstructionSets, [&](auto set) { return key.starts_with(set); }) &&
        !key.ends_with("unaligned-mem")) {
      features.push_back(fmt::format("{}{}", info->hasFeature(feature.Value) ? '+' : '-', key));
    }
  }
  ir::Machine machine{
      .name = name, .triple = triple, .features = fmt::to_string(fmt::join(features, ","))};
  const bool has_avx512 = has_feature(machine, "avx512f");
  machine.vector_bytes = has_avx512 ? 64 : has_feature(machine, "avx") ? 32 : 16;
  machine.vector_registers = has_avx512 || !is_x86(machine) ? 32 : 16;
  machine.has_fma = has_feature(machine, "fma") || !is_x86(machine);
  return machine;
}

std::string host_triple() {
  return take_message(
      LLVMNormalizeTargetTriple(take_message(LLVMGetDefaultTargetTriple()).c_str()));
}

void read_cache_size(int level, int64_t& bytes) {
  if (const int64_t reported = sysconf(level); reported > 0) bytes = reported;
}

}  // namespace

std::string take_message(char* message) {
  std::string text = message;
  LLVMDisposeMessage(message);
  return text;
}

LLVMTargetRef llvm_target(const std::string& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  return LLVMGetTargetFromName(triple.starts_with("x86_64") ? "x86-64" : "aarch64");
}

std::string missing_on_host(const ir::Machine& machine) {
  if (is_x86(machine) != is_x86(host_cpu())) return is_x86(machine) ? "x86-64" : "AArch64";
  std::vector<std::string> missing;
  for (llvm::StringRef feature : llvm::split(machine.features, ',')) {
    if (feature.consume_front("+") && !has_feature(host_cpu(), feature.str())) {
      missing.push_back(feature.str());
    }
  }
  return fmt::to_string(fmt::join(missing, ", "));
}

const ir::Machine& host_cpu() {
  static const ir::Machine host = [] {
    ir::Machine machine = describe(host_triple(), take_message(LLVMGetHostCPUName()),
                                   take_message(LLVMGetHostCPUFeatures()));
    read_cache_size(_SC_LEVEL1_DCACHE_SIZE, machine.l1_bytes);
    read_cache_size(_SC_LEVEL2_CACHE_SIZE, machine.l2_bytes);
    read_cache_size(_SC_LEVEL3_CACHE_SIZE, machine.l3_bytes);
    return machine;
  }();
  return host;
}

ir::Machine named_cpu(const std::string& name, const std::string& triple) {
  const llvm::Triple parsed(triple.empty() ? host_triple() : llvm::Triple::normalize(triple));
  const bool is_x86_64 = parsed.getArch() == llvm::Triple::x86_64;
  if ((!is_x86_64 && parsed.getArch() != llvm::Triple::aarch64) || !parsed.isOSLinux() ||
      parsed.isX32() || parsed.getEnvironment() == llvm::Triple::GNUILP32) {
    refuse<DeviceError>(
        "Tenter has no back end for \"{}\". Use \"x86_64-linux-gnu\" or "
        "\"aarch64-linux-gnu\".",
        triple);
  }
  const std::string normal = is_x86_64 ? "x86_64-unknown-linux-gnu" : "aarch64-unknown-linux-gnu";
  if (!subtarget(normal, "", "")->isCPUStringValid(name) ||
      (is_x86_64 && !subtarget(normal, name, "")->checkFeatures("+64bit"))) {
    refuse<DeviceError>(
        "LLVM knows no 64-bit CPU \"{}\" for {}. `llc -mtriple={} -mcpu=help` lists "
        "the names; for another kind of CPU, also give its triple.",
        name, normal, normal);
  }
  return describe(normal, name, "");
}

}  // namespace tenter::codegen
