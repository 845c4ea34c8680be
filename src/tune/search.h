// A search: try candidates, then hold a final, which times the best few against each other.
//
// A search only decides. It hands out jobs, and is told their outcomes, in any order and from any
// machine. session.cpp keeps count of them, bench.h measures one, and records keep the results.
#pragma once

#include <random>
#include <set>

#include "tenter/tune.h"
#include "tune/records.h"
#include "tune/request.h"

namespace tenter::tuning {

/// How many candidates of a search go into its final, and how many turns each has there.
constexpr size_t kFinalists = 4;
constexpr int kFinalRounds = 8;

/// A request, and what to do with its outcome.
struct Job {
  Request request;
  std::function<void(const Outcome&)> finish;
};

/// What a search works with.
struct SearchContext {
  const Problem& problem;
  const TuneOptions& options;
  Records& records;
  std::vector<std::string>& notes;
  /// Adds a candidate to the records, and counts it as a trial.
  std::function<void(const Record&)> report;
};

/// The decisions of one kind of search.
class Searcher {
 public:
  virtual ~Searcher() = default;

  /// Takes up what the records of the machine hold, and gives the job that must finish before any
  /// other is made, if there is one.
  virtual std::optional<Job> start() = 0;
  /// Makes one proposal, which may give nothing to measure. `misses` is how many in a row did so.
  virtual std::optional<Job> propose(int misses) = 0;
  /// The next job of the final, once all the others have finished; none at the end.
  virtual std::optional<Job> next_of_final() = 0;
  /// Whether the final must be held even past the time limit.
  virtual bool needs_final() const = 0;

  /// The best record that still replays, after a search or with none.
  virtual std::optional<Tuned> winner() = 0;
};

/// A user's function from knobs to a schedule.
using Template = std::function<Schedule(Trial&)>;

/// An evolutionary search over the knobs of a template.
std::unique_ptr<Searcher> search_template(const SearchContext& context, Template make);
/// A search over the choices of `auto_schedule`, kernel by kernel.
std::unique_ptr<Searcher> search_kernels(const SearchContext& context, std::vector<Tensor> outputs);

/// The best of the nearest records that still replays and lowers.
std::optional<Tuned> replay_winner(const SearchContext& context);
/// The median, over the rounds of an outcome, of what `value` makes of each.
double median_of(const Outcome& outcome,
                 const std::function<double(const std::vector<Turn>&)>& value);

/// Proposes the defaults, then some random settings, then mostly changes to the fastest few.
class Proposer {
 public:
  /// Equal seeds and equal observations give equal proposals.
  Proposer(Search search, uint64_t seed) : search_(search), engine_(seed) {}

  /// The next setting. The more `misses`, proposals since the last new candidate, the bolder it is.
  Knobs propose(int misses);
  /// Learns the knobs that a template asked for.
  void learn(const Trial& trial);
  /// Learns the time of a candidate that worked.
  void rank(const Trial& trial, double seconds);

 private:
  size_t below(size_t count) { return engine_() % count; }
  bool one_in(size_t count) { return below(count) == 0; }
  Knobs at_random(size_t percent);
  const Trial& pick_parent();
  Knobs mutate(const Trial& parent, int changes);
  Knobs cross(const Trial& a, const Trial& b);

  Search search_;
  std::mt19937_64 engine_;
  std::map<std::string, std::set<int64_t>> space_;  // every option seen
  std::multimap<double, Trial> ranked_;
};

}  // namespace tenter::tuning
