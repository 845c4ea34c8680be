// The rule by which argmax and argmin choose between two points.
#pragma once

#include "ir/node.h"

namespace tenter::ir {

/// Whether `a` rather than `b` is the Max or Min. The earlier stays unless it is beaten, and a NaN
/// beats any number. Lowering drops an `is_earlier` of the form `i <= j` where it knows the order.
inline Expr wins_over(Op op, const Expr& a, const Expr& b, const Expr& is_earlier) {
  const auto holds_off = [&](const Expr& x, const Expr& y) {
    return (op == Op::Max ? x >= y : x <= y) || isnan(x);
  };
  return select(is_earlier, holds_off(a, b), !holds_off(b, a));
}

}  // namespace tenter::ir
