// The tuner's side of the process in which candidates are compiled and run. It is a new program,
// not a fork, since a forked child has neither the thread pool nor a usable GPU.
#pragma once

#include <sys/types.h>

#include "tune/channel.h"
#include "tune/reference.h"
#include "tune/request.h"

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
  /// For candidates that solve `problem`.
  Worker(const Problem& problem, Reference& reference) : problem_(problem), reference_(reference) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { stop(); }

  /// No step of a candidate may take longer than `timeout`. Any call that is still going at
  /// `deadline` throws OutOfTime.
  void set_limits(Clock::duration timeout, Clock::time_point deadline);

  /// Whether `slot` has the kernel of this schedule already.
  bool holds(size_t slot, const Json& trace, bool is_by_stage) const;
  /// Replays and lowers a schedule, and returns a digest of the IR.
  std::string lower(const Json& trace, bool is_by_stage);
  /// Compiles what was last lowered into `slot`, runs it once, for at most `patience`, and checks
  /// its outputs. Returns the seconds of that call.
  double compile_and_check(size_t slot, std::optional<Clock::duration> patience);
  /// The least times of the calls of a kernel that fill `budget` seconds.
  Turn time(size_t slot, double budget);

 private:
  void start();
  std::string stop();
  Json reply(Clock::time_point deadline);
  Json ask(const Json& request, Clock::duration limit, const std::function<void()>& after = {});

  const Problem& problem_;
  Reference& reference_;
  Clock::duration timeout_{};
  Clock::time_point deadline_ = Clock::time_point::max();
  pid_t process_ = 0, starting_thread_ = 0;
  Json lowered_;
  std::map<size_t, Json> slots_;  // what was lowered for each
  std::optional<Channel> channel_;
};

}  // namespace tenter::tuning
