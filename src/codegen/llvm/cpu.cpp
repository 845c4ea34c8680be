// What LLVM knows about a CPU. The C API cannot list a CPU's features, so this file uses C++.
#include "codegen/llvm/cpu.h"

#include <fmt/ranges.h>
#include <llvm-c/Core.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/raw_ostream.h>
#include <llvm/TargetParser/AArch64TargetParser.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <vector>

#include "codegen/llvm/backend.h"
#include "support/errors.h"
#include "target/instruction_sets.h"

namespace tenter::codegen {
namespace {

// Those of LLVM's features that add instructions. The rest only tune the code.
std::set<std::string_view> extensions(bool is_x86_64) {
  std::set<std::string_view> names;
  if (!is_x86_64) {
    for (const auto& extension : llvm::AArch64::Extensions) {
      names.insert(extension.PosTargetFeature.drop_front());
    }
    return names;
  }
  names = {
#define X86_FEATURE(ENUM, NAME) NAME,
#include <llvm/TargetParser/X86TargetParser.def>
  };
  // The first x86-64 had all of these but the last two, which are not instruction sets.
  for (const char* name :
       {"64bit", "cmov", "cx8", "fxsr", "mmx", "sse", "sse2", "x87", "evex512", "vzeroupper"}) {
    names.erase(name);
  }
  return names;
}

bool may_use(std::string_view extension, bool is_x86_64) {
  return is_x86_64 ? std::ranges::count(target::kX86Sets, extension, &target::X86Set::name) > 0
                   : std::ranges::count(target::kArmSets, extension, &target::ArmSet::name) > 0;
}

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
Machine describe(const std::string& triple, const std::string& name, const std::string& changes) {
  const bool is_x86_64 = triple.starts_with("x86_64");
  const std::set<std::string_view> known = extensions(is_x86_64);
  const auto named = subtarget(triple, name, ""), changed = subtarget(triple, name, changes);
  std::vector<std::string> features;
  for (const llvm::SubtargetFeatureKV& feature : named->getAllProcessorFeatures()) {
    if (!known.contains(feature.Key)) continue;
    if (changed->hasFeature(feature.Value) && may_use(feature.Key, is_x86_64)) {
      features.push_back(fmt::format("+{}", feature.Key));
    } else if (named->hasFeature(feature.Value)) {
      // These go first, since turning one off also turns off all that implies it.
      features.insert(features.begin(), fmt::format("-{}", feature.Key));
    }
  }
  return target::cpu_with(triple, name, fmt::to_string(fmt::join(features, ",")));
}

std::string host_triple() {
  return take_message(
      LLVMNormalizeTargetTriple(take_message(LLVMGetDefaultTargetTriple()).c_str()));
}

std::string host_features() {
  if (host_triple().starts_with("x86_64")) return take_message(LLVMGetHostCPUFeatures());
  return target::arm_host_features();
}

}  // namespace

std::string take_message(char* message) {
  std::string text = message;
  LLVMDisposeMessage(message);
  return text;
}

UsingLlvm::UsingLlvm() {
  hold_.require();
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::outs();  // if the program uses this stream, it must still be flushed at exit
    // `exit` would destroy LLVM's lazy statics before an older static that builds as it dies.
    support::keep_statics_of(reinterpret_cast<const void*>(LLVMContextCreate));
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
}

LLVMTargetRef llvm_target(const std::string& triple) {
  return LLVMGetTargetFromName(triple.starts_with("x86_64") ? "x86-64" : "aarch64");
}

std::string missing_on_host(const Machine& machine, bool has_tiles) {
  if (target::is_x86(machine) != target::is_x86(host_cpu()))
    return target::is_x86(machine) ? "x86-64" : "AArch64";
  std::vector<std::string> missing;
  for (llvm::StringRef feature : llvm::split(machine.features, ',')) {
    if (feature.consume_front("+") && !target::has_feature(host_cpu(), feature.str()) &&
        (has_tiles || !feature.starts_with("amx"))) {
      missing.push_back(feature.str());
    }
  }
  if (missing.empty() && has_tiles && !target::may_use_tiles())
    return "Linux's permission for AMX, which a small sigaltstack rules out";
  return fmt::to_string(fmt::join(missing, ", "));
}

const Machine& host_cpu() {
  static const Machine host = [] {
    const UsingLlvm using_llvm;
    return target::as_host(
        describe(host_triple(), take_message(LLVMGetHostCPUName()), host_features()));
  }();
  return host;
}

Machine named_cpu(const std::string& name, const std::string& triple) {
  const UsingLlvm using_llvm;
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
