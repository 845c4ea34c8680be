#include "autoschedule/knobs.h"

#include <fmt/core.h>

#include <numeric>

namespace tenter::autoschedule {
namespace {

// If there is a guide, it makes the choice, and the trial only records it.
int64_t choose_value(Trial& trial, size_t stage, std::string_view name, std::vector<int64_t> values,
                     const std::function<KnobOption(size_t)>& describe) {
  if (Guide* guide = Guide::present()) {
    std::vector<KnobOption> options;
    while (options.size() < values.size()) options.push_back(describe(options.size()));
    values = {values[guide->choose(stage, name, std::move(options))]};
  }
  return trial.choose(fmt::format("stage{}.{}", stage, name), std::move(values));
}

}  // namespace

int64_t choose_knob(Trial& trial, size_t stage, std::string_view name, int64_t usual,
                    std::vector<int64_t> others) {
  std::erase(others, usual);
  others.insert(others.begin(), usual);
  return choose_value(trial, stage, name, others,
                      [&](size_t place) { return KnobOption{std::to_string(others[place])}; });
}

size_t choose_rank(Trial& trial, size_t stage, std::string_view knob, size_t count,
                   const std::function<KnobOption(size_t rank)>& describe) {
  constexpr double kSlowdownOfARank = 0.02;  // where there is no price to go by
  std::vector<int64_t> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return static_cast<size_t>(choose_value(trial, stage, knob, ranks, [&](size_t rank) {
    if (describe) return describe(rank);
    return KnobOption{std::to_string(rank), 1 + kSlowdownOfARank * static_cast<double>(rank)};
  }));
}

}  // namespace tenter::autoschedule
