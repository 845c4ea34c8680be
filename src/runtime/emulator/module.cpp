// Compiles CUDA C++ against the shim with the system's compiler, and loads the result.
#include <algorithm>
#include <cstdlib>

#include "runtime/emulator/emulator.h"
#include "support/process.h"

namespace tenter::runtime::emulator {
namespace {

constexpr const char* kShim =
#include "runtime/emulator/shim.h.in"
    ;
constexpr const char* kHopperShim =
#include "runtime/emulator/hopper_shim.h.in"
    ;

// Only such source is instrumented at each load and store, which is slow.
bool uses_hopper(const std::string& source) {
  return std::ranges::any_of(
      std::array{"tn_wgmma", "tn_mbarrier", "tn_tensor_", "tn_fence_", "tn_bar_sync"},
      [&](const char* name) { return source.find(name) != source.npos; });
}

support::Library compile(const std::string& source, const std::vector<std::string>& symbols) {
  const support::PrivateFolder folder;
  const bool is_hopper = uses_hopper(source);
  std::string text =
      fmt::format("{}{}{}#line 1 \"kernel.cu\"\n{}\n", is_hopper ? "#define TN_HOPPER\n" : "",
                  kShim, is_hopper ? kHopperShim : "", source);
  for (const std::string& symbol : symbols) {
    text += fmt::format(
        "extern \"C\" TN_EXPORT void tn_run_{0}(tn_host* tn_h, void** tn_a) {{ tn_run({0}, tn_h, "
        "tn_a); }}\n",
        symbol);
  }
  const std::string input = folder.write("kernel.cpp", text), output = folder / "kernel.so";

  // -O0, since compiling takes longer than running. -fno-builtin keeps the compiler from folding a
  // constant's exp more exactly than the C library would. The shims define the sanitizers' hooks.
  const char* compiler = std::getenv("TENTER_EMULATOR_CXX");
  support::run_compiler(
      {compiler != nullptr ? compiler : "c++", "-std=c++17", "-O0", "-w", "-pipe", "-shared",
       "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-ffp-contract=off", "-fno-builtin",
       is_hopper ? "-fsanitize=alignment,thread" : "-fsanitize=alignment", "-nostdinc", "-nostdlib",
       input, "-o", output},
      folder,
      "The CUDA emulator needs g++ or clang++: install one, or name it in TENTER_EMULATOR_CXX.");
  return support::Library({output},
                          "The CUDA emulator cannot load its code. Point TMPDIR elsewhere.");
}

}  // namespace

Module::Module(const std::string& source, const std::vector<std::string>& symbols)
    : library_(compile(source, symbols)) {}

void Module::launch(const std::string& symbol, const std::array<unsigned, 3>& blocks,
                    const std::array<unsigned, 3>& threads, size_t shared_bytes,
                    void** arguments) const {
  auto* const kernel = library_.find<void(ThreadView*, void**)>("tn_run_" + symbol);
  auto* const shared = library_.find<std::byte>("tn_shared");
  const std::lock_guard lock(running_);
  run_threads(blocks, threads, {shared, shared_bytes},
              [&](ThreadView* thread) { kernel(thread, arguments); });
}

}  // namespace tenter::runtime::emulator
