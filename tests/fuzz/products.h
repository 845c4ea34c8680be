// Random half-precision products, and schedules that put them on the matrix units.
#pragma once

#include "fuzz/program.h"
#include "tenter/schedule.h"

namespace tenter::fuzz {

/// A batched product of whole numbers, with any transposition, window, init and epilogue.
Program make_product(const Genes& genes);

/// Tensorizes the program of `make_product`, with random tiles, warps, fetches and pipelines.
void schedule_product(Schedule& schedule, const Genes& genes);

}  // namespace tenter::fuzz
