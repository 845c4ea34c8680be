// Random uses of every schedule primitive. Most are plausible, and a few are wild.
#pragma once

#include "fuzz/choices.h"
#include "tenter/schedule.h"

namespace tenter::fuzz {

/// The genes of a sequence of moves, mostly in the order that a person would take them.
std::vector<Genes> move_genes(std::mt19937_64& engine);

/// The genes of one move that carries a prefix.
Genes carry_genes(std::mt19937_64& engine);

/// Brings readers into some scans, and on a CPU cuts them into tiles. It comes before the moves.
void arrange_scans(Schedule& schedule, const std::vector<Genes>& cuts, bool is_gpu);
/// Makes each move on `schedule`, passing over those that are refused.
void schedule_for_cpu(Schedule& schedule, const std::vector<Genes>& moves);
/// The same, and on the way gives each stage a launch, or a place in another's, from `launches`.
void schedule_for_gpu(Schedule& schedule, const std::vector<Genes>& moves,
                      const std::vector<Genes>& launches, bool for_hopper = false);

}  // namespace tenter::fuzz
