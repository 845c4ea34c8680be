// Loading object files into this process, with ORC. Each has a library of its own.
#include "codegen/llvm/jit.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>

#include <mutex>
#include <vector>

#include "codegen/llvm/backend.h"
#include "codegen/llvm/cpu.h"
#include "codegen/llvm/handles.h"

namespace tenter::codegen {
namespace {

class Jit {
 public:
  // Never destroyed, since a static Kernel may outlive it.
  static Jit& instance() {
    static Jit* const jit = new Jit;
    return *jit;
  }

  std::shared_ptr<void> load(const std::string& object, const std::string& symbol) {
    LLVMOrcJITDylibRef library = take_library();
    const std::shared_ptr<void> owner(library, [this](auto* used) { give_back(used); });
    const std::scoped_lock lock(mutex_);
    LLVMMemoryBufferRef bytes =
        LLVMCreateMemoryBufferWithMemoryRangeCopy(object.data(), object.size(), symbol.c_str());
    check(LLVMOrcLLJITAddObjectFile(jit_, library, bytes));
    return {owner, look_up(library, symbol)};
  }

 private:
  Jit() {
    llvm_target(host_cpu().triple);
    check(LLVMOrcCreateLLJIT(&jit_, nullptr));
    session_ = LLVMOrcLLJITGetExecutionSession(jit_);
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
    const std::scoped_lock lock(mutex_);
    LLVMConsumeError(LLVMOrcJITDylibClear(library));
    // Sweeping takes time for each live kernel, so it is done once in that many.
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
    const auto name = own<LLVMOrcReleaseSymbolStringPoolEntry>(
        LLVMOrcExecutionSessionIntern(session_, symbol.c_str()));
    LLVMOrcCJITDylibSearchOrderElement where{library, LLVMOrcJITDylibLookupFlagsMatchAllSymbols};
    LLVMOrcCLookupSetElement what{name.get(), LLVMOrcSymbolLookupFlagsRequiredSymbol};
    const auto receive = [](LLVMErrorRef error, LLVMOrcCSymbolMapPairs found, size_t, void* to) {
      *static_cast<Answer*>(to) = {error, error != nullptr ? 0 : found->Sym.Address};
    };
    LLVMOrcExecutionSessionLookup(session_, LLVMOrcLookupKindStatic, &where, 1, &what, 1, receive,
                                  &answer);
    check(answer.error);
    return reinterpret_cast<void*>(answer.address);  // NOLINT(performance-no-int-to-ptr)
  }

  std::mutex mutex_;
  LLVMOrcLLJITRef jit_ = nullptr;
  LLVMOrcExecutionSessionRef session_;
  std::vector<LLVMOrcJITDylibRef> empty_;
  size_t libraries_ = 0, unswept_ = 0;
};

}  // namespace

std::shared_ptr<void> load_object(const std::string& object, const std::string& symbol) {
  return Jit::instance().load(object, symbol);
}

}  // namespace tenter::codegen
