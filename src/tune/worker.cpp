// Starts, questions and stops the worker process.
#include "tune/worker.h"

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "support/errors.h"
#include "support/process.h"
#include "target/machine.h"
#include "tenter/cuda.h"

namespace tenter::tuning {
namespace {

constexpr auto kTimeToStart = std::chrono::seconds(60);

// In a process group of its own, so that Ctrl-C is not mistaken for a candidate's crash.
pid_t spawn_worker(int socket) {
  const std::filesystem::path& library = support::this_library();
  const std::string program = library.parent_path() / "tenter-worker";
  const pid_t process = support::start_process({{program, library}, socket, kWorkerSocket, true});
  if (process == 0) {
    refuse<DeviceError>("cannot start {}: {}. Tuning needs that program beside the library",
                        program, std::strerror(errno));
  }
  return process;
}

}  // namespace

void Worker::start() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    refuse<DeviceError>("cannot start the tuner's worker: {}", std::strerror(errno));
  }
  channel_.emplace(ends[0]);
  {
    const Channel theirs(ends[1]);
    process_ = spawn_worker(ends[1]);
    starting_thread_ = gettid();
  }
  try {
    Problem filled = problem_;
    for (size_t at = 0; at < problem_.arguments.size(); ++at) {
      if (is_input(problem_.arguments[at])) filled.inputs.emplace(at, reference_.arrays()[at]);
    }
    channel_->send(one_line({{"gpu", problem_.target->is_gpu() ? cuda::device() : -1}}));
    channel_->send(write_problem(filled));
    reply(Clock::now() + kTimeToStart);
  } catch (const Channel::Broken&) {
    refuse<DeviceError>("the tuner's worker did not start: {}", stop());
  } catch (const CandidateFailure& failure) {
    refuse<DeviceError>("the tuner's worker did not start: {}", failure.reason);
  }
}

// Returns how the process ended.
std::string Worker::stop() {
  if (process_ == 0) return "";
  kill(process_, SIGKILL);
  const int status = support::wait_for(process_);
  process_ = 0;
  channel_.reset();
  slots_.clear();
  return WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                             : fmt::format("exit status {}", WEXITSTATUS(status));
}

Json Worker::reply(Clock::time_point deadline) {
  const Json message = Json::parse(channel_->receive(deadline));
  if (!message.contains("error")) return message.at("result");
  const std::string error = message.at("error");
  if (message.at("is_refusal").get<bool>()) throw CandidateFailure{"refused: " + error};
  stop();  // after a fault, a GPU fails all later work of the process
  throw CandidateFailure{"failed: " + error};
}

Json Worker::ask(const Json& request, Clock::duration limit, const std::function<void()>& after) {
  if (process_ == 0) start();
  const Clock::time_point end = Clock::now() + limit;
  const std::string verb = request.at("do");
  try {
    channel_->send(one_line(request));
    Json result = reply(std::min(end, deadline_));
    if (after) after();
    return result;
  } catch (const Channel::Broken& broken) {
    const std::string ending = stop();
    if (!broken.timed_out)
      throw CandidateFailure{fmt::format("crashed: {}, asked to {}", ending, verb)};
    if (deadline_ < end) throw OutOfTime();
    throw CandidateFailure{fmt::format("stopped: it took over {:.3g} s to {}",
                                       std::chrono::duration<double>(limit).count(), verb)};
  }
}

void Worker::set_limits(Clock::duration timeout, Clock::time_point deadline) {
  timeout_ = timeout;
  deadline_ = deadline;
  if (gettid() != starting_thread_) stop();  // the process dies with that thread
}

bool Worker::holds(size_t slot, const Json& trace, bool is_by_stage) const {
  return slots_.contains(slot) && slots_.at(slot).at("trace") == trace &&
         slots_.at(slot).at("by_stage") == is_by_stage;
}

std::string Worker::lower(const Json& trace, bool is_by_stage) {
  lowered_ = {{"do", "lower"}, {"trace", trace}, {"by_stage", is_by_stage}};
  return ask(lowered_, timeout_);
}

double Worker::compile_and_check(size_t slot, std::optional<Clock::duration> patience) {
  ask({{"do", "compile"}, {"slot", slot}}, timeout_);
  std::map<size_t, Array> outputs;
  const auto receive_outputs = [&] {
    for (size_t at = 0; at < problem_.arguments.size(); ++at) {
      const Tensor& argument = problem_.arguments[at];
      if (is_input(argument)) continue;
      outputs.emplace(
          at, channel_->receive(problem_.shapes[at], argument.dtype(), Clock::now() + timeout_));
    }
  };
  const double seconds = ask({{"do", "run"}, {"slot", slot}},
                             std::min(timeout_, patience.value_or(timeout_)), receive_outputs);
  for (const auto& [at, output] : outputs) {
    if (const std::optional<std::string> error = reference_.find_error(at, output)) {
      stop();  // it may have written over the inputs too
      throw CandidateFailure{"wrong: " + *error};
    }
  }
  slots_[slot] = lowered_;
  return seconds;
}

Turn Worker::time(size_t slot, double budget) {
  return read_turn(ask({{"do", "time"}, {"slot", slot}, {"seconds", budget}}, 3 * timeout_));
}

}  // namespace tenter::tuning
