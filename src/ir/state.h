// What `update` and `in_place` are made of.
//
// An update is a scatter that starts from its base, and whose terms replace the elements of a box.
// An output in place is a copy of its value that names the placeholder it overwrites. No schedule
// stores that copy: lower/in_place.h finds the value a place in the placeholder's array.
#pragma once

#include "ir/operation.h"

namespace tenter::ir {

/// Where the box begins, if a scatter is an update. No two of its points then meet. The start along
/// a dimension may use earlier axes, as where a gradient stacks the updates of a scan's steps.
std::optional<Tuple> start_of_box(const Reduction& points, const Tuple& destination);

/// The tensor whose stage computes `output`: itself, or the value of an output in place.
Tensor value_of(const Tensor& output);

}  // namespace tenter::ir
