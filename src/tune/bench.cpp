#include "tune/bench.h"

#include <unistd.h>

#include <mutex>

#include "support/errors.h"
#include "support/exported.h"
#include "target/machine.h"
#include "tenter/cuda.h"
#include "tune/device_lock.h"
#include "tune/record_file.h"

namespace tenter {
namespace tuning {
namespace {

// A final has many steps, each of which may take the timeout.
constexpr double kTimeoutsToWaitForDevice = 20, kLeastWaitForDevice = 600;

Clock::duration as_duration(double seconds) {
  constexpr double kTenYears = 3e8;  // much more would wrap the clock
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double>(std::min(seconds, kTenYears)));
}

}  // namespace

std::string Bench::measure(std::string_view message) {
  const Request request = take_request(message);
  const Clock::time_point deadline =
      Clock::now() + as_duration(request.seconds_left.value_or(HUGE_VAL));
  if (!loaded_ || loaded_->text != message)
    loaded_ = std::make_unique<Loaded>(message, read_problem(message));
  const Problem& problem = loaded_->problem;
  Outcome outcome{this_machine(problem.target, problem.threads)};

  const double wait = std::max(kTimeoutsToWaitForDevice * request.timeout, kLeastWaitForDevice);
  const DeviceLock lock(problem.target->is_gpu() ? fmt::format("gpu{}", cuda::device()) : "cpu",
                        std::min(deadline, Clock::now() + as_duration(wait)));
  try {
    if (!lock.is_held() && Clock::now() >= deadline) throw OutOfTime();
    if (!lock.is_held())
      refuse<DeviceError>("another measurement has held the device for {} s", wait);
    if (!loaded_->reference) loaded_->reference.emplace(problem);
    if (!loaded_->worker) loaded_->worker.emplace(problem, *loaded_->reference);
    loaded_->worker->set_limits(as_duration(request.timeout), deadline);
    time_in_turn(request, outcome);
  } catch (const CandidateFailure& failure) {
    outcome.failure = failure.reason;
  } catch (const OutOfTime&) {
    outcome.is_out_of_time = true;
  }
  return write_outcome(outcome);
}

// Times drift, so schedules that are to be compared take turns.
void Bench::time_in_turn(const Request& request, Outcome& outcome) {
  Worker& worker = *loaded_->worker;
  const std::optional<double>& best = request.best_seconds;
  const size_t count = request.traces.size();
  size_t& at = outcome.failed;  // so that it names the schedule that throws
  int rounds = count == 0 ? 0 : request.rounds;
  for (at = 0; at < count; ++at) {
    if (worker.holds(at, request.traces[at], request.is_by_stage)) continue;
    outcome.loop_ir = worker.lower(request.traces[at], request.is_by_stage);
    if (at + 1 == count && request.seen.contains(outcome.loop_ir)) return;
    const double cold = worker.compile_and_check(
        at, best ? std::optional(as_duration(0.5 + 5 * *best)) : std::nullopt);
    if (!best || cold <= 2 * *best + 0.02) continue;
    // It is far too slow to win, so it is not worth timing with care.
    if (count == 1) return outcome.rounds.push_back({{cold}});
    rounds = 1;
  }
  for (int round = 0; round < rounds; ++round) {
    std::vector<Turn> turns;
    for (at = 0; at < count; ++at) turns.push_back(worker.time(at, request.turn_seconds));
    outcome.rounds.push_back(std::move(turns));
  }
}

}  // namespace tuning

template <class>
std::string measure_candidate(const std::string& message) {
  static std::mutex mutex;
  static std::map<pid_t, tuning::Bench> benches;  // a forked child must leave its parent's alone
  const std::scoped_lock lock(mutex);
  return benches[getpid()].measure(message);
}
template TENTER_EXPORTED std::string measure_candidate<>(const std::string&);

}  // namespace tenter
