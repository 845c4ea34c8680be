// Picks the knobs to try next. It knows nothing of schedules, only knobs and their times.
#pragma once

#include <random>
#include <set>

#include "tenter/tune.h"

namespace tenter::tuning {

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
