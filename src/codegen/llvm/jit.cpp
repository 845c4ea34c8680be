// Loads object files into this process, with ORC. Each kernel gets a JITDylib of its own.
#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/LLJITUtils.h>
#include <llvm-c/Object.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>
#include <mutex>
#include <vector>

#include "codegen/llvm/cpu.h"
#include "codegen/llvm/handles.h"
#include "codegen/llvm/steps.h"

namespace tenter::codegen {
namespace {

// Lists the functions of an object where `perf` looks for the names of code made at run time.
void tell_perf(const ObjectFile& object, void* address) {
  const auto bytes = own<LLVMDisposeMemoryBuffer>(
      LLVMCreateMemoryBufferWithMemoryRange(object.bytes.data(), object.bytes.size(), "", false));
  char* message = nullptr;
  const auto file = own<LLVMDisposeBinary>(LLVMCreateBinary(bytes.get(), nullptr, &message));
  if (!file) internal_error(take_message(message));
  std::map<std::string, std::pair<uint64_t, uint64_t>> functions;  // all lie in one section
  for (const auto at = own<LLVMDisposeSymbolIterator>(LLVMObjectFileCopySymbolIterator(file.get()));
       !LLVMObjectFileIsSymbolIteratorAtEnd(file.get(), at.get()); LLVMMoveToNextSymbol(at.get())) {
    const std::string name = LLVMGetSymbolName(at.get());
    if (!name.starts_with("tenter.") || LLVMGetSymbolSize(at.get()) == 0) continue;
    functions[name] = {LLVMGetSymbolAddress(at.get()), LLVMGetSymbolSize(at.get())};
  }
  const uint64_t section = reinterpret_cast<uintptr_t>(address) - functions.at(object.symbol).first;
  std::ofstream map(fmt::format("/tmp/perf-{}.map", getpid()), std::ios::app);
  for (const auto& [name, place] : functions) {
    map << fmt::format("{:x} {:x} {}\n", section + place.first, place.second, name);
  }
}

class Jit {
 public:
  static Jit& instance() {
    static Jit jit;
    return jit;
  }

  std::shared_ptr<void> load(const std::vector<ObjectFile>& files) {
    LLVMOrcJITDylibRef library = take_library();
    const std::shared_ptr<void> owner(library, [this](auto* used) { give_back(used); });
    const std::scoped_lock lock(mutex_);
    for (const auto& [symbol, bytes, has_tiles] : files) {
      check(LLVMOrcLLJITAddObjectFile(
          jit_, library,
          LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.data(), bytes.size(), symbol.c_str())));
    }
    if (shows_symbols_) {
      for (const ObjectFile& file : files) tell_perf(file, look_up(library, file.symbol));
    }
    return {owner, look_up(library, files[0].symbol)};
  }

 private:
  Jit() {
    check(LLVMOrcCreateLLJIT(&jit_, nullptr));
    session_ = LLVMOrcLLJITGetExecutionSession(jit_);
    if (shows_symbols_) check(LLVMOrcLLJITEnableDebugSupport(jit_));
  }

  // The C API can empty a library but not remove it, so empty ones are used again.
  LLVMOrcJITDylibRef take_library() {
    const std::scoped_lock lock(mutex_);
    if (!empty_.empty()) {
      LLVMOrcJITDylibRef library = empty_.back();
      empty_.pop_back();
      return library;
    }
    LLVMOrcJITDylibRef library =
        LLVMOrcExecutionSessionCreateBareJITDylib(session_, std::to_string(libraries_++).c_str());
    LLVMOrcDefinitionGeneratorRef libm = nullptr;
    check(
        LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&libm, "libm.so.6", 0, nullptr, nullptr));
    LLVMOrcJITDylibAddGenerator(library, libm);
    return library;
  }

  void give_back(LLVMOrcJITDylibRef library) {
    if (shows_symbols_) return;  // neither perf nor gdb can be told that code is gone
    const support::HoldExit hold;
    if (!hold.is_held()) return;
    const std::scoped_lock lock(mutex_);
    LLVMConsumeError(LLVMOrcJITDylibClear(library));
    // A sweep takes time in proportion to the libraries, so it is amortised over that many frees.
    if (++unswept_ >= libraries_) {
      LLVMOrcSymbolStringPoolClearDeadEntries(LLVMOrcExecutionSessionGetSymbolStringPool(session_));
      unswept_ = 0;
    }
    empty_.push_back(library);
  }

  // The JIT has no threads, so the answer comes before the call returns.
  void* look_up(LLVMOrcJITDylibRef library, const std::string& symbol) {
    struct Answer {
      LLVMErrorRef error = nullptr;
      LLVMOrcExecutorAddress address = 0;
    } answer;
    LLVMOrcCJITDylibSearchOrderElement where{library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
    // The look-up takes over our reference to the name.
    LLVMOrcCLookupSetElement what{LLVMOrcExecutionSessionIntern(session_, symbol.c_str()),
                                  LLVMOrcSymbolLookupFlagsRequiredSymbol};
    const auto receive = [](LLVMErrorRef error, LLVMOrcCSymbolMapPairs found, size_t, void* to) {
      *static_cast<Answer*>(to) = {error, error != nullptr ? 0 : found->Sym.Address};
    };
    LLVMOrcExecutionSessionLookup(session_, LLVMOrcLookupKindStatic, &where, 1, &what, 1, receive,
                                  &answer);
    check(answer.error);
    return reinterpret_cast<void*>(answer.address);  // NOLINT(performance-no-int-to-ptr)
  }

  const bool shows_symbols_ = std::getenv("TENTER_JIT_SYMBOLS") != nullptr;
  std::mutex mutex_;
  LLVMOrcLLJITRef jit_ = nullptr;
  LLVMOrcExecutionSessionRef session_;
  std::vector<LLVMOrcJITDylibRef> empty_;
  size_t libraries_ = 0, unswept_ = 0;
};

}  // namespace

std::shared_ptr<void> load_files(const std::vector<ObjectFile>& files) {
  const UsingLlvm using_llvm;
  return Jit::instance().load(files);
}

}  // namespace tenter::codegen
