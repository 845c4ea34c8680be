// Copies in which each lane reads or writes a short row of elements, by vectors and shuffles.
#pragma once

#include "codegen/llvm/expressions.h"

namespace tenter::codegen {

/// The rows that the lanes of a Store read or write: one column for each of its writes.
struct Rows {
  ir::Buffer buffer;
  Expr first;   ///< the index of the first lane's row
  Expr stride;  ///< from one lane's row to the next
  int64_t columns;
};

/// The rows that `store` writes, if it only copies, to two or more consecutive elements a lane.
std::optional<Rows> rows_written(const ir::Store& store, const Var& lane);
/// Whether such rows are stored as whole vectors, one after the other.
bool is_one_run(const Rows& rows);

/// Emits `store`, if it copies to or from rows in lanes that all run, and says whether it did.
bool emit_transpose(const ir::Store& store, const Lanes& lanes, Expressions& exprs,
                    const target::Machine& machine);

}  // namespace tenter::codegen
