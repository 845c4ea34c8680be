// The meaning of each cast and each arithmetic Op, in instructions.
#include "codegen/llvm/arithmetic.h"

#include <bit>
#include <cmath>
#include <optional>

#include "codegen/llvm/approximation.h"
#include "codegen/llvm/math.h"
#include "ir/dtypes.h"
#include "support/errors.h"

namespace tenter::codegen {
namespace {

using ir::Op;

std::optional<double> real_constant(Value x) {
  LLVMBool is_inexact = false;
  if (!LLVMIsAConstantFP(x.ref)) return std::nullopt;
  return LLVMConstRealGetDouble(x.ref, &is_inexact);
}

// Gives a NaN if either is one, and `a` on a tie. Each `choose` on a strict comparison of its own
// arms is one instruction.
Value float_extreme(Op op, Value a, Value b) {
  const auto beats = [&](Value x, Value y) { return op == Op::Max ? x > y : x < y; };
  const auto known_a = real_constant(a);
  const auto known_b = real_constant(b);
  if (known_b && !std::isnan(*known_b)) return choose(beats(b, a), b, a);
  if (known_a && !std::isnan(*known_a)) return choose(op == Op::Max ? a >= b : a <= b, a, b);
  const Value best = choose(beats(b, a), b, a);
  // Unfrozen, LLVM would merge the two choices into one, and then branch on it.
  if (best.lanes() == 0) return choose(is_nan(b), b, freeze(best));
  // A lane of ones is a NaN, and an `or` is quicker than a blend.
  return as_float(as_bits(best) | resize(is_nan(b), b.bits(), true));
}

// C's fmod, which is a call for each lane unless the quotients are whole numbers that a float
// holds.
Value truncated_remainder(Value a, Value b) {
  const auto by_call = [&] { return binary(LLVMFRem, a, b); };
  if (!a.builder->has_fma()) return by_call();
  const Value dividend = magnitude(a), divisor = magnitude(b);
  const Value quotient = dividend / divisor;
  const auto in_lanes = [&] {
    // This is exact, though the division may have rounded up to a whole number.
    const Value rest = mul_add(-intrinsic("llvm.floor", {quotient}), divisor, dividend);
    return with_sign_of(a, choose(rest < 0, rest + divisor, rest));
  };
  const Value is_hard = (quotient >= std::ldexp(1, mantissa_bits(a))) | equal(divisor, kInfinity);
  // An operand may be a padding lane.
  return a.builder->branch(all_lanes(~freeze(is_hard)), in_lanes, by_call, Odds::Usual);
}

// Takes the sign of `b`.
Value float_remainder(Value a, Value b) {
  const Value rest = truncated_remainder(a, b);
  return choose(equal(rest, 0), with_sign_of(b, b.like(0)),
                choose((rest < 0) ^ (b < 0), rest + b, rest));
}

Value float_operation(Op op, Value a, Value b) {
  switch (op) {
    case Op::Abs: return magnitude(a);
    case Op::Floor: return intrinsic("llvm.floor", {a});
    case Op::Ceil: return intrinsic("llvm.ceil", {a});
    case Op::Round: return intrinsic("llvm.rint", {a});
    case Op::Sqrt: return intrinsic("llvm.sqrt", {a});
    case Op::Exp: return emit_exp(a);
    case Op::Log: return emit_log(a);
    case Op::Tanh: return emit_tanh(a);
    case Op::Erf: return emit_erf(a);
    case Op::Sin: return emit_sin(a);
    case Op::Cos: return emit_cos(a);
    case Op::Expm1: return emit_expm1(a);
    case Op::Log1p: return emit_log1p(a);
    case Op::Erfc: return emit_erfc(a);
    case Op::Sigmoid: return emit_sigmoid(a);
    case Op::Softplus: return emit_softplus(a);
    case Op::Tan: return emit_tan(a);
    case Op::Asin: return emit_asin(a);
    case Op::Acos: return emit_acos(a);
    case Op::Atan: return emit_atan2(a, a.like(1));
    case Op::Sinh: return emit_sinh(a);
    case Op::Cosh: return emit_cosh(a);
    case Op::Atan2: return emit_atan2(a, b);
    case Op::Pow: return emit_pow(a, b);
    case Op::Div: return a / b;
    case Op::Mod: return float_remainder(a, b);
    case Op::Min:
    case Op::Max: return float_extreme(op, a, b);
    case Op::Lt: return a < b;
    case Op::Le: return a <= b;
    default: internal_error("not an operation on floats");
  }
}

// All ones where `x` is negative.
Value sign_mask(Value x) { return binary(LLVMAShr, x, x.like(x.bits() - 1)); }

Value divide_by_positive(Op op, Value a, int64_t divisor) {
  const auto size = static_cast<uint64_t>(divisor);
  if (std::has_single_bit(size)) {
    return op == Op::Div ? binary(LLVMAShr, a, a.like(std::countr_zero(size))) : a & (divisor - 1);
  }
  // For a negative `a`, the floor of a / d is ~(~a / d).
  const Value sign = sign_mask(a);
  const Value quotient = binary(LLVMUDiv, a ^ sign, a.like(divisor)) ^ sign;
  return op == Op::Div ? quotient : a - quotient * divisor;
}

Value divide(Op op, DType dtype, Value a, Value b) {
  const Value zero = a.like(0);
  if (!ir::is_signed(dtype)) {
    const Value divisor = choose(equal(b, 0), b.like(1), b);
    return choose(equal(b, 0), zero, binary(op == Op::Div ? LLVMUDiv : LLVMURem, a, divisor));
  }
  if (LLVMIsAConstantInt(b.ref) && LLVMConstIntGetSExtValue(b.ref) > 0) {
    return divide_by_positive(op, a, LLVMConstIntGetSExtValue(b.ref));
  }
  // Dividing by 0 or -1 can trap, and for both the quotient is a * b.
  const Value can_trap = compare(LLVMIntULE, b + 1, b.like(1));
  const Value divisor = choose(can_trap, b.like(1), b);
  const Value truncated = binary(LLVMSDiv, a, divisor);
  const Value rest = a - truncated * divisor;
  const Value rounded_up = ~equal(rest, 0) & ((rest ^ divisor) < 0);
  if (op == Op::Mod) return choose(rounded_up, rest + divisor, rest);
  return choose(can_trap, a * b, truncated - resize(rounded_up, a.bits(), false));
}

Value shift(Op op, DType dtype, Value a, Value count) {
  const Value last = count.like(a.bits() - 1);
  const Value in_range = compare(LLVMIntULE, count, last);
  count = choose(in_range, count, last);
  if (op == Op::Shr && ir::is_signed(dtype)) return binary(LLVMAShr, a, count);
  return choose(in_range, op == Op::Shl ? a << count : a >> count, a.like(0));
}

Value integer_operation(Op op, DType dtype, Value a, Value b) {
  const LLVMIntPredicate less = ir::is_signed(dtype) ? LLVMIntSLT : LLVMIntULT;
  switch (op) {
    case Op::Not: return ~a;
    case Op::Abs: return choose(compare(less, a, a.like(0)), -a, a);
    case Op::Floor:
    case Op::Ceil:
    case Op::Round: return a;
    case Op::Div:
    case Op::Mod: return divide(op, dtype, a, b);
    case Op::Min: return choose(compare(less, a, b), a, b);
    case Op::Max: return choose(compare(less, a, b), b, a);
    case Op::And: return a & b;
    case Op::Or: return a | b;
    case Op::Xor: return a ^ b;
    case Op::Shl:
    case Op::Shr: return shift(op, dtype, a, b);
    case Op::Lt: return compare(less, a, b);
    case Op::Le: return compare(ir::is_signed(dtype) ? LLVMIntSLE : LLVMIntULE, a, b);
    default: internal_error("not an operation on integers");
  }
}

// What the exponent fields of f32 and f16 differ by, in an f32's bits.
constexpr int64_t kBiasGap = (127 - 15) << 23;

bool converts_f16(const target::Machine& machine) {
  return !target::is_x86(machine) || target::has_feature(machine, "f16c");
}

Value from_f16(Value half, const target::Machine& machine) {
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

Value to_f16(Value x, const target::Machine& machine) {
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
  const Value is_exact = equal((ir::is_signed(dtype) ? choose(x < 0, -x, x) : x) >> 53, 0);
  return choose(is_exact, x, (x | ((x & 0x7ff) + 0x7ff)) & ~int64_t{0x7ff});
}

Value to_narrow_float(Value value, DType from, DType to, const target::Machine& machine) {
  // Every integer in the range of f16 is exact in f32.
  const bool rounds_twice = from == f64 || (to == bf16 && from.is_integer() && from.bits() > 16);
  if (rounds_twice && from.is_integer() && from.bits() == 64) value = round_to_odd(value, from);
  const Value single = rounds_twice ? round_to_odd(emit_cast(value, from, f64, machine))
                                    : emit_cast(value, from, f32, machine);
  return to == f16 ? to_f16(single, machine) : to_bf16(single);
}

// LLVM's own saturating casts leave vector code on x86.
Value to_integer(Value x, DType to) {
  const int value_bits = ir::magnitude_bits(to);
  const double end = std::ldexp(1, value_bits);
  const double low = ir::is_signed(to) ? -end : 0;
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

Value emit_operation(Op op, DType dtype, std::vector<Value> operands,
                     const target::Machine& machine) {
  if (is_narrow_float(dtype)) {
    for (Value& operand : operands) operand = emit_cast(operand, dtype, f32, machine);
    const Value result = emit_operation(op, f32, operands, machine);
    return result.is_float() ? emit_cast(result, f32, dtype, machine) : result;
  }
  const Value a = operands.front();
  const Value b = operands.back();
  switch (op) {
    case Op::Neg: return -a;
    case Op::Add: return a + b;
    case Op::Sub: return a - b;
    case Op::Mul: return a * b;
    case Op::Fma: return intrinsic("llvm.fma", std::move(operands));
    case Op::Eq: return equal(a, b);
    case Op::Ne: return ~equal(a, b);
    default:
      return dtype.is_float() ? float_operation(op, a, b) : integer_operation(op, dtype, a, b);
  }
}

LLVMTypeRef memory_type(Builder& builder, DType dtype) {
  return dtype == f32 || dtype == f64 ? builder.float_type(dtype.bits())
                                      : builder.int_type(dtype.bits());
}

Value emit_cast(Value value, DType from, DType to, const target::Machine& machine) {
  if (from == to) return value;
  if (from == f16) return emit_cast(from_f16(value, machine), f32, to, machine);
  if (from == bf16) return emit_cast(as_float(resize(value, 32, false) << 16), f32, to, machine);
  if (is_narrow_float(to)) return to_narrow_float(value, from, to, machine);
  if (to == boolean) return ~equal(value, 0);
  if (to.is_integer()) {
    return from.is_float() ? to_integer(value, to) : resize(value, to.bits(), ir::is_signed(from));
  }
  LLVMTypeRef type = memory_type(*value.builder, to);
  if (from.is_float()) return convert(to == f64 ? LLVMFPExt : LLVMFPTrunc, value, type);
  return convert(ir::is_signed(from) ? LLVMSIToFP : LLVMUIToFP, value, type);
}

}  // namespace tenter::codegen
