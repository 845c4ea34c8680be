// The list of all types.
#pragma once

#include "tenter/dtype.h"

namespace tenter::ir {

/// Every type. Exported C headers number them in this order, so a new one goes last.
inline constexpr DType kDTypes[] = {boolean, i8,  i16, i32,  i64, u8, u16,
                                    u32,     u64, f16, bf16, f32, f64};

}  // namespace tenter::ir
