// The list of all types, and questions about them.
#pragma once

#include "tenter/dtype.h"

namespace tenter::ir {

/// Every type. Exported C headers number them in this order, so a new one goes last.
inline constexpr DType kDTypes[] = {boolean, i8,  i16, i32,  i64, u8, u16,
                                    u32,     u64, f16, bf16, f32, f64};

/// Whether `dtype` is a signed integer.
constexpr bool is_signed(DType dtype) { return dtype.kind() == DType::Kind::Signed; }

/// The bits that the magnitude of an integer of this type needs, its lowest value aside.
constexpr int magnitude_bits(DType dtype) {
  if (dtype == boolean) return 1;
  return dtype.bits() - (is_signed(dtype) ? 1 : 0);
}

/// Whether `wide` holds every value of `narrow`, which has fewer bits and is no boolean.
constexpr bool holds_every(DType wide, DType narrow) {
  if (wide.bits() <= narrow.bits() || narrow == boolean) return false;
  return wide.is_float() || (narrow.is_integer() && (is_signed(wide) || !is_signed(narrow)));
}

}  // namespace tenter::ir
