// Keeps count of a search's jobs: which are out, how many more may go, and when the final begins.
#include <deque>

#include "support/errors.h"
#include "target/machine.h"
#include "tune/channel.h"
#include "tune/progress.h"
#include "tune/record_file.h"
#include "tune/search.h"

namespace tenter {
namespace tuning {
namespace {

constexpr int kMostMisses = 400;  // proposals in a row that give nothing new: the space is spent
constexpr int kMostLosses = 20;   // in a row: nothing is left that can measure
constexpr double kLeastForFinal = 0.1, kMostForFinal = 0.35;  // shares of the time limit
constexpr double kPatienceAtFirst = 3600;                     // a cluster's queue may be long

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace

class Session {
 public:
  using MakeSearcher = std::function<std::unique_ptr<Searcher>(const SearchContext&)>;

  Session(const MakeSearcher& make, const std::vector<Tensor>& arguments, const Target& target,
          TuneOptions options)
      : options_(std::move(options)),
        problem_(arguments, target, options_),
        records_(problem_, options_.records, notes_),
        searcher_(make(context_)) {
    if (options_.trials < 0)
      refuse<ArgumentError>("trials is {}, but must be 0 or more", options_.trials);
    if (options_.trials == 0) {
      records_.measure_on(this_machine(target, problem_.threads));
      phase_ = Phase::Done;
      return;
    }
    if (target->kind == target::Machine::Kind::CudaEmulator) {
      refuse<DeviceError>(
          "the emulator's times say nothing about a GPU. Tune on a machine with a GPU. Its records "
          "can be used anywhere, with trials = 0");
    }
    records_.open_for_writing();
    written_problem_ = write_problem(problem_);
    retries_.push_back(
        {{}, [this](const Outcome& outcome) { records_.measure_on(outcome.machine); }});
  }

  std::optional<TuneRequest> ask() {
    std::optional<Job> job = next_job();
    if (!job) return std::nullopt;
    Request& request = job->request;
    request.timeout = std::chrono::duration<double>(options_.timeout).count();
    if (phase_ == Phase::Search) request.seconds_left = seconds_left(share_of_search());
    if (phase_ == Phase::Final && !searcher_->needs_final()) request.seconds_left = seconds_left(1);
    // It may queue behind each pending job, and its machine may have to compute the reference.
    const double own = 3 * request.timeout * static_cast<double>(request.traces.size() + 1);
    const double patience = phase_ == Phase::Probe ? kPatienceAtFirst
                                                   : static_cast<double>(pending_.size() + 1) *
                                                         (own + 2 * probe_seconds_);
    const TuneRequest asked{++last_id_, write_message(request, written_problem_),
                            std::min(patience, request.seconds_left.value_or(HUGE_VAL) + own)};
    pending_.emplace(asked.id, std::move(*job));
    return asked;
  }

  void tell(int64_t id, const std::string& result) {
    const Outcome outcome = read_outcome(result, job_of(id).request);
    Job job = std::move(pending_.extract(id).mapped());
    if (phase_ == Phase::Probe) probe_seconds_ = seconds_since(start_);
    if (phase_ != Phase::Probe && outcome.machine != records_.machine()) {
      const std::string reason = fmt::format("a time from {} cannot be compared with those from {}",
                                             outcome.machine, records_.machine());
      if (std::ranges::count(notes_, reason) == 0) notes_.push_back(reason);
      retries_.push_back(std::move(job));
      return count_loss(reason);
    }
    losses_ = 0;
    job.finish(outcome);
  }

  // A lost candidate may have killed its machine, so it is dropped. Any other job is retried.
  void lose(int64_t id, const std::string& reason) {
    job_of(id);
    Job job = std::move(pending_.extract(id).mapped());
    if (phase_ != Phase::Search) retries_.push_back(std::move(job));
    count_loss(reason);
    show("lost: " + reason);
  }

  bool is_done() const { return phase_ == Phase::Done; }

  Tuned result() {
    if (!is_done()) refuse<ArgumentError>("the search has not ended. Ask until is_done()");
    std::optional<Tuned> tuned = searcher_->winner();
    if (!tuned && options_.trials > 0) {
      refuse<ScheduleError>("no candidate worked. {}", first_failure_.empty()
                                                           ? "The records have the reasons"
                                                           : "The first was " + first_failure_);
    }
    if (!tuned) {
      std::string skipped;
      for (const std::string& note : notes_) skipped += "\n  " + note;
      refuse<ArgumentError>(
          "trials is 0, but \"{}\" has no usable record of this definition for {}. Tune it first{}",
          options_.records.string(), problem_.target.name(), skipped);
    }
    for (const std::string& note : notes_) display_.note(note);
    tuned->measured = progress_.measured;
    tuned->notes = notes_;
    return std::move(*tuned);
  }

 private:
  // Each begins when the jobs of the one before have all come back. The probe learns the machine,
  // and the defaults are measured however little time there is.
  enum class Phase : uint8_t { Probe, Defaults, Search, Final, Done };

  std::optional<Job> next_job() {
    if (phase_ == Phase::Search && !has_time()) retries_.clear();
    if (!retries_.empty()) {
      Job job = std::move(retries_.front());
      retries_.pop_front();
      return job;
    }
    if (phase_ == Phase::Probe && pending_.empty()) {
      phase_ = Phase::Defaults;
      if (const std::vector<Record> known = records_.own().by_time(); !known.empty())
        progress_.best_seconds = known[0].seconds;
      if (std::optional<Job> job = searcher_->start()) return job;
    }
    if (phase_ == Phase::Defaults && pending_.empty()) phase_ = Phase::Search;
    while (phase_ == Phase::Search && progress_.measured + std::ssize(pending_) < options_.trials &&
           misses_ < kMostMisses && has_time()) {
      if (std::optional<Job> job = searcher_->propose(misses_++)) return job;
    }
    if (phase_ == Phase::Search && pending_.empty()) phase_ = Phase::Final;
    if (phase_ == Phase::Final && pending_.empty()) {
      if (std::optional<Job> job = searcher_->next_of_final()) return job;
      phase_ = Phase::Done;
    }
    return std::nullopt;
  }

  const Job& job_of(int64_t id) const {
    if (!pending_.contains(id))
      refuse<ArgumentError>("candidate {} was never asked for, or has been told of already", id);
    return pending_.at(id);
  }

  void count_loss(const std::string& reason) {
    if (++losses_ < kMostLosses) return;
    refuse<DeviceError>(
        "{} measurements in a row were lost. The last: {}. Check that the workers run, have this "
        "Tenter, and are of one kind",
        losses_, reason);
  }

  // Until this share of the time limit is spent.
  std::optional<double> seconds_left(double share) const {
    if (!options_.time_limit) return std::nullopt;
    return static_cast<double>(options_.time_limit->count()) * share - seconds_since(start_);
  }
  bool has_time() const { return seconds_left(share_of_search()).value_or(1) > 0; }

  // The rest of the time limit is kept for the final, without which the luckiest timing would win.
  double share_of_search() const {
    const double turn = Request().turn_seconds + 2 * progress_.best_seconds.value_or(0);
    const double needed = (kFinalists + 3) * (seconds_for_each() + kFinalRounds * turn);
    const auto limit =
        static_cast<double>(options_.time_limit.value_or(std::chrono::seconds(0)).count());
    return 1 - std::clamp(needed / std::max(limit, 1.0), kLeastForFinal, kMostForFinal);
  }

  double seconds_for_each() const {
    return seconds_since(start_) / std::max(progress_.measured, 1);
  }

  void report(const Record& record) {
    records_.add(record);
    if (!record.failure.starts_with("refused")) {
      ++progress_.measured;
      misses_ = 0;
    }
    if (record.seconds)
      progress_.best_seconds = std::min(*record.seconds, progress_.best_seconds.value_or(HUGE_VAL));
    show(record.failure);
  }

  void show(const std::string& failure) {
    if (!failure.empty() && ++progress_.failed == 1) first_failure_ = failure;
    progress_.failure = failure;
    progress_.seconds_left =
        std::max(std::min(seconds_left(1).value_or(HUGE_VAL),
                          seconds_for_each() * (options_.trials - progress_.measured)),
                 0.0);
    display_.update(progress_);
  }

  const Clock::time_point start_ = Clock::now();
  const TuneOptions options_;
  const Problem problem_;
  std::vector<std::string> notes_;
  Records records_;
  const SearchContext context_{problem_, options_, records_, notes_,
                               [this](const Record& record) { report(record); }};
  std::unique_ptr<Searcher> searcher_;
  ProgressDisplay display_{options_};
  std::string written_problem_;

  Phase phase_ = Phase::Probe;
  std::map<int64_t, Job> pending_;
  std::deque<Job> retries_;  // to be handed out before any new job
  int64_t last_id_ = 0;
  int misses_ = 0, losses_ = 0;
  double probe_seconds_ = 0;
  TuneProgress progress_;
  std::string first_failure_;
};

}  // namespace tuning

TuneSession TuneSession::of_template(const std::function<Schedule(Trial&)>& make,
                                     const std::vector<Tensor>& arguments, const Target& target,
                                     const TuneOptions& options) {
  const auto search = [&](const auto& context) { return tuning::search_template(context, make); };
  return TuneSession(std::make_shared<tuning::Session>(search, arguments, target, options));
}

TuneSession TuneSession::automatic(const std::vector<Tensor>& outputs,
                                   const std::vector<Tensor>& arguments, const Target& target,
                                   const TuneOptions& options) {
  const auto search = [&](const auto& context) { return tuning::search_kernels(context, outputs); };
  return TuneSession(std::make_shared<tuning::Session>(search, arguments, target, options));
}

std::optional<TuneRequest> TuneSession::ask() { return session_->ask(); }
void TuneSession::tell(int64_t id, const std::string& result) { session_->tell(id, result); }
void TuneSession::lose(int64_t id, const std::string& reason) { session_->lose(id, reason); }
bool TuneSession::is_done() const { return session_->is_done(); }
Tuned TuneSession::result() { return session_->result(); }

}  // namespace tenter
