// The worker process's side: it rebuilds the problem, then answers one request at a time.
#include <sys/prctl.h>

#include <csignal>
#include <cstring>

#include "ir/operation.h"
#include "ir/serial.h"
#include "runtime/array_node.h"
#include "schedule/trace.h"
#include "support/digest.h"
#include "target/machine.h"
#include "tenter/cuda.h"
#include "tenter/error.h"
#include "tenter/threads.h"
#include "tune/channel.h"
#include "tune/problem.h"

namespace tenter::tuning {
namespace {

Target read_target(const Json& target) {
  if (target.contains("gpu")) {
    cuda::set_device(target.at("gpu"));
    const Target present = Target::cuda();  // its architecture may be too new to have a name
    return target.at("name") == present.name() ? present : Target::cuda(target.at("name"));
  }
  const bool is_host = target.at("features") == Target::host()->features &&
                       target.at("name") == Target::host().name();
  return is_host ? Target::host() : Target::cpu(target.at("name"), target.at("triple"));
}

class Server {
 public:
  Server(const Channel& channel, const Json& problem)
      : channel_(channel),
        target_(read_target(problem.at("target"))),
        arguments_(ir::read_definition(problem.at("definition"), ir::Precision::AsWritten)) {
    set_num_threads(problem.at("threads"));
    for (size_t at = 0; at < arguments_.size(); ++at) {
      const std::vector<int64_t> shape = problem.at("shapes").at(at);
      const DType dtype = arguments_[at].dtype();
      const Array array =
          is_input(arguments_[at]) ? channel.receive(shape, dtype) : Array(shape, dtype);
      arrays_.push_back(array.to(target_.device()));
    }
  }

  void answer(const Json& request) {
    const std::string verb = request.at("do");
    if (verb == "lower") {
      lowered_ = lower(scheduling::replay(request.at("trace"), arguments_), arguments_);
      reply(support::digest(to_string(*lowered_)));
    } else if (verb == "compile") {
      kernels_.insert_or_assign(request.at("slot"), compile(lowered_.value(), target_));
      reply(nullptr);
    } else if (verb == "run") {
      run(kernels_.at(request.at("slot")));
    } else {
      const std::chrono::duration<double> budget(request.at("seconds").get<double>());
      reply(time(kernels_.at(request.at("slot")), budget));
    }
  }

  void reply(const Json& result) const { channel_.send(one_line({{"result", result}})); }

 private:
  // Times one call. What it overwrites in place is a copy, which becomes that output's array.
  double call(const Kernel& kernel) {
    std::vector<Array> given = arrays_;
    for (size_t at = 0; at < arguments_.size(); ++at) {
      if (!arguments_[at]->overwrites) continue;
      const auto input = static_cast<size_t>(
          std::ranges::find(arguments_, *arguments_[at]->overwrites) - arguments_.begin());
      const Array old = arrays_[input].to(Device::Cpu), copy = arrays_[at].to(Device::Cpu);
      std::memcpy(copy.data(), old.data(), old->bytes());
      given[input] = arrays_[at] = copy.to(target_.device());
    }
    for (size_t at = arguments_.size(); at-- > 0;) {
      if (arguments_[at]->overwrites) given.erase(given.begin() + static_cast<ptrdiff_t>(at));
    }
    const Clock::time_point start = Clock::now();
    kernel.call(given);
    if (target_->is_gpu()) cuda::synchronize();
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  // State must start afresh for each call, or a position would run off the end of its cache.
  double time(const Kernel& kernel, std::chrono::duration<double> budget) {
    const auto is_in_place = [](const Tensor& argument) {
      return argument->overwrites.has_value();
    };
    if (std::ranges::none_of(arguments_, is_in_place)) return time_kernel(kernel, arrays_, budget);
    const auto end = Clock::now() + budget;
    double best = call(kernel);
    while (Clock::now() < end) best = std::min(best, call(kernel));
    return best;
  }

  // Replies with the time, then sends the outputs. Junk in them shows an element left unwritten.
  void run(const Kernel& kernel) {
    for (size_t at = 0; at < arguments_.size(); ++at) {
      if (is_input(arguments_[at])) continue;
      const Array output = arrays_[at].to(Device::Cpu);
      std::memset(output.data(), output.dtype() == boolean ? 1 : 0x7b, output->bytes());
      arrays_[at] = output.to(target_.device());
    }
    reply(call(kernel));
    for (size_t at = 0; at < arguments_.size(); ++at) {
      if (!is_input(arguments_[at])) channel_.send(arrays_[at].to(Device::Cpu));
    }
  }

  const Channel& channel_;
  Target target_;
  std::vector<Tensor> arguments_;
  std::vector<Array> arrays_;
  std::optional<Function> lowered_;
  std::map<int, Kernel> kernels_;
};

[[noreturn]] void serve(const Channel& channel) {
  std::optional<Server> server;
  while (true) {
    const Json request = Json::parse(channel.receive());
    try {
      if (server) {
        server->answer(request);
      } else {
        server.emplace(channel, request).reply(nullptr);
      }
    } catch (const std::exception& error) {
      const bool is_refusal = dynamic_cast<const ScheduleError*>(&error) != nullptr;
      channel.send(one_line({{"error", error.what()}, {"is_refusal", is_refusal}}));
    }
  }
}

}  // namespace
}  // namespace tenter::tuning

/// The whole life of a worker process, which worker_main.c calls.
extern "C" [[gnu::visibility("default")]] int tenter_serve_tuner() {
  using tenter::tuning::Channel;
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // or a kernel that never returns would outlive the tuner
  try {
    tenter::tuning::serve(Channel(tenter::tuning::kWorkerSocket));
  } catch (const Channel::Broken&) {
    return 0;
  }
}
