// The search over a template's knobs, and its final.
#include <fmt/core.h>

#include <unordered_set>

#include "schedule/trace.h"
#include "tune/search.h"

namespace tenter::tuning {
namespace {

class TemplateSearch final : public Searcher {
 public:
  TemplateSearch(const SearchContext& context, Template make)
      : context_(context), records_(context.records), make_(std::move(make)) {}

  std::optional<Job> start() override {
    proposer_ = {context_.options.search, context_.options.seed + records_.own().size()};
    resume(records_.own());
    if (const std::vector<Record> known = records_.own().by_time(); !known.empty())
      best_seconds_ = known[0].seconds;
    return job_for({});
  }

  std::optional<Job> propose(int misses) override { return job_for(proposer_.propose(misses)); }

  // Times drift between candidates, so the finalists take turns, and the median discounts a lucky
  // turn. One that fails is recorded, and the final starts again without it.
  std::optional<Job> next_of_final() override {
    const std::vector<Record> finalists = pick_finalists();
    if (is_final_held_ || finalists.empty()) return std::nullopt;
    Request request{.rounds = finalists.size() > 1 ? kFinalRounds : 1};
    for (const Record& finalist : finalists) request.traces.push_back(finalist.trace);
    const auto finish = [this, finalists](const Outcome& outcome) {
      if (!outcome.failure.empty()) {
        const Record& failed = finalists[outcome.failed];
        return records_.add({failed.knobs, failed.trace, std::nullopt, outcome.failure});
      }
      is_final_held_ = true;
      for (size_t at = 0; at < finalists.size() && !outcome.rounds.empty(); ++at) {
        const double median = median_of(outcome, [&](auto& turns) { return turns[at].seconds; });
        records_.add({finalists[at].knobs, finalists[at].trace, median, "", true});
      }
    };
    return Job{request, finish};
  }

  bool needs_final() const override { return false; }

  std::optional<Tuned> winner() override {
    if (context_.options.trials == 0) resume(records_.nearest());
    return replay_winner(context_);
  }

 private:
  // The record has a trace, or else the failure.
  Record instantiate(Trial& trial) const try {
    Json trace = scheduling::write_trace(make_(trial), context_.problem.arguments);
    return {.knobs = trial.knobs(), .trace = std::move(trace)};
  } catch (const std::exception& error) {
    return {.knobs = trial.knobs(), .failure = fmt::format("refused: {}", error.what())};
  }

  // Shows the proposer the records that the template still gives, and notes the others.
  void resume(const History& history) {
    size_t foreign = 0;
    for (const Record& record : history.by_time()) {
      Trial trial(record.knobs);
      const Record again = instantiate(trial);
      if (again.knobs != record.knobs || again.trace != record.trace) {
        ++foreign;
        continue;
      }
      proposer_.learn(trial);
      proposer_.rank(trial, *record.seconds);
    }
    if (foreign == 0) return;
    context_.notes.push_back(fmt::format(
        "{}: the knobs of {} do not fit this template; their schedules can still win, as recorded",
        context_.options.records.string(), foreign));
  }

  std::optional<Job> job_for(Knobs wanted) {
    const bool is_default = wanted.empty();
    Trial trial(std::move(wanted));
    const Record record = instantiate(trial);
    proposer_.learn(trial);
    if (is_default) default_identity_ = record.identity();
    if (records_.own().has(record) || !tried_.insert(record.identity()).second) return std::nullopt;
    if (!record.failure.empty()) {
      context_.report(record);
      return std::nullopt;
    }
    const auto finish = [this, trial, measured = record](const Outcome& outcome) mutable {
      lowered_.insert(outcome.loop_ir);
      measured.failure = outcome.failure;
      if (outcome.failure.empty()) {
        if (outcome.rounds.empty()) return;
        measured.seconds = outcome.rounds[0][0].seconds;
        best_seconds_ = std::min(*measured.seconds, best_seconds_.value_or(HUGE_VAL));
        proposer_.rank(trial, *measured.seconds);
      }
      context_.report(measured);
    };
    return Job{{.traces = std::vector<Json>(1, record.trace),
                .best_seconds = best_seconds_,
                .seen = lowered_},
               finish};
  }

  // The fastest few and the defaults, unless they are far behind, and the standing winners.
  std::vector<Record> pick_finalists() const {
    const std::vector<Record> known = records_.own().by_time();
    std::vector<Record> finalists;
    for (const Record& record : known) {
      if (*record.seconds <= 2 * *known[0].seconds &&
          (finalists.size() < kFinalists || record.identity() == default_identity_)) {
        finalists.push_back(record);
      }
    }
    for (const Record& winner : records_.standing_winners()) {
      if (std::ranges::count(finalists, winner.trace, &Record::trace) == 0)
        finalists.push_back(winner);
    }
    return finalists;
  }

  const SearchContext& context_;
  Records& records_;
  Template make_;
  Proposer proposer_{Search::Guided, 0};
  std::unordered_set<std::string> tried_;
  std::set<std::string> lowered_;
  std::string default_identity_;
  std::optional<double> best_seconds_;
  bool is_final_held_ = false;
};

}  // namespace

std::unique_ptr<Searcher> search_template(const SearchContext& context, Template make) {
  return std::make_unique<TemplateSearch>(context, std::move(make));
}

}  // namespace tenter::tuning
