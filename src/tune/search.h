// The measuring part of tuning: try candidates, then time the best few against each other.
#pragma once

#include "tune/progress.h"
#include "tune/proposer.h"
#include "tune/records.h"

namespace tenter::tuning {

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
