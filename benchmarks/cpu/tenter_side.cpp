// Tenter's side of the fixed rows and the models. The variants "hand", "tuned" and "random" say
// where the schedule comes from; every other one takes auto_schedule's.
#include <tenter/threads.h>
#include <unistd.h>

#include "definitions.h"

namespace benchmark {
namespace {

using namespace tenter;

Schedule schedule_for(const Job& job, const Definition& definition, const Target& target,
                      Call& call) {
  if (job.wants("hand")) return definition.by_hand();
  if (!job.wants("tuned") && !job.wants("random")) return auto_schedule(definition.outputs, target);
  TuneOptions options{.trials = static_cast<int>(job.tune_trials),
                      .records = job.records,
                      .search = job.wants("random") ? Search::Random : Search::Guided};
  if (job.tune_seconds > 0) options.time_limit = std::chrono::seconds(job.tune_seconds);
  Tuned tuned = auto_tune(definition.outputs, definition.arguments(), target, options);
  call.notes["trials"] = fixed(std::to_string(tuned.measured));
  return std::move(tuned.schedule);
}

// The seconds to schedule and build a kernel that is in the disk cache.
double seconds_from_cache(const Definition& definition, const Target& target) {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("tenter-bench-{}", getpid());
  const auto build = [&] { auto_build(definition.inputs, definition.outputs, target); };
  set_cache_folder(folder);
  build();
  const double seconds = seconds_of(build);
  set_cache_folder({});
  std::filesystem::remove_all(folder);
  return seconds;
}

}  // namespace

std::optional<Call> prepare(const Job& job) {
  set_num_threads(static_cast<int>(job.threads));
  const Definition definition = define(job);
  if (job.wants("hand") && !definition.by_hand) return std::nullopt;

  const Target target = *job.target ? Target::cpu(job.target) : Target::host();
  Call call;
  std::optional<Schedule> schedule;
  std::optional<Kernel> kernel;
  const double scheduling =
      seconds_of([&] { schedule = schedule_for(job, definition, target, call); });
  const double compiling =
      seconds_of([&] { kernel = build(*schedule, definition.arguments(), target); });

  std::vector<Array> arrays;
  for (int64_t place = 0; const Tensor& tensor : definition.arguments()) {
    if (place == job.inputs + job.outputs) break;
    const Operand& operand = job.arrays[place++];
    arrays.push_back(Array::view({operand.data, operand.shape(), tensor.dtype()}));
  }
  call.run = [kernel, arrays] { kernel->call(arrays); };
  // Here a refusal of the arrays is still caught, and reported.
  if (job.is("model")) call.run();
  call.notes["version"] = fixed("for " + target.name());
  call.notes["scheduling"] = fixed(std::to_string(scheduling));
  call.notes["compiling"] = fixed(std::to_string(compiling));
  call.notes["cached"] = [=] { return std::to_string(seconds_from_cache(definition, target)); };
  call.notes["profile"] = [=] {
    std::string lines;
    for (const StageTime& time :
         profile(lower(*schedule, definition.arguments()), arrays, 10, target))
      lines += fmt::format("{:9.4f} ms  {}\n", time.seconds * 1e3, time.stage);
    return lines;
  };
  call.notes["schedule"] = [schedule] { return schedule->to_cpp() + "\n" + to_string(*schedule); };
  call.notes["ir"] = [=] { return to_string(lower(*schedule, definition.arguments())); };
  call.notes["llvm"] = [kernel] { return kernel->source(Code::LlvmIr); };
  call.notes["assembly"] = [kernel] { return kernel->source(Code::Assembly); };
  return call;
}

}  // namespace benchmark
