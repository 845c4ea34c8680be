// The tuner's side of the process in which candidates are compiled and run. It is a new program,
// not a fork, since a forked child has neither the thread pool nor a usable GPU.
#pragma once

#include <sys/types.h>

#include "tune/channel.h"
#include "tune/reference.h"

namespace tenter::tuning {

/// Why a candidate cannot win.
struct CandidateFailure {
  std::string reason;
};

/// The search's time ran out while the worker was busy, which is no fault of the candidate.
struct OutOfTime {};

/// A worker process, started on first use and again after each crash. A call throws
/// CandidateFailure if the candidate is refused, crashes, passes its time or is wrong.
class Worker {
 public:
  /// For candidates that solve `problem`. No step of one may take longer than `timeout`.
  Worker(const Problem& problem, Reference& reference, Clock::duration timeout)
      : problem_(problem), reference_(reference), timeout_(timeout) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  /// Makes any call that is still going at `deadline` throw OutOfTime.
  void set_deadline(Clock::time_point deadline) { deadline_ = deadline; }

  /// Replays and lowers a schedule, and returns a digest of the IR.
  std::string lower(const Json& trace);
  /// Compiles what was last lowered, and keeps the kernel in `slot`.
  void compile(int slot);
  /// Runs a kernel once, for at most `patience`, checks its outputs, and returns the seconds.
  double run(int slot, std::optional<Clock::duration> patience);
  /// The seconds for one call of a kernel, from `time_kernel` with this budget in seconds.
  double time(int slot, double budget);

 private:
  void start();
  std::string stop();
  Json reply(Clock::time_point deadline);
  Json ask(const Json& request, Clock::duration limit, const std::function<void()>& after = {});

  const Problem& problem_;
  Reference& reference_;
  Clock::duration timeout_;
  Clock::time_point deadline_ = Clock::time_point::max();
  pid_t process_ = 0;
  std::optional<Channel> channel_;
};

}  // namespace tenter::tuning
