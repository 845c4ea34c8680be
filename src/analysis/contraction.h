// Sums of products of two operands: matrix products, batched or not, and convolutions.
#pragma once

#include <array>

#include "ir/definition.h"
#include "target/matrix_unit.h"

namespace tenter::analysis {

/// `result[batch, rows, columns] = sum over terms of left[batch, rows, terms] * right[batch,
/// columns, terms]`, where the operands may be indexed by any functions of those axes.
struct Contraction {
  std::array<Expr, 2> operands;  ///< left and right: Reads or Loads, each in its own type
  DType accumulator;             ///< to which both are cast, if need be
  ir::ExprSet batch = {}, rows = {}, columns = {}, terms = {};
  bool is_rectangular = true;  ///< whether every element sums the same terms

  /// The matrix instruction of so many lanes for its types, on whatever chip has it; or null.
  const target::MatrixUnit* matrix_unit(int64_t lanes = target::kWarp) const;
  /// The types of its operands.
  std::array<DType, 2> types() const { return {operands[0].dtype(), operands[1].dtype()}; }
};

/// The two sides of a product, each without the casts that only widen it.
std::optional<std::array<Expr, 2>> factors_of(const Expr& term);
/// A stage as a contraction, if it is one.
std::optional<Contraction> find_contraction(const ir::Definition& definition);
/// Whether the elements in each aligned cube of this side all reduce over the same points.
bool has_terms_by_blocks(const ir::Definition& definition, int64_t side);
/// If `term` is a product: the contraction that sums it over `terms`, at each point of `spatial`.
std::optional<Contraction> find_contraction(const Expr& term, const Tuple& spatial,
                                            const Tuple& terms);

}  // namespace tenter::analysis
