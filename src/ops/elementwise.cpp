// Operators that compute each element from the elements at the same place.
#include <numbers>

#include "ops/common.h"
#include "support/exported.h"

namespace tenter::ops {
namespace {

Tensor combined(std::string_view op, const Tensor& a, const Tensor& b,
                const std::function<Expr(const Expr&, const Expr&)>& combine,
                const std::string& name) {
  const Checker check{op, {a.shape(), b.shape()}};
  check.require(combine != nullptr, "the function is empty.");
  return compute(
      check.broadcast(a.shape(), b.shape()),
      [&](const Indices& at) {
        return combine(a(broadcast_indices(a.shape(), at)), b(broadcast_indices(b.shape(), at)));
      },
      name);
}

}  // namespace

Tensor broadcast(const Tensor& a, const Tensor& b,
                 const std::function<Expr(const Expr&, const Expr&)>& combine,
                 const std::string& name) {
  return combined("broadcast", a, b, combine, name);
}

Tensor add(const Tensor& a, const Tensor& b, const std::string& name) {
  return combined("add", a, b, std::plus(), name);
}

Tensor subtract(const Tensor& a, const Tensor& b, const std::string& name) {
  return combined("subtract", a, b, std::minus(), name);
}

Tensor multiply(const Tensor& a, const Tensor& b, const std::string& name) {
  return combined("multiply", a, b, std::multiplies(), name);
}

Tensor divide(const Tensor& a, const Tensor& b, const std::string& name) {
  return combined("divide", a, b, std::divides(), name);
}

Tensor relu(const Tensor& x, const std::string& name) {
  return compute(x.shape(), [&](const Indices& at) { return maximum(x(at), 0); }, name);
}

Tensor gelu(const Tensor& x, const std::string& name) {
  Checker{"gelu"}.floats(x);
  return compute(
      x.shape(),
      [&](const Indices& at) {
        const Expr value = widen(x(at));
        return cast(x.dtype(), 0.5 * value * (1 + erf(value * (1 / std::numbers::sqrt2))));
      },
      name);
}

template <class>
Tensor silu(const Tensor& x, const std::string& name) {
  Checker{"silu"}.floats(x);
  return compute(
      x.shape(),
      [&](const Indices& at) { return cast(x.dtype(), widen(x(at)) * sigmoid(widen(x(at)))); },
      name);
}
template TENTER_EXPORTED Tensor silu<>(const Tensor&, const std::string&);

}  // namespace tenter::ops
