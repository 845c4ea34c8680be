// How each DType is held in registers, and conversions between them.
#include "codegen/llvm/casts.h"

#include <cmath>

#include "codegen/llvm/features.h"
#include "codegen/llvm/math.h"

namespace tenter::codegen {
namespace {

// What the exponent fields of f32 and f16 differ by, in an f32's bits.
constexpr int64_t kBiasGap = (127 - 15) << 23;

bool converts_f16(const ir::Machine& machine) {
  return !is_x86(machine) || has_feature(machine, "f16c");
}

Value from_f16(Value half, const ir::Machine& machine) {
  if (converts_f16(machine)) {
    return convert(LLVMFPExt, as_float(half), half.builder->float_type(32));
  }
  const Value bits = resize(half, 32, false);
  const Value size = bits & 0x7fff;
  const Value normal = (size << 13) + kBiasGap;
  const Value denormal = convert(LLVMSIToFP, size, half.builder->float_type(32)) * 0x1p-24;
  const Value finite = choose(size < 0x400, as_bits(denormal), normal);
  return as_float(choose(size >= 0x7c00, normal + kBiasGap, finite) | ((bits & 0x8000) << 16));
}

// `bits` without its `dropped` low bits, rounded to nearest, ties to even.
Value round_off(Value bits, int dropped) {
  return (bits + ((1 << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

Value to_f16(Value x, const ir::Machine& machine) {
  if (converts_f16(machine)) return as_bits(convert(LLVMFPTrunc, x, x.builder->float_type(16)));
  const Value size = magnitude(x);
  const Value normal = round_off(as_bits(size) - kBiasGap, 13);
  // Adding 1/2 rounds to a multiple of 2^-24, which is an f16 denormal's unit.
  const Value denormal = as_bits(size + 0.5) - as_bits(x.like(0.5));
  const Value special = choose(is_nan(x), normal.like(0x7e00), normal.like(0x7c00));
  const Value bits = choose(size < 0x1p16, choose(size < 0x1p-14, denormal, normal), special);
  return resize(bits | ((as_bits(x) >> 16) & 0x8000), 16, false);
}

Value to_bf16(Value x) {
  const Value bits = as_bits(x);
  return resize(choose(is_nan(x), (bits >> 16) | 0x40, round_off(bits, 16)), 16, false);
}

// An f64 as f32, with an odd last bit if anything was lost. Rounding that again to a narrower type
// gives what rounding once would.
Value round_to_odd(Value x) {
  const Value nearest = convert(LLVMFPTrunc, x, x.builder->float_type(32));
  const Value back = convert(LLVMFPExt, nearest, x.element());
  const Value toward_zero = as_bits(nearest) - resize(magnitude(back) > magnitude(x), 32, false);
  return as_float(toward_zero | resize(compare(LLVMRealONE, back, x), 32, false));
}

// Likewise: a 64-bit integer, changed so that f64 holds it exactly.
Value round_to_odd(Value x, DType dtype) {
  const Value is_exact = equal((is_signed(dtype) ? choose(x < 0, -x, x) : x) >> 53, 0);
  return choose(is_exact, x, (x | ((x & 0x7ff) + 0x7ff)) & ~int64_t{0x7ff});
}

Value to_narrow_float(Value value, DType from, DType to, const ir::Machine& machine) {
  // Every integer in the range of f16 is exact in f32.
  const bool rounds_twice = from == f64 || (to == bf16 && from.is_integer() && from.bits() > 16);
  if (rounds_twice && from.is_integer() && from.bits() == 64) value = round_to_odd(value, from);
  const Value single = rounds_twice ? round_to_odd(emit_cast(value, from, f64, machine))
                                    : emit_cast(value, from, f32, machine);
  return to == f16 ? to_f16(single, machine) : to_bf16(single);
}

// LLVM's own saturating casts leave vector code on x86.
Value to_integer(Value x, DType to) {
  const int value_bits = to.bits() - (is_signed(to) ? 1 : 0);
  const double end = std::ldexp(1, value_bits);
  const double low = is_signed(to) ? -end : 0;
  const double high =
      x.bits() == 32 ? std::nextafter(static_cast<float>(end), 0.0F) : std::nextafter(end, 0.0);
  Value inside = choose(x > low, x, x.like(low));
  inside = choose(inside < high, inside, x.like(high));

  const LLVMOpcode opcode = value_bits % 32 == 0 ? LLVMFPToUI : LLVMFPToSI;
  Value whole = convert(opcode, inside, x.builder->int_type(to.bits() == 64 ? 64 : 32));
  if (end - high > 1) whole = choose(x >= end, whole.like(~0ULL >> (64 - value_bits)), whole);
  whole = choose(is_nan(x), whole.like(0), whole);
  return resize(whole, to.bits(), false);
}

}  // namespace

LLVMTypeRef memory_type(Builder& builder, DType dtype) {
  return dtype == f32 || dtype == f64 ? builder.float_type(dtype.bits())
                                      : builder.int_type(dtype.bits());
}

Value emit_cast(Value value, DType from, DType to, const ir::Machine& machine) {
  if (from == to) return value;
  if (from == f16) return emit_cast(from_f16(value, machine), f32, to, machine);
  if (from == bf16) return emit_cast(as_float(resize(value, 32, false) << 16), f32, to, machine);
  if (is_narrow_float(to)) return to_narrow_float(value, from, to, machine);
  if (to == boolean) return ~equal(value, 0);
  if (to.is_integer()) {
    return from.is_float() ? to_integer(value, to) : resize(value, to.bits(), is_signed(from));
  }
  LLVMTypeRef type = memory_type(*value.builder, to);
  if (from.is_float()) return convert(to == f64 ? LLVMFPExt : LLVMFPTrunc, value, type);
  return convert(is_signed(from) ? LLVMSIToFP : LLVMUIToFP, value, type);
}

}  // namespace tenter::codegen
