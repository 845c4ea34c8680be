// Rewrites that put more work in one loop nest, before stages are partitioned into kernels.
#pragma once

#include "autoschedule/dataflow.h"
#include "tenter/schedule.h"

namespace tenter::autoschedule {

/// Boxes each reduce axis that starts at an output index and so hides which terms rows share, and
/// tightens each of which a test of a remainder leaves out most terms.
void box_triangles(Schedule& schedule, const Freedoms& freedoms);

/// Moves each reduction into the map that is its only reader, if that reads each element once.
void fuse_epilogues(Schedule& schedule, const Freedoms& freedoms);

/// Computes outputs of one shape in one nest, if they read the same memory or each other.
void fuse_siblings(Schedule& schedule, const Freedoms& freedoms);

}  // namespace tenter::autoschedule
