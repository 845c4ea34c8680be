// The measuring part of tuning: try candidates, then time the best few against each other.
//
// The tuner only measures. A proposer picks knobs, a template makes a schedule of them, and a
// worker process compiles, checks and times it, so a crash costs one candidate. Records keep the
// results.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <random>
#include <set>

#include "tenter/tune.h"
#include "tune/records.h"

namespace tenter::tuning {

/// Tells the user's callback; or else, if standard error is a terminal, keeps one line there live.
class ProgressDisplay {
 public:
  /// For a search with these options.
  explicit ProgressDisplay(const TuneOptions& options)
      : options_(options), is_live_(!options.on_progress && isatty(STDERR_FILENO) == 1) {}
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() {
    if (is_shown_) std::fputs(kClearLine, stderr);
  }

  /// Shows `progress`.
  void update(const TuneProgress& progress) {
    if (options_.check_interrupt) options_.check_interrupt();
    if (options_.on_progress) options_.on_progress(progress);
    if (!is_live_) return;
    const std::optional<double>& best = progress.best_seconds;
    fmt::print(stderr, "{}tuning: {} of {} trials, best {}, {} failed, {:.0f} s left", kClearLine,
               progress.measured, options_.trials,
               best ? fmt::format("{:.4g} ms", *best * 1e3) : "none", progress.failed,
               progress.seconds_left);
    is_shown_ = true;
  }

  /// Writes a line that stays.
  void note(const std::string& text) const {
    if (is_live_) fmt::print(stderr, "{}{}\n", kClearLine, text);
  }

 private:
  static constexpr const char* kClearLine = "\r\x1b[K";

  const TuneOptions& options_;
  bool is_live_, is_shown_ = false;
};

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

/// A template.
using Template = std::function<Schedule(Trial&)>;

/// Runs a template. The record has a trace, or else the failure.
Record instantiate(const Template& make, Trial& trial, const std::vector<Tensor>& arguments);

/// What a search did.
struct SearchSummary {
  int measured = 0;
  std::string first_failure = {};
};

/// Measures what `proposer` picks, as far as `options` allow, and adds it all to `records`.
SearchSummary search(const Template& make, const Problem& problem, const TuneOptions& options,
                     Proposer& proposer, Records& records, ProgressDisplay& display);

}  // namespace tenter::tuning
