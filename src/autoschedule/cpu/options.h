// The candidates of a CPU's kernel as the options of its knobs.
#pragma once

#include "autoschedule/cpu/candidate.h"
#include "autoschedule/guide.h"
#include "autoschedule/partition.h"

namespace tenter::autoschedule::cpu {

/// A nest, named by its tile, its loops and its copies.
KnobOption option_of_nest(const Candidate& nest);
/// A group's tiling, named by the root's tile.
KnobOption option_of_tiling(const Tiling& tiling);

/// Adds to `ranked` the nests of many more tiles of `spaces`, and the best of the other blocks,
/// orders and copies that were priced for each. The first stays first.
void add_runners_up(std::vector<Candidate>& ranked, const std::vector<Space>& spaces,
                    Setting setting);

}  // namespace tenter::autoschedule::cpu
