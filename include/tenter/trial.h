// The knobs of a schedule template. docs/tuning.md shows how to write one.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "tenter/expr.h"

#pragma GCC visibility push(default)
namespace tenter {

/// A value for each of a template's knobs, by name.
using Knobs = std::map<std::string, int64_t>;

/// One setting of a template's knobs. The tuner learns what it may try from what is asked here.
class Trial {
 public:
  /// Gives each knob the option nearest to its `wanted` value, or else its first option.
  explicit Trial(Knobs wanted = {}) : wanted_(std::move(wanted)) {}

  /// One of `options`, of which the first is the default. They may depend on earlier knobs.
  int64_t choose(const std::string& knob, std::vector<int64_t> options);

  /// Factors for `Stage::split`, each at most `largest` and 1 by default: divisors of the extent
  /// that the inner factors leave, and round numbers that need not divide it. They are the knobs
  /// `knob.0`, `knob.1` and so on.
  template <size_t N>
  std::array<int64_t, N> factors(const std::string& knob, const Axis& axis,
                                 int64_t largest = 1024) {
    std::array<int64_t, N> chosen{};
    choose_factors(knob, axis, largest, chosen);
    return chosen;
  }

  /// The answers so far.
  const Knobs& knobs() const { return knobs_; }
  /// The options of each knob that was asked for.
  const std::map<std::string, std::vector<int64_t>>& options() const { return options_; }

 private:
  void choose_factors(const std::string& knob, const Axis& axis, int64_t largest,
                      std::span<int64_t> chosen);

  Knobs wanted_, knobs_;
  std::map<std::string, std::vector<int64_t>> options_;
};

}  // namespace tenter
#pragma GCC visibility pop
