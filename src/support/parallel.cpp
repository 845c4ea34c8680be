// Spreading the compiler's own work over the cores.
#include "support/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "support/deep_stack.h"

namespace tenter::support {

void run_in_parallel(size_t count, int threads, const std::function<void(size_t)>& work) {
  std::vector<std::exception_ptr> errors(count);
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t at = next++; at < count; at = next++) {
      try {
        run_on_deep_stack([&] { work(at); });
      } catch (...) {
        errors[at] = std::current_exception();
        next = count;
      }
    }
  };
  // Where no thread can be started, a helper is deferred, and then finds nothing left to do.
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(count, threads))
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_turns));
  take_turns();
  helpers.clear();
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

}  // namespace tenter::support
