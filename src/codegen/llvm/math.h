// Elementary functions of f32 and f64 as inline code, the same for scalars and vectors.
#pragma once

#include "codegen/llvm/builder.h"

namespace tenter::codegen {

/// The magnitude.
inline Value magnitude(Value x) { return intrinsic("llvm.fabs", {x}); }
/// e to the power x.
Value emit_exp(Value x);
/// The natural logarithm.
Value emit_log(Value x);
/// The hyperbolic tangent.
Value emit_tanh(Value x);
/// The error function.
Value emit_erf(Value x);
/// The sine.
Value emit_sin(Value x);
/// The cosine.
Value emit_cos(Value x);

}  // namespace tenter::codegen
