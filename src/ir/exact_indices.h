// Indices that a user works out in floats, such as a resize's `floor((x + 0.5) * scale)`.
#pragma once

#include "ir/definition.h"

namespace tenter::ir {

/// `definition` with each such index of one axis in integers, where that is the same at every
/// position along the axis. Bounds, strides and periods can then be read off it.
Definition with_exact_indices(const Definition& definition);

}  // namespace tenter::ir
