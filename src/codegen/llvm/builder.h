// LLVM's C API, wrapped so that code which builds instructions reads like the code it builds.
#pragma once

#include <llvm-c/Core.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tenter::codegen {

class Builder;

/// A scalar or a vector. An operation on one of each repeats the scalar in every lane.
struct Value {
  Builder* builder = nullptr;
  LLVMValueRef ref = nullptr;

  /// Whether there is a value at all.
  explicit operator bool() const { return ref != nullptr; }
  /// The number of lanes; 0 for a scalar.
  unsigned lanes() const;
  /// The type of one lane.
  LLVMTypeRef element() const;
  /// Whether a lane is a float.
  bool is_float() const;
  /// The width of a lane.
  unsigned bits() const;

  /// A scalar constant with the type of one lane.
  template <class T>
    requires std::is_arithmetic_v<T>
  Value like(T number) const {
    return {builder, is_float() ? LLVMConstReal(element(), static_cast<double>(number))
                                : integer_like(static_cast<int64_t>(number))};
  }

 private:
  LLVMValueRef integer_like(int64_t number) const;
};

/// How often a condition holds. LLVM keeps the spills out of the usual arm.
enum class Odds : uint8_t { Even, Usual };

/// Owns a module, and appends instructions to it.
class Builder {
 public:
  /// For a CPU that has fused multiply-add, or one that has not.
  explicit Builder(bool has_fma);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// LLVM's own handles.
  LLVMContextRef context() const { return context_.get(); }
  LLVMModuleRef module() const { return LLVMGetGlobalParent(zeros_); }
  LLVMBuilderRef raw() const { return raw_.get(); }

  /// Whether the CPU has fused multiply-add.
  bool has_fma() const { return has_fma_; }

  /// Scalar types.
  LLVMTypeRef int_type(unsigned bits) const { return LLVMIntTypeInContext(context(), bits); }
  LLVMTypeRef float_type(unsigned bits) const;
  LLVMTypeRef pointer_type() const { return LLVMPointerTypeInContext(context(), 0); }
  LLVMTypeRef void_type() const { return LLVMVoidTypeInContext(context()); }

  /// An integer constant.
  Value integer(int64_t number, unsigned bits = 64);
  /// A vector of integer constants.
  Value integers(const std::vector<int64_t>& numbers, unsigned bits);
  /// A value of `type` whose lanes are still to be set.
  Value poison(LLVMTypeRef type) { return {this, LLVMGetPoison(type)}; }
  /// The address of eight bytes of zeros.
  Value zeros() { return {this, zeros_}; }
  /// The address of memory in the present function's frame.
  Value stack(LLVMTypeRef element, uint64_t count = 1);

  /// Metadata: a string, and a node of other metadata.
  LLVMMetadataRef md_string(std::string_view text) const;
  LLVMMetadataRef md_node(std::vector<LLVMMetadataRef> parts) const;

  /// The declaration of an intrinsic, such as "llvm.sqrt", for the given overloaded types.
  LLVMValueRef declare(std::string_view intrinsic, std::vector<LLVMTypeRef> overloads);
  /// Calls a function, or a pointer to one, that returns a `result`.
  Value call(LLVMTypeRef result, LLVMValueRef callee, const std::vector<Value>& arguments);

  /// Defines a function with no result, whose `body` is given its arguments. It may be called while
  /// another function is being built.
  Value function(const std::string& name, std::vector<LLVMTypeRef> parameters,
                 const std::function<void(const std::vector<Value>&)>& body);
  /// Branches on a scalar, and merges the values of the two arms.
  Value branch(Value condition, const std::function<Value()>& then,
               const std::function<Value()>& otherwise, Odds odds = Odds::Even);
  /// The same for arms that give no value.
  void if_else(Value condition, const std::function<void()>& then,
               const std::function<void()>& otherwise, Odds odds = Odds::Even);
  /// Runs `then` only if a scalar `condition` holds.
  void when(Value condition, const std::function<void()>& then);
  /// Runs `body` once, and again while what it returns holds.
  void repeat(const std::function<Value()>& body);
  /// Runs `body` for each i64 in [begin, end).
  void loop(Value begin, Value end, const std::function<void(Value)>& body);

 private:
  LLVMBasicBlockRef new_block(const char* name);
  void continue_in(LLVMBasicBlockRef block);

  std::unique_ptr<LLVMOpaqueContext, decltype(&LLVMContextDispose)> context_;  // owns the module
  std::unique_ptr<LLVMOpaqueBuilder, decltype(&LLVMDisposeBuilder)> raw_;
  LLVMValueRef zeros_;
  bool has_fma_;
};

/// `count` consecutive numbers, from `first` on.
std::vector<int64_t> counting(size_t count, int64_t first = 0);
/// `element`, or a vector of it if `lanes` is not 0.
LLVMTypeRef with_lanes(LLVMTypeRef element, unsigned lanes);
/// A scalar repeated in `lanes` lanes; a vector as it is.
Value splat(Value value, unsigned lanes);
/// One lane of a vector; a scalar as it is.
Value lane_of(Value value, unsigned lane);
/// `vector` with one lane replaced by `scalar`.
Value insert_lane(Value vector, unsigned lane, Value scalar);
/// A shuffle: the lanes `picks` of `a` followed by `b`.
Value pick_lanes(Value a, Value b, const std::vector<int64_t>& picks);
/// Combines the halves of a vector until it has at most `lanes`.
Value fold_halves(Value value, unsigned lanes, const std::function<Value(Value, Value)>& combine);
/// Whether a mask holds in any lane.
Value any_lane(Value mask);
/// The number of the first lane in which a mask holds, as an i64. There must be one.
Value first_lane(Value mask);
/// Whether a mask holds in all lanes.
Value all_lanes(Value mask);

/// An instruction with two operands.
Value binary(LLVMOpcode opcode, Value a, Value b);
/// A comparison of integers.
Value compare(LLVMIntPredicate predicate, Value a, Value b);
/// A comparison of floats.
Value compare(LLVMRealPredicate predicate, Value a, Value b);
/// `then` in the lanes where `condition` holds, else `otherwise`.
Value choose(Value condition, Value then, Value otherwise);
/// A cast instruction, to lanes of type `element`.
Value convert(LLVMOpcode opcode, Value value, LLVMTypeRef element);
/// An integer truncated or extended to `bits`.
Value resize(Value value, unsigned bits, bool is_signed);
/// The same bits as another whole `type`, which may have another number of lanes.
Value bitcast(LLVMTypeRef type, Value value);
/// The bits of a float, as an integer.
Value as_bits(Value value);
/// The float that has these bits.
Value as_float(Value value);
/// Fixes one value for what LLVM may think undefined.
Value freeze(Value value);
/// Calls an intrinsic whose operands and result have one type.
Value intrinsic(std::string_view name, std::vector<Value> operands);

/// The address `index` elements past `pointer`.
Value advance(Value pointer, LLVMTypeRef element, Value index);
/// Loads from an address that is aligned to one lane.
Value load(LLVMTypeRef type, Value pointer);
/// Stores to an address that is aligned to one lane, and returns the instruction.
Value store(Value value, Value pointer);
/// Attaches metadata of a `kind` such as "tbaa" to an instruction.
void set_metadata(Value instruction, std::string_view kind, LLVMMetadataRef node);

/// The right side of an operator: a value, or a number that takes the left side's type.
template <class T>
Value operand(Value left, T right) {
  if constexpr (std::is_arithmetic_v<T>) {
    return left.like(right);
  } else {
    return right;
  }
}

/// Operators for floats and for wrapping integers. `/` is for floats, and `>>` is logical.
#define TENTER_OPERATOR(symbol, on_floats, on_integers)                      \
  template <class T>                                                         \
  Value operator symbol(Value a, T b) {                                      \
    return binary(a.is_float() ? on_floats : on_integers, a, operand(a, b)); \
  }
TENTER_OPERATOR(+, LLVMFAdd, LLVMAdd)
TENTER_OPERATOR(-, LLVMFSub, LLVMSub)
TENTER_OPERATOR(*, LLVMFMul, LLVMMul)
#undef TENTER_OPERATOR
#define TENTER_OPERATOR(symbol, opcode)      \
  template <class T>                         \
  Value operator symbol(Value a, T b) {      \
    return binary(opcode, a, operand(a, b)); \
  }
TENTER_OPERATOR(/, LLVMFDiv)
TENTER_OPERATOR(&, LLVMAnd)
TENTER_OPERATOR(|, LLVMOr)
TENTER_OPERATOR(^, LLVMXor)
TENTER_OPERATOR(<<, LLVMShl)
TENTER_OPERATOR(>>, LLVMLShr)
#undef TENTER_OPERATOR

/// Comparisons, signed for integers and false for a NaN.
#define TENTER_OPERATOR(symbol, on_floats, on_integers)           \
  template <class T>                                              \
  Value operator symbol(Value a, T b) {                           \
    return a.is_float() ? compare(on_floats, a, operand(a, b))    \
                        : compare(on_integers, a, operand(a, b)); \
  }
TENTER_OPERATOR(<, LLVMRealOLT, LLVMIntSLT)
TENTER_OPERATOR(<=, LLVMRealOLE, LLVMIntSLE)
TENTER_OPERATOR(>, LLVMRealOGT, LLVMIntSGT)
TENTER_OPERATOR(>=, LLVMRealOGE, LLVMIntSGE)
#undef TENTER_OPERATOR

/// Whether `a` equals `b`; false for a NaN.
template <class T>
Value equal(Value a, T b) {
  return a.is_float() ? compare(LLVMRealOEQ, a, operand(a, b))
                      : compare(LLVMIntEQ, a, operand(a, b));
}
/// Whether a float is a NaN.
inline Value is_nan(Value x) { return compare(LLVMRealUNO, x, x); }
/// Negation.
Value operator-(Value x);
/// Every bit flipped, which also negates a mask.
inline Value operator~(Value x) { return x ^ -1; }
/// `a * b + c`, fused where the CPU can. With llvm.fmuladd, constants would round another way.
template <class B, class C>
Value mul_add(Value a, B b, C c) {
  if (!a.builder->has_fma()) return a * b + c;
  return intrinsic("llvm.fma", {a, operand(a, b), operand(a, c)});
}

}  // namespace tenter::codegen
