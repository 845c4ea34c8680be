// The worker process's side: it rebuilds the problem, then answers one request at a time.
#include <sys/prctl.h>

#include <csignal>
#include <cstring>

#include "driver/compile.h"
#include "driver/kernel_node.h"
#include "ir/constants.h"
#include "runtime/array_node.h"
#include "runtime/cpu_services.h"
#include "schedule/state.h"
#include "schedule/trace.h"
#include "support/deep_stack.h"
#include "support/digest.h"
#include "target/machine.h"
#include "tenter/cuda.h"
#include "tenter/error.h"
#include "tenter/threads.h"
#include "tune/channel.h"
#include "tune/problem.h"
#include "tune/request.h"

namespace tenter::tuning {
namespace {

class Server {
 public:
  Server(const Channel& channel, const Problem& problem)
      : channel_(channel), target_(problem.target), arguments_(problem.arguments) {
    set_num_threads(problem.threads);
    for (size_t at = 0; at < arguments_.size(); ++at) {
      const Array array = is_input(arguments_[at])
                              ? problem.inputs.at(at)
                              : Array(problem.shapes[at], arguments_[at].dtype());
      arrays_.push_back(array.to(target_.device()));
    }
  }

  void answer(const Json& request) {
    const std::string verb = request.at("do");
    if (verb == "lower") {
      is_by_stage_ = request.at("by_stage");
      lower_trace(request.at("trace"));
      reply(support::digest(to_string(*lowered_)));
    } else if (verb == "compile") {
      slots_.insert_or_assign(request.at("slot"), compile_lowered());
      reply(nullptr);
    } else if (verb == "run") {
      run(slots_.at(request.at("slot")).kernel);
    } else {
      const std::chrono::duration<double> budget(request.at("seconds").get<double>());
      reply(write_turn(time(slots_.at(request.at("slot")), budget)));
    }
  }

  void reply(const Json& result) const { channel_.send(one_line({{"result", result}})); }

 private:
  struct Slot {
    Kernel kernel;
    std::vector<std::string> stages = {};  // that it marks, if it is timed by stage
  };

  // Loop IR knows a stage only by its name, so each name gains the stage's number.
  void lower_trace(const Json& trace) {
    Schedule schedule = scheduling::replay(trace, arguments_);
    for (size_t stage = 0; is_by_stage_ && stage < schedule->stages.size(); ++stage)
      schedule->stages[stage].name += fmt::format("#{}", stage);
    lowered_ = lower(schedule, arguments_);
  }

  Slot compile_lowered() {
    if (!is_by_stage_) return {compile(lowered_.value(), target_)};
    Slot slot;
    slot.kernel = support::on_deep_stack([&] {
      return driver::make_kernel(lowered_.value(), [&] {
        const target::Machine& cpu = target::machine_of(target_);
        const codegen::CpuObject object =
            driver::compile_to_clocked_object(ir::call_of(*lowered_), cpu, files_);
        slot.stages = object.stages;
        return codegen::load_for_cpu(object, cpu, nullptr);
      });
    });
    return slot;
  }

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
  Turn time(const Slot& slot, std::chrono::duration<double> budget) {
    const auto is_in_place = [](const Tensor& argument) {
      return argument->overwrites.has_value();
    };
    if (slot.stages.empty() && std::ranges::none_of(arguments_, is_in_place))
      return {time_kernel(slot.kernel, arrays_, budget)};
    Turn least{HUGE_VAL};
    const auto end = Clock::now() + budget;
    for (int calls = 0; calls < 2 || Clock::now() < end; ++calls) {
      const std::vector<double> seconds = runtime::clock_stages(
          slot.stages.size(), [&] { least.seconds = std::min(least.seconds, call(slot.kernel)); });
      for (size_t at = 0; at < seconds.size(); ++at) {
        const size_t mark = slot.stages[at].rfind('#');
        if (mark == std::string::npos) continue;
        const size_t stage = std::strtoull(&slot.stages[at][mark + 1], nullptr, 10);
        double& best = least.by_stage.try_emplace(stage, HUGE_VAL).first->second;
        best = std::min(best, seconds[at]);
      }
    }
    return least;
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
  bool is_by_stage_ = false;
  std::map<size_t, Slot> slots_;
  driver::KernelFiles files_;
};

[[noreturn]] void serve(const Channel& channel) {
  std::optional<Server> server;
  while (true) {
    const Json request = Json::parse(channel.receive());
    try {
      if (server) {
        server->answer(request);
      } else {
        const std::string problem = channel.receive();
        if (request.at("gpu") >= 0) cuda::set_device(request.at("gpu"));
        server.emplace(channel, read_problem(problem)).reply(nullptr);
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
