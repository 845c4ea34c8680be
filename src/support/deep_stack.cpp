// Switches the caller's thread to a large stack, which takes memory only as it is used.
#include "support/deep_stack.h"

#include <sys/mman.h>

#include <atomic>
#include <boost/context/detail/fcontext.hpp>
#include <cerrno>
#include <cstring>
#include <exception>

#include "support/errors.h"
#include "support/float_mode.h"

// Null unless the program has AddressSanitizer, which must be told of each move.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" [[gnu::weak]] void __sanitizer_start_switch_fiber(void**, const void*, size_t);
extern "C" [[gnu::weak]] void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);
// NOLINTEND(bugprone-reserved-identifier)

namespace tenter::support {
namespace {

// Boost's `fiber` runs frames of its own around a switch, where the sanitizer cannot be told.
namespace context = boost::context::detail;

constexpr size_t kStackBytes = size_t{512} << 20, kGuardBytes = 1 << 20;
constexpr size_t kKeptBytes = 1 << 20;  // of the spare stack's top, which stay in memory

thread_local bool is_on_deep_stack = false;
std::atomic<char*> spare_stack = nullptr;

char* take_stack() {
  if (char* spare = spare_stack.exchange(nullptr)) return spare;
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (stack == MAP_FAILED) {
    refuse<Error>(
        "cannot reserve {} MiB of address space for the compiler's stack: {}. Raise the "
        "process's limit on virtual memory.",
        kStackBytes >> 20, std::strerror(errno));
  }
  mprotect(stack, kGuardBytes, PROT_NONE);
  return static_cast<char*>(stack);
}

void give_back(char* stack) {
  madvise(stack, kStackBytes - kKeptBytes, MADV_DONTNEED);
  if (char* other = spare_stack.exchange(stack)) munmap(other, kStackBytes);
}

struct Entry {
  const std::function<void()>& work;
  std::exception_ptr error;
};

// The deep stack's first frame. It never returns, so the sanitizer must not poison it.
[[gnu::no_sanitize_address]] void enter(context::transfer_t caller) {
  const bool is_sanitized = __sanitizer_start_switch_fiber != nullptr;
  const void* callers_stack = nullptr;
  size_t callers_bytes = 0;
  if (is_sanitized) __sanitizer_finish_switch_fiber(nullptr, &callers_stack, &callers_bytes);
  Entry& entry = *static_cast<Entry*>(caller.data);
  try {
    entry.work();
  } catch (...) {
    entry.error = std::current_exception();
  }
  if (is_sanitized) __sanitizer_start_switch_fiber(nullptr, callers_stack, callers_bytes);
  context::jump_fcontext(caller.fctx, nullptr);
}

}  // namespace

void run_on_deep_stack(const std::function<void()>& work) {
  if (is_on_deep_stack) return work();
  char* const stack = take_stack();
  Entry entry{work, nullptr};
  {
    const InFloatMode default_mode;
    std::fexcept_t callers_flags;
    std::fegetexceptflag(&callers_flags, FE_ALL_EXCEPT);
    const bool is_sanitized = __sanitizer_start_switch_fiber != nullptr;
    void* sanitizers_frames = nullptr;
    is_on_deep_stack = true;
    if (is_sanitized) __sanitizer_start_switch_fiber(&sanitizers_frames, stack, kStackBytes);
    context::jump_fcontext(context::make_fcontext(stack + kStackBytes, kStackBytes, enter), &entry);
    if (is_sanitized) __sanitizer_finish_switch_fiber(sanitizers_frames, nullptr, nullptr);
    is_on_deep_stack = false;
    std::fesetexceptflag(&callers_flags, FE_ALL_EXCEPT);
  }
  give_back(stack);
  if (entry.error) std::rethrow_exception(entry.error);
}

}  // namespace tenter::support
