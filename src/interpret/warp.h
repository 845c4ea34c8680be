// What a WarpOp computes.
#pragma once

#include "interpret/calculator.h"
#include "ir/stmt.h"

namespace tenter::interpret {

/// The threads in a warp.
constexpr int kLanes = 32;

/// For each lane, its run of elements of one operand.
using Runs = std::array<std::vector<Value>, kLanes>;

/// The length of each run of an operand that `op` reads; 0 if it only writes it.
int elements_read(const ir::WarpOp& op, size_t operand);

/// What `op` writes to its first operand.
Runs run_warp_op(const ir::WarpOp& op, const std::vector<Runs>& operands);

}  // namespace tenter::interpret
