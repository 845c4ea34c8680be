// Random products of narrow types, and schedules that put them on the matrix units.
#pragma once

#include "fuzz/program.h"
#include "tenter/schedule.h"

namespace tenter::fuzz {

/// A batched product of whole numbers, with any transposition, window, init and epilogue.
/// For Hopper, more of its rows suit the copy engine, and some are of bytes.
Program make_product(const Genes& genes, bool for_hopper = false);

/// Tensorizes the program of `make_product`, with random tiles, warps, fetches and pipelines.
void schedule_product(Schedule& schedule, const Genes& genes);
/// The same with the steps for Hopper: at least one of warpgroups, a loader and persistent blocks.
void schedule_for_hopper(Schedule& schedule, const Genes& genes);

}  // namespace tenter::fuzz
