// Running parallel loops, on oneTBB.
#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <charconv>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

#include "runtime/cpu_services.h"
#include "support/errors.h"
#include "support/float_mode.h"

namespace tenter {
namespace {

constexpr int kMaxThreads = 1024;

std::atomic<int> chosen_threads = 0;
std::atomic<bool> is_forked = false;

#define SHARED_WITH_EXPORTS(...) __VA_ARGS__
#include "runtime/cpu_quota.c.in"
#undef SHARED_WITH_EXPORTS

int threads_from_environment() {
  const char* text = std::getenv("TENTER_NUM_THREADS");
  if (text != nullptr && *text != 0) return runtime::parse_thread_count(text);
  return runtime::usable_cores();
}

// One arena for each number of threads, never destroyed: a loop may be running in it.
tbb::task_arena& arena_of(int threads) {
  static std::array<std::once_flag, kMaxThreads + 1> made;
  static std::array<tbb::task_arena*, kMaxThreads + 1> arenas;
  std::call_once(made[threads], [&] {
    // A forked child has none of the pool's threads, and would wait for them forever.
    pthread_atfork(nullptr, nullptr, [] { is_forked = true; });
    // By default the pool has no more threads than there are cores.
    if (threads > tbb::info::default_concurrency()) {
      static const tbb::global_control limit(tbb::global_control::max_allowed_parallelism,
                                             kMaxThreads);
    }
    arenas[threads] = new tbb::task_arena(threads);
  });
  return *arenas[threads];
}

}  // namespace

int num_threads() {
  if (int unset = 0; chosen_threads == unset) {
    chosen_threads.compare_exchange_strong(unset, threads_from_environment());
  }
  return chosen_threads;
}

void set_num_threads(int count) {
  if (count < 1 || count > kMaxThreads) {
    refuse<ArgumentError>("set_num_threads({}): give a number from 1 to {}.", count, kMaxThreads);
  }
  chosen_threads = count;
}

int runtime::usable_cores() {
  // oneTBB counts the cores of the process's affinity mask.
  static const int cores =
      within_cpu_quota(std::min(tbb::info::default_concurrency(), kMaxThreads));
  return cores;
}

int runtime::parse_thread_count(std::string_view text) {
  int count = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 1 || count > kMaxThreads) {
    refuse<ArgumentError>(
        "TENTER_NUM_THREADS is \"{}\". Set it to a number from 1 to {}, or unset it.", text,
        kMaxThreads);
  }
  return count;
}

void runtime::parallel_for(CpuContext* context, CpuTask task, const void* closure,
                           int64_t extent) noexcept {
  const int threads = chosen_threads;
  if (threads <= 1 || extent <= 1 || is_forked) return task(context, closure, 0, extent);
  // oneTBB gives every thread in an arena the floating-point mode of the arena's first caller.
  const femode_t callers_mode = support::float_mode();
  arena_of(threads).execute([&] {
    tbb::parallel_for(tbb::blocked_range<int64_t>(0, extent), [&](const auto& range) {
      const support::InFloatMode mode(&callers_mode);
      task(context, closure, range.begin(), range.end());
    });
  });
}

}  // namespace tenter
