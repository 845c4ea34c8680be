// Answers a template's questions.
#include "tenter/trial.h"

#include <algorithm>
#include <bit>

#include "autoschedule/numbers.h"
#include "support/errors.h"

namespace tenter {
namespace {

constexpr int64_t kLargestFactor = 1 << 16;

// The divisors of `extent`, and 2^k and 3 * 2^k as far as the first power that covers it.
std::vector<int64_t> factor_options(int64_t extent, int64_t largest) {
  const int64_t cover = autoschedule::next_power_of_two(extent);
  std::vector<int64_t> options = {1};
  for (int64_t factor = 2; factor <= std::min({cover, largest, kLargestFactor}); ++factor) {
    const bool is_round = factor >> std::countr_zero(static_cast<uint64_t>(factor)) <= 3;
    if (is_round || extent % factor == 0) options.push_back(factor);
  }
  return options;
}

}  // namespace

int64_t Trial::choose(const std::string& knob, std::vector<int64_t> options) {
  if (options.empty())
    refuse<ArgumentError>("the knob {} has no options. Give it one or more", knob);
  const auto [asked, is_new] = options_.try_emplace(knob, options);
  if (!is_new && asked->second != options) {
    refuse<ArgumentError>("the knob {} is asked for twice, with different options. Use two names",
                          knob);
  }
  const int64_t wanted = wanted_.contains(knob) ? wanted_.at(knob) : options[0];
  return knobs_[knob] = std::ranges::min(options, {}, [&](int64_t option) {
           return static_cast<uint64_t>(std::max(option, wanted)) - std::min(option, wanted);
         });
}

void Trial::choose_factors(const std::string& knob, const Axis& axis, int64_t largest,
                           std::span<int64_t> chosen) {
  int64_t left = std::max<int64_t>(axis.extent().as_int().value_or(kLargestFactor), 1);
  for (size_t at = chosen.size(); at-- > 0;) {
    chosen[at] = choose(fmt::format("{}.{}", knob, at), factor_options(left, largest));
    left = autoschedule::ceil_div(left, chosen[at]);
  }
}

}  // namespace tenter
