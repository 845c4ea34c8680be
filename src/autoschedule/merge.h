// Rewrites that put more work in one loop nest, before stages are partitioned into kernels.
#pragma once

#include "autoschedule/dataflow.h"
#include "tenter/schedule.h"

namespace tenter::autoschedule {

/// Rebases each reduce axis that starts at an output index, so that rows share their terms, and
/// tightens each whose terms are filtered by a remainder, so that it steps over the rest.
void box_triangles(Schedule& schedule, const Freedoms& freedoms);

/// Moves each reduction into the map that is its only reader, if that reads each element once.
void fuse_epilogues(Schedule& schedule, const Freedoms& freedoms);

/// Computes outputs of one shape in one nest, if they read the same memory or each other.
void fuse_siblings(Schedule& schedule, const Freedoms& freedoms);

}  // namespace tenter::autoschedule
