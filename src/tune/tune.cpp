// Tuning on this machine, and automatic schedules from what was tuned.
#include "autoschedule/sketch.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "support/exported.h"
#include "tenter/threads.h"
#include "tune/bench.h"
#include "tune/kernel_records.h"
#include "tune/record_file.h"

namespace tenter {
namespace {

Tuned measure_here(TuneSession session) {
  tuning::Bench bench;
  while (const std::optional<TuneRequest> request = session.ask())
    session.tell(request->id, bench.measure(request->message));
  return session.result();
}

}  // namespace

Tuned tune(const std::function<Schedule(Trial&)>& make, const std::vector<Tensor>& arguments,
           const Target& target, const TuneOptions& options) {
  return measure_here(TuneSession::of_template(make, arguments, target, options));
}

Tuned auto_tune(const std::vector<Tensor>& outputs, const std::vector<Tensor>& arguments,
                const Target& target, const TuneOptions& options) {
  return measure_here(TuneSession::automatic(outputs, arguments, target, options));
}

template <class>
Schedule auto_schedule_from(const std::filesystem::path& records,
                            const std::vector<Tensor>& outputs, const Target& target) {
  if (std::error_code error; !std::filesystem::exists(records, error))
    refuse<ArgumentError>("there are no records at \"{}\". Tune first", records.string());
  const tuning::KernelRecords known(target, records);
  const auto winners = known.winners(tuning::this_machine(target, num_threads()));
  if (winners.empty()) {
    std::string warning = fmt::format("Tenter: warning: {} has no tuned kernel for {}.\n",
                                      records.string(), target.name());
    for (const std::string& note : known.notes()) warning += "  " + note + '\n';
    std::fputs(warning.c_str(), stderr);
  }
  return support::on_deep_stack([&] {
    const autoschedule::Guide guide(winners);
    Trial defaults;
    return autoschedule::sketch(outputs, target::machine_of(target), defaults);
  });
}
template TENTER_EXPORTED Schedule auto_schedule_from<>(const std::filesystem::path&,
                                                       const std::vector<Tensor>&, const Target&);

}  // namespace tenter
