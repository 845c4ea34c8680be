// How the operands of matrix units lie in shared memory.
#pragma once

#include "ir/arith/facts.h"

namespace tenter::lowering {

/// Collects how the tiles of one kernel read their operands, and then lays those out to suit.
class OperandLayouts {
 public:
  /// For the tiles of `kernel`.
  explicit OperandLayouts(const ir::Stmt& kernel);

  /// Notes that `unit` reads `factor` over the loops `side` and `depth`. If it cannot, says why.
  [[nodiscard]] std::optional<std::string> note(const target::MatrixUnit& unit, const Expr& factor,
                                                const ir::For& side, const ir::For& depth,
                                                const arith::Facts& facts);
  /// `kernel` with each operand swizzled, and grown to hold its spare rows, columns and terms.
  ir::Stmt apply(ir::Stmt kernel) const;

 private:
  struct Operand {
    ir::Buffer buffer;
    Shape shape;
    int64_t panel_bytes = 0;  // the widest that suits each reader; 0 for no panels
  };
  Operand& operand_of(const ir::Buffer& buffer);

  std::vector<Operand> operands_;
  std::vector<ir::Buffer> bulk_;  // those that the copy engine may fill
};

}  // namespace tenter::lowering
