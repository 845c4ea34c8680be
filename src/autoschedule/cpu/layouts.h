// Layouts for a whole graph: which dimension of the tensors between its kernels lies innermost.
#pragma once

#include "autoschedule/cpu/rough_prices.h"
#include "autoschedule/dataflow.h"

namespace tenter::autoschedule::cpu {

/// The tensors that are better stored with another dimension last, as a network of convolutions
/// is with its channels. `as_written` has the prices with no layouts.
Layouts choose_layouts(const scheduling::State& schedule, const Dataflow& flow,
                       const Freedoms& freedoms, RoughPrices& as_written, const target::Core& core);

}  // namespace tenter::autoschedule::cpu
