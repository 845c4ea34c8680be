// A condition that is linear in a loop's variable, as a bound on that loop.
#pragma once

#include "ir/arith/linear.h"

namespace tenter::lowering {

/// The condition `stride * variable + rest >= 0`. The stride is not 0.
struct LoopBound {
  int64_t stride;
  Expr rest;

  /// Whether it holds in the early iterations, and not in the late ones.
  bool is_upper() const { return stride < 0; }
  /// The first iteration in which an upper bound fails, or a lower bound holds.
  Expr threshold() const { return is_upper() ? rest / -stride + 1 : -(rest / stride); }
  /// Shrinks [begin, end) to the iterations in which it holds.
  void narrow(Expr& begin, Expr& end) const {
    if (is_upper()) end = minimum(end, threshold());
    if (!is_upper()) begin = maximum(begin, threshold());
  }
};

/// `slack >= 0` as a bound on `variable`, if it is one. See `arith::slack`.
inline std::optional<LoopBound> loop_bound(const std::optional<Expr>& slack, const Var& variable) {
  const auto affine = slack ? arith::affine_in(*slack, variable) : std::nullopt;
  const int64_t stride = affine ? affine->stride.as_int().value_or(0) : 0;
  if (stride == 0) return {};
  return LoopBound{stride, affine->rest};
}

}  // namespace tenter::lowering
