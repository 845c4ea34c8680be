// Random products and convolutions of narrow types, for the matrix instructions of CPUs.
#pragma once

#include "fuzz/program.h"
#include "tenter/schedule.h"
#include "tenter/target.h"

namespace tenter::fuzz {

/// A CPU of each kind of matrix instruction, by `number`.
Target narrow_target(uint64_t number);

/// Any mix of types that `target` has an instruction for, with extreme values and ragged sizes.
/// For an `automatic` schedule, also types that it has none for, convolutions and quantised layers.
Program make_narrow_product(const Genes& genes, const Target& target, bool automatic);

/// Tensorizes that program, with a random tile, blocks, copies and layouts.
void schedule_narrow_product(Schedule& schedule, const Genes& genes, const Target& target);

}  // namespace tenter::fuzz
