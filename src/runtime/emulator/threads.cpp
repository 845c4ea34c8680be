// Schedules a block's threads. Each warp runs as far as it can before the next one starts, and
// every other block runs backwards, so that a missing barrier gives a wrong answer.
#include <algorithm>
#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <cstring>
#include <deque>
#include <numeric>
#include <optional>
#include <span>
#include <vector>

#include "runtime/emulator/emulator.h"
#include "runtime/emulator/hopper.h"
#include "support/errors.h"
#include "target/gpu.h"

// Null unless the program has AddressSanitizer.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(const volatile void*, size_t);

namespace tenter::runtime::emulator {
namespace {

namespace context = boost::context;

constexpr size_t kWarp = target::kWarp;
constexpr size_t kStackBytes = 2 << 20;  // CUDA gives a thread 512 KiB of local memory

// A stack that runs one thread after another. It is dropped and never unwound, since kernel text
// has no unwind tables.
class Fiber {
 public:
  explicit Fiber(const std::function<void(ThreadView*)>& kernel)
      : stack_(context::protected_fixedsize_stack(kStackBytes).allocate()),
        inside_(std::allocator_arg, context::preallocated(stack_.sp, stack_.size, stack_),
                context::protected_fixedsize_stack(), [this, &kernel](context::fiber&& caller) {
                  for (outside_ = std::move(caller); thread_ != nullptr; pause()) {
                    kernel(thread_);
                    thread_ = nullptr;
                  }
                  return std::move(outside_);
                }) {}
  ~Fiber() {
    // Dropped frames leave their marks in the sanitizer's shadow memory.
    if (__asan_unpoison_memory_region != nullptr) {
      __asan_unpoison_memory_region(static_cast<char*>(stack_.sp) - stack_.size, stack_.size);
    }
    context::protected_fixedsize_stack().deallocate(stack_);
  }
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // Starts or resumes `thread`, and returns whether it has finished.
  bool run(ThreadView* thread) {
    thread_ = thread;
    inside_ = std::move(inside_).resume();
    return thread_ == nullptr;
  }
  void pause() { outside_ = std::move(outside_).resume(); }

 private:
  ThreadView* thread_ = nullptr;
  context::stack_context stack_;
  union {  // so that it is never destroyed
    context::fiber inside_;
  };
  context::fiber outside_;
};

struct Thread : ThreadView {
  enum class State : uint8_t { Ready, Waiting, Asking, Finished };
  uint32_t number = 0;
  State state = State::Ready;
  Fiber* fiber = nullptr;
  unsigned lanes = 0;
  int line = 0;
  const char* failure = nullptr;
  Request* request = nullptr;  // while it is asking

  bool waits_with(const Thread& other) const {
    return state == State::Waiting && lanes == other.lanes && line == other.line;
  }
  [[noreturn]] void report(std::string_view what) const {
    refuse<DeviceError>("{} {} its CUDA source, in thread ({}, {}, {}) of block ({}, {}, {})", what,
                        line == 0 ? "in" : fmt::format("at line {} of", line), thread[0], thread[1],
                        thread[2], block[0], block[1], block[2]);
  }
  [[noreturn]] void report(const Misuse& misuse) {
    if (misuse.line != 0) line = misuse.line;
    report(misuse.what());
  }
};

void wait(ThreadView* view, unsigned lanes, int line) {
  auto& self = static_cast<Thread&>(*view);
  self.state = Thread::State::Waiting;
  self.lanes = lanes;
  self.line = line;
  self.fiber->pause();
}

void fail(ThreadView* view, const char* what, int line) {
  static_cast<Thread*>(view)->failure = what;
  wait(view, 0, line);
}

// The scheduler serves the request on its own stack, where it can throw.
void ask(ThreadView* view, Request* request) {
  auto& self = static_cast<Thread&>(*view);
  self.state = Thread::State::Asking;
  self.request = request;
  self.line = request->line;
  self.fiber->pause();
}

// Frees each group of lanes that has all met, and returns whether there was one.
bool release_lanes(std::span<Thread> warp, std::optional<Hopper>& hopper) {
  bool released = false;
  for (const Thread& first : warp) {
    if (first.state != Thread::State::Waiting || first.lanes == 0) continue;
    unsigned met = 0;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      met |= unsigned{warp[lane].waits_with(first)} << lane;
    }
    if (met != first.lanes) continue;
    std::array<uint32_t, kWarp> freed;
    size_t count = 0;
    for (size_t lane = 0; lane < warp.size(); ++lane) {
      if ((met >> lane & 1) == 0) continue;
      warp[lane].state = Thread::State::Ready;
      freed[count++] = warp[lane].number;
    }
    if (hopper) hopper->meet({freed.data(), count});
    released = true;
  }
  return released;
}

// With no thread able to run, no request will be served. This reports the likeliest cause: a
// warpgroup that has split although no mbarrier holds it, or else a wait on an mbarrier.
void report_unserved(std::span<const Thread> threads, const Hopper& hopper) {
  using Kind = Request::Kind;
  const auto is_asking = [](const Thread& thread) { return thread.state == Thread::State::Asking; };
  const auto is_held = [&](const Thread& thread) {
    return is_asking(thread) && thread.request->kind == Kind::TryWait;
  };
  const auto is_multiplying = [&](const Thread& thread) {
    return is_asking(thread) && !is_held(thread) && thread.request->kind != Kind::NamedBarrier;
  };
  const auto report_first = [&](std::span<const Thread> among, const auto& is_wanted) {
    const auto found = std::ranges::find_if(among, is_wanted);
    if (found != among.end()) found->report(hopper.why_stuck(*found->request));
  };
  for (size_t first = 0; first < threads.size(); first += kWarpgroupThreads) {
    const std::span group =
        threads.subspan(first, std::min<size_t>(kWarpgroupThreads, threads.size() - first));
    if (std::ranges::none_of(group, is_held)) report_first(group, is_multiplying);
  }
  report_first(threads, is_held);
  report_first(threads, is_asking);
}

// Frees the block from its barrier, and returns false if it has finished instead.
bool release_block(std::span<Thread> threads, std::optional<Hopper>& hopper) {
  if (hopper) report_unserved(threads, *hopper);
  const auto first = std::ranges::find(threads, Thread::State::Waiting, &Thread::state);
  if (first == threads.end()) return false;
  for (const Thread& thread : threads) {
    if (thread.state == Thread::State::Waiting && thread.lanes != 0) {
      thread.report("a warp instruction that not all of its lanes reach");
    }
  }
  for (const Thread& thread : threads) {
    if (!thread.waits_with(*first)) first->report("a divergent barrier");
  }
  for (Thread& thread : threads) thread.state = Thread::State::Ready;
  if (hopper) {
    std::vector<uint32_t> all(threads.size());
    std::iota(all.begin(), all.end(), 0);
    hopper->meet(all);
  }
  return true;
}

std::array<unsigned, 3> position(uint64_t number, const std::array<unsigned, 3>& extents) {
  return {unsigned(number % extents[0]), unsigned(number / extents[0] % extents[1]),
          unsigned(number / extents[0] / extents[1])};
}

class Scheduler {
 public:
  Scheduler(const std::function<void(ThreadView*)>& kernel, std::span<Thread> threads,
            std::span<std::byte> shared)
      : kernel_(kernel), threads_(threads), shared_(shared) {}

  void run_block(bool backwards) {
    std::memset(shared_.data(), 0xff, shared_.size());
    hopper_.reset();
    while (run_warps(backwards) || release_block(threads_, hopper_)) {
    }
    try {
      if (hopper_) hopper_->finish();
    } catch (const Misuse& misuse) {
      threads_.front().report(misuse);
    }
  }

 private:
  // Runs each warp as far as it can go, and returns whether a request was served, which may let
  // an earlier warp go on.
  bool run_warps(bool backwards) {
    const auto nth = [&](size_t i, size_t count) { return backwards ? count - 1 - i : i; };
    const size_t warps = (threads_.size() + kWarp - 1) / kWarp;
    has_served_ = false;
    for (size_t w = 0; w < warps; ++w) {
      const size_t first = nth(w, warps) * kWarp;
      const std::span warp = threads_.subspan(first, std::min(kWarp, threads_.size() - first));
      do {
        for (size_t lane = 0; lane < warp.size(); ++lane) {
          Thread& thread = warp[nth(lane, warp.size())];
          while (thread.state == Thread::State::Ready || serve(thread)) advance(thread);
        }
      } while (release_lanes(warp, hopper_));
    }
    return has_served_;
  }

  // Whether the thread had a request, and may now go on.
  bool serve(Thread& thread) {
    if (thread.state != Thread::State::Asking) return false;
    if (!hopper_) hopper_.emplace(threads_.size(), shared_);
    try {
      if (!hopper_->serve(thread.number, *thread.request)) return false;
    } catch (const Misuse& misuse) {
      thread.report(misuse);
    }
    thread.state = Thread::State::Ready;
    has_served_ = true;
    return true;
  }

  // Only a waiting thread keeps its fiber, so a kernel that never waits needs just one.
  void advance(Thread& thread) {
    if (thread.fiber == nullptr) {
      if (idle_.empty()) idle_.push_back(&fibers_.emplace_back(kernel_));
      thread.fiber = idle_.back();
      idle_.pop_back();
    }
    if (thread.fiber->run(&thread)) {
      thread.state = Thread::State::Finished;
      idle_.push_back(thread.fiber);
    }
    if (thread.failure != nullptr) thread.report(thread.failure);
  }

  const std::function<void(ThreadView*)>& kernel_;
  std::span<Thread> threads_;
  std::span<std::byte> shared_;
  std::optional<Hopper> hopper_;  // from the block's first request on
  bool has_served_ = false;
  std::deque<Fiber> fibers_;
  std::vector<Fiber*> idle_;
};

}  // namespace

void run_threads(const std::array<unsigned, 3>& blocks, const std::array<unsigned, 3>& threads,
                 std::span<std::byte> shared, const std::function<void(ThreadView*)>& kernel) {
  std::vector<Thread> block(size_t{threads[0]} * threads[1] * threads[2]);
  Scheduler scheduler(kernel, block, shared);
  for (uint64_t b = 0; b < uint64_t{blocks[0]} * blocks[1] * blocks[2]; ++b) {
    for (uint32_t t = 0; t < block.size(); ++t) {
      block[t] = {{position(t, threads), position(b, blocks), threads, blocks, wait, fail, ask}, t};
    }
    scheduler.run_block(b % 2 == 0);
  }
}

}  // namespace tenter::runtime::emulator
