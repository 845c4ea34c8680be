// Expressions over a function's sizes, evaluated at each call.
#pragma once

#include <span>

#include "ir/node.h"

namespace tenter::runtime {

/// An integer or boolean expression whose variables are sizes. Index arithmetic takes a few
/// nanoseconds and no memory; anything else goes through the constant folder.
class SizeFormula {
 public:
  /// `expr` as a function of `sizes`.
  SizeFormula(const Expr& expr, const std::vector<Var>& sizes);

  /// Its value, given one for each size. A boolean gives 0 or 1.
  int64_t operator()(std::span<const int64_t> sizes) const {
    if (steps_.size() != 1) return steps_.empty() ? fold(sizes) : run(sizes);
    return steps_[0].op == ir::Op::Variable ? sizes[steps_[0].leaf] : steps_[0].leaf;
  }

 private:
  struct Step {
    ir::Op op;
    uint8_t operands[3] = {};  // earlier steps
    int64_t leaf = 0;          // a constant, or the place of a size
  };
  int64_t run(std::span<const int64_t> sizes) const;
  int64_t fold(std::span<const int64_t> sizes) const;

  Expr expr_;
  std::vector<std::pair<Var, size_t>> places_;  // of the sizes that it uses
  std::vector<Step> steps_;                     // none if it must be folded
};

}  // namespace tenter::runtime
