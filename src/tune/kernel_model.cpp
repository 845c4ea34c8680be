#include "tune/kernel_model.h"

#include <algorithm>
#include <cmath>

namespace tenter::tuning {
namespace {

// Standard deviations of a logarithm of a time.
constexpr double kSpreadOfATrait = 0.05;    // what one trait adds that its price misses
constexpr double kSpreadOfThePrices = 0.4;  // of the factor by which prices overstate differences
constexpr double kSpreadOfASetting = 0.03;  // what no trait explains, with the timer's noise
// How much slower than this a setting is says little about the others.
constexpr double kWorstRatio = 2;
constexpr size_t kSettingsToVary = 3;

std::string_view kind_of(const KernelKnob& knob) {
  return std::string_view(knob.name).substr(knob.name.find('.'));
}

// The logarithm of what one option does to the price of the kernel. Each stage's nest is a part of
// that price.
double log_slowdown(const std::vector<KernelKnob>& knobs, size_t knob, size_t option) {
  const std::vector<autoschedule::KnobOption>& options = knobs[knob].options;
  double whole = 0;
  for (const KernelKnob& other : knobs)
    whole += kind_of(other) == kind_of(knobs[knob]) ? other.options[0].cycles : 0;
  const double slowdown = std::log1p((options[option].cycles - options[0].cycles) / whole);
  return std::isfinite(slowdown) ? slowdown : 0;
}

}  // namespace

KernelModel::KernelModel(std::vector<KernelKnob> knobs) : defaults_(std::move(knobs)) {
  measured_.emplace(1, Measured{{}, defaults_});
  weight_of("", kSpreadOfThePrices);
}

size_t KernelModel::weight_of(const std::string& trait, double spread) {
  const auto [weight, is_new] = weights_.try_emplace(trait, means_.size());
  if (!is_new) return weight->second;
  means_.push_back(0);
  for (std::vector<double>& row : covariance_) row.push_back(0);
  covariance_.emplace_back(means_.size()).back() = spread * spread;
  return weight->second;
}

void KernelModel::add_option(Features& features, const std::vector<KernelKnob>& knobs, size_t knob,
                             size_t option, double sign) {
  const double price = sign * log_slowdown(knobs, knob, option);
  features.price += price;
  features.terms[0] += price;
  const auto& [name, cycles, traits] = knobs[knob].options[option];
  for (const std::string& trait : traits.empty() ? std::vector{name} : traits) {
    const size_t weight = weight_of(knobs[knob].name + ' ' + trait, kSpreadOfATrait);
    if ((features.terms[weight] += sign) == 0) features.terms.erase(weight);
  }
}

KernelModel::Features KernelModel::features_of(const std::vector<KernelKnob>& knobs) {
  Features features;
  for (size_t knob = 0; knob < knobs.size(); ++knob)
    add_option(features, knobs, knob, knobs[knob].chosen, 1);
  for (size_t knob = 0; knob < defaults_.size(); ++knob)
    add_option(features, defaults_, knob, 0, -1);
  return features;
}

// Its expected logarithm of a ratio, less one standard deviation.
double KernelModel::lower_confidence_bound(const Features& features) const {
  double mean = features.price, variance = kSpreadOfASetting * kSpreadOfASetting;
  for (const auto& [row, a] : features.terms) {
    mean += a * means_[row];
    for (const auto& [column, b] : features.terms) variance += a * b * covariance_[row][column];
  }
  return mean - std::sqrt(variance);
}

void KernelModel::learn(const Picks& picks, double ratio, std::vector<KernelKnob> knobs) {
  const Features features = features_of(knobs);
  double error = std::log(std::min(ratio, kWorstRatio)) - features.price;
  double variance = kSpreadOfASetting * kSpreadOfASetting;
  std::vector<double> gain(means_.size());
  for (const auto& [row, term] : features.terms) {
    error -= term * means_[row];
    for (size_t at = 0; at < gain.size(); ++at) gain[at] += term * covariance_[row][at];
  }
  for (const auto& [row, term] : features.terms) variance += term * gain[row];
  for (size_t row = 0; row < gain.size(); ++row) {
    if (gain[row] == 0) continue;
    means_[row] += gain[row] * error / variance;
    for (size_t at = 0; at < gain.size(); ++at)
      covariance_[row][at] -= gain[row] * gain[at] / variance;
  }

  tried_.insert(picks);
  measured_.emplace(ratio, Measured{picks, std::move(knobs)});
  for (size_t rank = 0; auto& [its_ratio, setting] : measured_) {
    if (++rank > kSettingsToVary && !setting.picks.empty()) setting.knobs = {};
  }
}

// The default's knobs stand in for its own, which only a sketch would tell.
void KernelModel::learn(const Picks& picks, double ratio) {
  std::vector<KernelKnob> knobs = defaults_;
  size_t found = 0;
  for (auto& [name, options, chosen] : knobs) {
    if (!picks.contains(name)) continue;
    const auto option = std::ranges::find(options, picks.at(name), &autoschedule::KnobOption::name);
    if (option == options.end()) continue;
    chosen = static_cast<size_t>(option - options.begin());
    ++found;
  }
  if (found == picks.size()) return learn(picks, ratio, std::move(knobs));
  tried_.insert(picks);
  measured_.emplace(ratio, Measured{picks, {}});
}

std::optional<Picks> KernelModel::propose(Search search, std::mt19937_64& engine) {
  if (search == Search::Random) return at_random(engine);
  std::optional<Picks> best;
  double least = HUGE_VAL;
  // Each setting that differs from one of the fastest, or from the default, in one knob.
  for (const auto& [ratio, parent] : measured_) {
    if (parent.knobs.empty()) continue;
    const Features own = features_of(parent.knobs);
    for (size_t knob = 0; knob < parent.knobs.size(); ++knob) {
      const auto& [name, options, chosen] = parent.knobs[knob];
      for (size_t option = 0; option < options.size(); ++option) {
        Features features = own;
        add_option(features, parent.knobs, knob, chosen, -1);
        add_option(features, parent.knobs, knob, option, 1);
        const double bound = lower_confidence_bound(features);
        if (bound >= least) continue;
        Picks picks = parent.picks;
        picks[name] = options[option].name;
        if (option == 0) picks.erase(name);
        if (tried_.contains(picks)) continue;
        best = std::move(picks);
        least = bound;
      }
    }
  }
  if (best) mark(*best);
  return best;
}

std::optional<Picks> KernelModel::at_random(std::mt19937_64& engine) {
  constexpr int kMostRepeats = 100;
  for (int repeats = 0; repeats < kMostRepeats; ++repeats) {
    Picks picks;
    for (const KernelKnob& knob : defaults_) {
      const size_t option = engine() % knob.options.size();
      if (option != 0) picks.emplace(knob.name, knob.options[option].name);
    }
    if (mark(picks)) return picks;
  }
  return std::nullopt;
}

std::vector<Picks> KernelModel::fastest(size_t count) const {
  std::vector<Picks> settings;
  for (const auto& [ratio, setting] : measured_) {
    if (ratio < 1 && settings.size() < count) settings.push_back(setting.picks);
  }
  return settings;
}

}  // namespace tenter::tuning
