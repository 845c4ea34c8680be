// Shares the loops around a matrix unit's sums, such as an epilogue's, among its lanes.
#pragma once

#include "ir/arith/facts.h"
#include "target/matrix_unit.h"

namespace tenter::lowering {

/// A Local buffer whose elements are distributed among the lanes, as a unit's accumulator is.
struct Distributed {
  ir::Buffer buffer;
  std::array<size_t, 2> dimensions;  ///< those of the rows and of the columns
};

/// `kernel` with each loop over the rows or columns of `sums` shared among the lanes, so that each
/// touches only the elements that it holds. Local buffers written there are distributed in turn.
ir::Stmt distribute_to_lanes(const ir::Stmt& kernel, const std::string& name,
                             const arith::Facts& facts, const target::MatrixUnit& unit,
                             std::vector<Distributed> sums);

}  // namespace tenter::lowering
