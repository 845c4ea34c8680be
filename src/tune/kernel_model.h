// Which setting of one kernel's knobs to measure next.
//
// The prices rank the settings. Measurements then correct them: the logarithm of a setting's time
// over the default's is taken to be that of its price, plus a weight for each trait that it has and
// the default lacks, less one for each the other way. A Kalman filter keeps the weights' means and
// covariance. Next comes the setting whose time could most plausibly be lowest, so the search
// starts at the top of the ranking, and leaves a family of settings once one of them is slow.
#pragma once

#include <random>
#include <set>

#include "autoschedule/guide.h"
#include "tenter/tune.h"

namespace tenter::tuning {

using autoschedule::KernelKnob;
using autoschedule::Picks;

/// What is known of one distinct kernel.
class KernelModel {
 public:
  /// `knobs` are as the default sketch met them.
  explicit KernelModel(std::vector<KernelKnob> knobs);

  /// A setting that has not been tried, and from now on counts as tried. None if all have been.
  std::optional<Picks> propose(Search search, std::mt19937_64& engine);
  /// Makes a setting count as tried, and returns whether it is new.
  bool mark(const Picks& picks) { return tried_.insert(picks).second; }
  /// Learns the time of a setting over the default's. `knobs` are as its sketch met them.
  void learn(const Picks& picks, double ratio, std::vector<KernelKnob> knobs);
  /// The same for a setting that comes from a record, or that failed.
  void learn(const Picks& picks, double ratio);

  /// Up to `count` settings that were faster than the default, fastest first.
  std::vector<Picks> fastest(size_t count) const;

 private:
  // A setting as the filter sees it.
  struct Features {
    double price = 0;                // the logarithm of its ratio
    std::map<size_t, double> terms;  // by weight
  };
  struct Measured {
    Picks picks;
    std::vector<KernelKnob> knobs;  // kept only for the fastest few
  };

  size_t weight_of(const std::string& trait, double spread);
  void add_option(Features& features, const std::vector<KernelKnob>& knobs, size_t knob,
                  size_t option, double sign);
  Features features_of(const std::vector<KernelKnob>& knobs);
  double lower_confidence_bound(const Features& features) const;
  std::optional<Picks> at_random(std::mt19937_64& engine);

  std::vector<KernelKnob> defaults_;
  std::multimap<double, Measured> measured_;  // by ratio, with the default
  std::set<Picks> tried_{Picks()};

  std::unordered_map<std::string, size_t> weights_;
  std::vector<double> means_;
  std::vector<std::vector<double>> covariance_;
};

}  // namespace tenter::tuning
