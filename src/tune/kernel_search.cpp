// The search over the choices of `auto_schedule`, kernel by kernel.
//
// A candidate is the whole graph, with a new setting for many of its kernels at once. It takes
// turns with the default, and each kernel is timed where it stands: with the caches as its
// neighbours leave them, which a kernel timed alone would never see. A GPU gives only the total, so
// there a candidate changes one kernel.
#include <fmt/core.h>

#include <deque>

#include "autoschedule/sketch.h"
#include "schedule/trace.h"
#include "support/deep_stack.h"
#include "support/errors.h"
#include "tune/kernel_model.h"
#include "tune/kernel_records.h"
#include "tune/search.h"

namespace tenter::tuning {
namespace {

using autoschedule::SketchedKernel;
using Settings = std::map<std::string, Picks>;  // by kernel

constexpr int kRoundsOfACandidate = 3;
constexpr double kTurnOfACandidate = 0.01;  // seconds
// Noise alone makes the best of several equal settings win by about this much.
constexpr double kLeastGainOfAKernel = 0.01;

// The graph under some settings.
struct Sketched {
  Schedule schedule;
  Record record;
  std::vector<SketchedKernel> kernels;

  const SketchedKernel* find(const std::string& key) const {
    const auto found = std::ranges::find(kernels, key, &SketchedKernel::key);
    return found == kernels.end() ? nullptr : &*found;
  }

  // Of all its kernels with this key; the total if the turn has nothing finer.
  double seconds_of(const std::string& key, const Turn& turn) const {
    if (turn.by_stage.empty()) return turn.seconds;
    double seconds = std::numeric_limits<double>::min();
    for (const SketchedKernel& kernel : kernels) {
      if (kernel.key != key) continue;
      for (const size_t stage : kernel.stages)
        seconds += turn.by_stage.contains(stage) ? turn.by_stage.at(stage) : 0;
    }
    return seconds;
  }
};

class KernelSearch final : public Searcher {
 public:
  KernelSearch(const SearchContext& context, std::vector<Tensor> outputs)
      : context_(context),
        records_(context.records),
        outputs_(std::move(outputs)),
        kernel_records_(context.problem.target, context.options.records),
        engine_(context.options.seed) {}

  std::optional<Job> start() override {
    default_ = sketch({}, true);
    is_by_stage_ = !context_.problem.target->is_gpu() && default_->kernels.size() > 1;
    for (const SketchedKernel& kernel : default_->kernels)
      kernels_.try_emplace(kernel.key, Tuning{KernelModel(kernel.knobs)});
    for (const KernelRecord& record : kernel_records_.all()) {
      if (record.machine == records_.machine() && !record.is_final &&
          kernels_.contains(record.kernel))
        kernels_.at(record.kernel)
            .model.learn(record.picks, record.seconds / record.default_seconds);
    }
    return Job{request_for({}), [this](const Outcome& outcome) { learn_default(outcome); }};
  }

  std::optional<Job> propose(int /*misses*/) override {
    Settings wanted = next_settings();
    if (wanted.empty()) return std::nullopt;
    std::optional<Sketched> candidate;
    try {
      candidate = sketch(wanted);
    } catch (const ScheduleError& error) {
      blame(wanted, {.knobs = {}, .failure = fmt::format("refused: {}", error.what())});
      return std::nullopt;
    }
    // An option may be gone once another has changed, which can leave a setting that was tried.
    std::erase_if(wanted, [&](auto& setting) {
      const SketchedKernel* kernel = candidate->find(setting.first);
      if (kernel == nullptr) return true;
      const Picks got = kernel->picks();
      return got != setting.second && !kernels_.at(setting.first).model.mark(got);
    });
    if (wanted.empty()) return std::nullopt;
    Request request = request_for({*candidate});
    request.best_seconds = default_->record.seconds;
    request.seen = lowered_;
    return Job{request, [this, wanted, candidate](const Outcome& outcome) {
                 learn(wanted, *candidate, outcome);
               }};
  }

  // First each kernel's fastest few take turns. The graph of the winners, built as a user's would
  // be, must then beat the default.
  std::optional<Job> next_of_final() override {
    if (!default_->record.seconds || final_ == Final::Over) return std::nullopt;
    if (final_ == Final::Ahead) {
      pick_finalists();
      final_ = is_by_stage_ && !finalists_.empty() ? Final::OfKernels : Final::OfGraphs;
    }
    Request request = request_for(finalists_);
    request.turn_seconds = Request().turn_seconds;
    if (final_ == Final::OfKernels) {
      request.rounds = kFinalRounds;
      return Job{request, [this](const Outcome& outcome) { finish_kernels(outcome); }};
    }
    std::vector<Record> standing = records_.standing_winners();
    std::erase_if(standing, [&](const Record& record) {
      return std::ranges::count(request.traces, record.trace) > 0;
    });
    for (const Record& record : standing) request.traces.push_back(record.trace);
    request.is_by_stage = false;
    request.rounds = request.traces.size() > 1 ? kFinalRounds : 1;
    return Job{request,
               [this, standing](const Outcome& outcome) { finish_graphs(standing, outcome); }};
  }

  bool needs_final() const override { return true; }

  // With no record of the whole graph, those of its kernels will do.
  std::optional<Tuned> winner() override {
    if (winner_) {
      return Tuned{scheduling::replay(winner_->trace, context_.problem.arguments),
                   *winner_->seconds, 0, winner_->knobs};
    }
    if (std::optional<Tuned> tuned = replay_winner(context_)) return tuned;
    const Settings winners = kernel_records_.winners(records_.machine());
    if (context_.options.trials > 0 || winners.empty()) return std::nullopt;
    const Sketched graph = sketch(winners);
    std::map<std::string, double> seconds;
    for (const KernelRecord& record : kernel_records_.all()) {
      if (record.is_final && record.picks == winners.at(record.kernel))
        seconds[record.kernel] = record.seconds;
    }
    double total = 0;
    for (const SketchedKernel& kernel : graph.kernels) total += seconds[kernel.key];
    if (total == 0) return std::nullopt;
    return Tuned{graph.schedule, total, 0, graph.record.knobs};
  }

 private:
  enum class Final : uint8_t { Ahead, OfKernels, OfGraphs, Over };
  struct Tuning {
    KernelModel model;
    double share = 0;   // of the default's time
    double credit = 1;  // towards its next turn
  };

  Sketched sketch(const Settings& wanted, bool sees_all_options = false) const {
    return support::on_deep_stack([&] {
      const analysis::AssumedSizes sizes(given_sizes(context_.options));
      const autoschedule::Guide guide(wanted, sees_all_options);
      Trial trial;
      Schedule schedule =
          autoschedule::sketch(outputs_, target::machine_of(context_.problem.target), trial);
      Record record{trial.knobs(), scheduling::write_trace(schedule, context_.problem.arguments)};
      return Sketched{std::move(schedule), std::move(record), guide.kernels()};
    });
  }

  Request request_for(const std::vector<Sketched>& rivals) const {
    Request request{.rounds = kRoundsOfACandidate,
                    .turn_seconds = kTurnOfACandidate,
                    .is_by_stage = is_by_stage_};
    request.traces.push_back(default_->record.trace);
    for (const Sketched& rival : rivals) request.traces.push_back(rival.record.trace);
    return request;
  }

  void learn_default(const Outcome& outcome) {
    Record& record = default_->record;
    record.failure = outcome.failure;
    if (!outcome.failure.empty()) return context_.report(record);
    lowered_.insert(outcome.loop_ir);
    record.seconds = median_of(outcome, [](auto& turns) { return turns[0].seconds; });
    std::map<size_t, double> expected;
    for (const scheduling::Expectation& kernel : default_->schedule->expected)
      expected[kernel.stages[0]] = kernel.cycles;
    double total = 0;
    for (auto& [key, kernel] : kernels_) {
      const Turn& turn = outcome.rounds.back()[0];
      kernel.share = default_->seconds_of(key, is_by_stage_ ? turn : Turn{1, expected});
      total += kernel.share;
    }
    for (auto& [key, kernel] : kernels_) kernel.share /= total;
    if (!records_.own().has(record)) context_.report(record);
  }

  // Each kernel has a first turn. After that, one with an average share of the time or more has a
  // turn in every candidate, and the others fewer in proportion.
  Settings next_settings() {
    Settings wanted;
    if (!default_->record.seconds) return wanted;
    if (!suspects_.empty()) {
      wanted = std::move(suspects_.front());
      suspects_.pop_front();
      return wanted;
    }
    std::vector<std::pair<double, std::string>> queue;
    for (auto& [key, kernel] : kernels_) {
      kernel.credit +=
          is_by_stage_ ? kernel.share * static_cast<double>(kernels_.size()) : kernel.share;
      queue.emplace_back(-kernel.credit, key);
    }
    std::ranges::sort(queue);
    for (const auto& [debt, key] : queue) {
      Tuning& kernel = kernels_.at(key);
      if (!wanted.empty() && (!is_by_stage_ || kernel.credit < 1)) break;
      kernel.credit -= 1;
      if (auto picks = kernel.model.propose(context_.options.search, engine_)) wanted[key] = *picks;
    }
    return wanted;
  }

  // Bisects a candidate that failed, to find the kernel at fault and still measure the others.
  void blame(Settings wanted, const Record& record) {
    if (wanted.size() > 1) {
      Settings half;
      while (half.size() < wanted.size()) half.insert(wanted.extract(wanted.begin()));
      suspects_.insert(suspects_.end(), {half, wanted});
    } else {
      kernels_.at(wanted.begin()->first).model.learn(wanted.begin()->second, HUGE_VAL);
    }
    context_.report(record);
  }

  // How `rival`, which had the turn `place`, did beside the default.
  KernelRecord compare(const std::string& key, const Sketched& rival, size_t place,
                       const Outcome& outcome) const {
    const auto usual = [&](auto& turns) { return default_->seconds_of(key, turns[0]); };
    const double ratio = median_of(
        outcome, [&](auto& turns) { return rival.seconds_of(key, turns[place]) / usual(turns); });
    const auto copies = is_by_stage_ ? std::ranges::count(rival.kernels, key, &SketchedKernel::key)
                                     : std::ssize(rival.kernels);
    const double each = median_of(outcome, usual) / static_cast<double>(copies);
    return {key, records_.machine(), rival.find(key)->picks(), ratio * each, each};
  }

  static double ratio_of(size_t place, const Outcome& outcome) {
    return median_of(outcome, [&](auto& turns) { return turns[place].seconds / turns[0].seconds; });
  }

  void learn(const Settings& wanted, const Sketched& candidate, const Outcome& outcome) {
    Record record = candidate.record;
    record.failure = outcome.failure;
    if (!outcome.failure.empty()) return blame(wanted, record);
    lowered_.insert(outcome.loop_ir);
    if (outcome.rounds.empty()) return;
    std::vector<KernelRecord> measured;
    for (const auto& [key, picks] : wanted) {
      const KernelRecord& one = measured.emplace_back(compare(key, candidate, 1, outcome));
      kernels_.at(key).model.learn(one.picks, one.seconds / one.default_seconds,
                                   candidate.find(key)->knobs);
    }
    kernel_records_.write(measured);
    // By the default's first time, so that the machine's drift does not rank the candidates.
    record.seconds = ratio_of(1, outcome) * *default_->record.seconds;
    context_.report(record);
  }

  // Each kernel's fastest setting in the first, its second fastest in the next, and so on. A winner
  // of an earlier search has a place too.
  void pick_finalists() {
    std::vector<Settings> all(kFinalists);
    for (const auto& [key, kernel] : kernels_) {
      for (size_t place = 0; const Picks& picks : kernel.model.fastest(kFinalists))
        all[place++][key] = picks;
    }
    all.push_back(kernel_records_.winners(records_.machine()));
    std::set<std::string> known{default_->record.identity()};
    for (const Settings& settings : all) {
      if (settings.empty()) continue;
      Sketched finalist = sketch(settings);
      if (known.insert(finalist.record.identity()).second)
        finalists_.push_back(std::move(finalist));
    }
  }

  // Returns whether a finalist failed. The final then starts again without it.
  bool drop_failed(const Outcome& outcome, const std::vector<Record>& standing) {
    if (outcome.failure.empty()) return false;
    const size_t rival = outcome.failed - 1;
    Record failed = outcome.failed == 0         ? default_->record
                    : rival < finalists_.size() ? finalists_[rival].record
                                                : standing[rival - finalists_.size()];
    records_.add({failed.knobs, failed.trace, std::nullopt, outcome.failure});
    if (outcome.failed == 0) final_ = Final::Over;
    if (rival < finalists_.size())
      finalists_.erase(finalists_.begin() + static_cast<ptrdiff_t>(rival));
    return true;
  }

  void finish_kernels(const Outcome& outcome) {
    if (drop_failed(outcome, {})) return;
    Settings winners;
    for (const auto& [key, kernel] : kernels_) {
      KernelRecord best = compare(key, *default_, 0, outcome);
      for (size_t place = 0; place < finalists_.size(); ++place) {
        if (finalists_[place].find(key) == nullptr) continue;
        const KernelRecord next = compare(key, finalists_[place], place + 1, outcome);
        const double most =
            std::min(best.seconds, (1 - kLeastGainOfAKernel) * best.default_seconds);
        if (!next.picks.empty() && next.seconds < most) best = next;
      }
      if (!best.picks.empty()) winners[key] = best.picks;
      kernel_winners_[key] = best;
    }
    finalists_.clear();
    if (!winners.empty()) finalists_.push_back(sketch(winners));
    final_ = Final::OfGraphs;
  }

  void finish_graphs(const std::vector<Record>& standing, const Outcome& outcome) {
    if (drop_failed(outcome, standing)) return;
    finalists_.insert(finalists_.begin(), *default_);
    std::vector<Record> all;
    for (const Sketched& finalist : finalists_) all.push_back(finalist.record);
    all.insert(all.end(), standing.begin(), standing.end());
    const double usual = median_of(outcome, [](auto& turns) { return turns[0].seconds; });
    for (size_t place = 0; place < all.size(); ++place) {
      all[place].seconds = ratio_of(place, outcome) * usual;
      all[place].is_final = true;
      records_.add(all[place]);
    }
    winner_ = *std::ranges::min_element(all, {}, &Record::seconds);

    const auto own = std::span(all).first(finalists_.size());
    const auto best =
        static_cast<size_t>(std::ranges::min_element(own, {}, &Record::seconds) - own.begin());
    std::vector<KernelRecord> finals;
    for (const auto& [key, kernel] : kernels_) {
      if (finalists_[best].find(key) == nullptr) continue;
      KernelRecord record = compare(key, finalists_[best], best, outcome);
      if (is_by_stage_) {
        // This final has no times of single kernels.
        const auto copies = std::ranges::count(default_->kernels, key, &SketchedKernel::key);
        record.seconds = record.default_seconds =
            kernel.share * usual / static_cast<double>(copies);
        if (best != 0) record = kernel_winners_.at(key);
      }
      record.is_final = true;
      finals.push_back(record);
    }
    kernel_records_.write(finals);
    final_ = Final::Over;
  }

  const SearchContext& context_;
  Records& records_;
  std::vector<Tensor> outputs_;
  KernelRecords kernel_records_;
  std::mt19937_64 engine_;

  std::optional<Sketched> default_;
  bool is_by_stage_ = false;
  std::map<std::string, Tuning> kernels_;  // by key
  std::deque<Settings> suspects_;          // the parts of candidates that failed
  std::set<std::string> lowered_;

  Final final_ = Final::Ahead;
  std::vector<Sketched> finalists_;
  std::map<std::string, KernelRecord> kernel_winners_;
  std::optional<Record> winner_;
};

}  // namespace

std::unique_ptr<Searcher> search_kernels(const SearchContext& context,
                                         std::vector<Tensor> outputs) {
  return std::make_unique<KernelSearch>(context, std::move(outputs));
}

}  // namespace tenter::tuning
