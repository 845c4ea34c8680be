// Memory safety: every access is proved in range, checked at the call, or refused.
#pragma once

#include "ir/arith/facts.h"
#include "ir/operation.h"

namespace tenter::ir {

/// The parts of `0 <= index < extent`, over every dimension, that `facts` do not prove.
Expr in_range(const std::vector<Expr>& indices, const Shape& shape, const arith::Facts& facts);

/// Whether `facts` and the guards inside `exprs` prove that each Read in them is in range.
bool proves_reads(const Tuple& exprs, const arith::Facts& facts);

/// `operation` with its reads and its destination made safe. One that is out of range for certain
/// is a DefinitionError; one that depends on sizes adds to `requirements`; any other that cannot be
/// proved gets a guard with a Fail.
Operation check_bounds(const Operation& operation, std::vector<Requirement>& requirements);

/// The same for the loads and stores of loop IR written by hand.
Function check_bounds(const Function& function);

}  // namespace tenter::ir
