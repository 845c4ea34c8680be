// Which stages the tensor copy engine can fill.
#pragma once

#include "ir/arith/facts.h"

namespace tenter::lowering {

/// Loops of constant extent, one right inside another, and what stands in the innermost.
struct PerfectNest {
  /// Takes `root` apart.
  explicit PerfectNest(const ir::Stmt& root);

  std::vector<ir::For> loops;
  ir::Stmt body;
};

/// `nest` as a BoxCopy, with no slot or body yet, if the engine can do it for some arrays. Where
/// the buffer is larger than the loops, the box is too.
std::optional<ir::BoxCopy> find_box(const PerfectNest& nest, const arith::Facts& facts);

}  // namespace tenter::lowering
