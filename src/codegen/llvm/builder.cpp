// LLVM's C API, wrapped so that code which builds instructions reads like the code it builds.
#include "codegen/llvm/builder.h"

#include <algorithm>
#include <numeric>

namespace tenter::codegen {
namespace {

bool is_vector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

LLVMTypeRef element_of(LLVMTypeRef type) {
  return is_vector(type) ? LLVMGetElementType(type) : type;
}

unsigned bits_of(LLVMTypeRef element) {
  switch (LLVMGetTypeKind(element)) {
    case LLVMIntegerTypeKind: return LLVMGetIntTypeWidth(element);
    case LLVMHalfTypeKind: return 16;
    case LLVMFloatTypeKind: return 32;
    default: return 64;
  }
}

// The constant `number`, wrapped to the width of `type`.
LLVMValueRef wrapped(LLVMTypeRef type, int64_t number) {
  return LLVMConstInt(type, static_cast<uint64_t>(number) & (~0ULL >> (64 - bits_of(type))), false);
}

template <class Make, class Code>
Value on_equal_lanes(Make make, Code code, Value a, Value b) {
  const unsigned lanes = std::max(a.lanes(), b.lanes());
  a = splat(a, lanes);
  b = splat(b, lanes);
  return {a.builder, make(a.builder->raw(), code, a.ref, b.ref, "")};
}

}  // namespace

unsigned Value::lanes() const {
  return is_vector(LLVMTypeOf(ref)) ? LLVMGetVectorSize(LLVMTypeOf(ref)) : 0;
}
LLVMTypeRef Value::element() const { return element_of(LLVMTypeOf(ref)); }
bool Value::is_float() const { return LLVMGetTypeKind(element()) <= LLVMDoubleTypeKind; }
unsigned Value::bits() const { return bits_of(element()); }
LLVMValueRef Value::integer_like(int64_t number) const { return wrapped(element(), number); }

Builder::Builder(bool has_fma)
    : context_(LLVMContextCreate(), LLVMContextDispose),
      raw_(LLVMCreateBuilderInContext(context()), LLVMDisposeBuilder),
      zeros_(LLVMAddGlobal(LLVMModuleCreateWithNameInContext("tenter", context()), int_type(64),
                           "zeros")),
      has_fma_(has_fma) {
  LLVMSetInitializer(zeros_, integer(0).ref);
  LLVMSetGlobalConstant(zeros_, true);
  LLVMSetLinkage(zeros_, LLVMPrivateLinkage);
}

LLVMTypeRef Builder::float_type(unsigned bits) const {
  if (bits == 16) return LLVMHalfTypeInContext(context());
  return bits == 32 ? LLVMFloatTypeInContext(context()) : LLVMDoubleTypeInContext(context());
}

Value Builder::integer(int64_t number, unsigned bits) {
  return {this, wrapped(int_type(bits), number)};
}

Value Builder::integers(const std::vector<int64_t>& numbers, unsigned bits) {
  std::vector<LLVMValueRef> lanes;
  for (int64_t number : numbers) lanes.push_back(integer(number, bits).ref);
  return {this, LLVMConstVector(lanes.data(), lanes.size())};
}

Value Builder::stack(LLVMTypeRef element, uint64_t count) {
  LLVMBasicBlockRef here = LLVMGetInsertBlock(raw());
  LLVMBasicBlockRef entry = LLVMGetEntryBasicBlock(LLVMGetBasicBlockParent(here));
  LLVMPositionBuilderBefore(raw(), LLVMGetBasicBlockTerminator(entry));
  LLVMValueRef memory = LLVMBuildAlloca(raw(), LLVMArrayType2(element, count), "");
  if (count * bits_of(element) >= 256) LLVMSetAlignment(memory, 64);
  LLVMPositionBuilderAtEnd(raw(), here);
  return {this, memory};
}

LLVMMetadataRef Builder::md_string(std::string_view text) const {
  return LLVMMDStringInContext2(context(), text.data(), text.size());
}

LLVMMetadataRef Builder::md_node(std::vector<LLVMMetadataRef> parts) const {
  return LLVMMDNodeInContext2(context(), parts.data(), parts.size());
}

LLVMValueRef Builder::declare(std::string_view intrinsic, std::vector<LLVMTypeRef> overloads) {
  const unsigned id = LLVMLookupIntrinsicID(intrinsic.data(), intrinsic.size());
  return LLVMGetIntrinsicDeclaration(module(), id, overloads.data(), overloads.size());
}

Value Builder::call(LLVMTypeRef result, LLVMValueRef callee, const std::vector<Value>& arguments) {
  std::vector<LLVMValueRef> refs;
  std::vector<LLVMTypeRef> types;
  for (Value argument : arguments) {
    refs.push_back(argument.ref);
    types.push_back(LLVMTypeOf(argument.ref));
  }
  LLVMTypeRef type = LLVMFunctionType(result, types.data(), types.size(), false);
  return {this, LLVMBuildCall2(raw(), type, callee, refs.data(), refs.size(), "")};
}

Value Builder::function(const std::string& name, std::vector<LLVMTypeRef> parameters,
                        const std::function<void(const std::vector<Value>&)>& body) {
  LLVMValueRef function =
      LLVMAddFunction(module(), name.c_str(),
                      LLVMFunctionType(void_type(), parameters.data(), parameters.size(), false));
  LLVMSetLinkage(function, LLVMInternalLinkage);
  std::vector<Value> arguments;
  for (unsigned i = 0; i < parameters.size(); ++i) {
    arguments.push_back({this, LLVMGetParam(function, i)});
  }

  LLVMBasicBlockRef interrupted = LLVMGetInsertBlock(raw());
  LLVMPositionBuilderAtEnd(raw(), LLVMAppendBasicBlockInContext(context(), function, "frame"));
  LLVMBasicBlockRef start = new_block("start");
  LLVMBuildBr(raw(), start);
  continue_in(start);
  body(arguments);
  LLVMBuildRetVoid(raw());
  LLVMClearInsertionPosition(raw());
  if (interrupted) LLVMPositionBuilderAtEnd(raw(), interrupted);
  return {this, function};
}

Value Builder::branch(Value condition, const std::function<Value()>& then,
                      const std::function<Value()>& otherwise, Odds odds) {
  if (LLVMIsAConstantInt(condition.ref)) return LLVMIsNull(condition.ref) ? otherwise() : then();
  LLVMBasicBlockRef arms[] = {new_block("then"), new_block("else")};
  LLVMBasicBlockRef merge = new_block("merge");
  LLVMValueRef fork = LLVMBuildCondBr(raw(), condition.ref, arms[0], arms[1]);
  if (odds == Odds::Usual) {
    const auto weight = [&](int64_t w) { return LLVMValueAsMetadata(integer(w, 32).ref); };
    set_metadata({this, fork}, "prof",
                 md_node({md_string("branch_weights"), weight(1000), weight(1)}));
  }
  LLVMValueRef results[2];
  for (int arm : {0, 1}) {
    continue_in(arms[arm]);
    results[arm] = (arm == 0 ? then() : otherwise()).ref;
    arms[arm] = LLVMGetInsertBlock(raw());
    LLVMBuildBr(raw(), merge);
  }
  continue_in(merge);
  if (!results[0]) return {};
  LLVMValueRef merged = LLVMBuildPhi(raw(), LLVMTypeOf(results[0]), "");
  LLVMAddIncoming(merged, results, arms, 2);
  return {this, merged};
}

void Builder::if_else(Value condition, const std::function<void()>& then,
                      const std::function<void()>& otherwise, Odds odds) {
  const auto run = [](const std::function<void()>& arm) {
    arm();
    return Value{};
  };
  branch(condition, [&] { return run(then); }, [&] { return run(otherwise); }, odds);
}

void Builder::when(Value condition, const std::function<void()>& then) {
  if_else(condition, then, [] {});
}

void Builder::repeat(const std::function<Value()>& body) {
  LLVMBasicBlockRef start = new_block("loop");
  LLVMBuildBr(raw(), start);
  continue_in(start);
  const Value again = body();
  LLVMBasicBlockRef done = new_block("done");
  LLVMBuildCondBr(raw(), again.ref, start, done);
  continue_in(done);
}

void Builder::loop(Value begin, Value end, const std::function<void(Value)>& body) {
  when(begin < end, [&] {
    LLVMBasicBlockRef before = LLVMGetInsertBlock(raw());
    repeat([&] {
      const Value index{this, LLVMBuildPhi(raw(), int_type(64), "")};
      body(index);
      const Value next{this, LLVMBuildNSWAdd(raw(), index.ref, integer(1).ref, "")};
      LLVMValueRef values[] = {begin.ref, next.ref};
      LLVMBasicBlockRef sources[] = {before, LLVMGetInsertBlock(raw())};
      LLVMAddIncoming(index.ref, values, sources, 2);
      return compare(LLVMIntNE, next, end);
    });
  });
}

LLVMBasicBlockRef Builder::new_block(const char* name) {
  return LLVMAppendBasicBlockInContext(context(),
                                       LLVMGetBasicBlockParent(LLVMGetInsertBlock(raw())), name);
}

// Also keeps the blocks in the order of the program.
void Builder::continue_in(LLVMBasicBlockRef block) {
  LLVMMoveBasicBlockAfter(block, LLVMGetInsertBlock(raw()));
  LLVMPositionBuilderAtEnd(raw(), block);
}

std::vector<int64_t> counting(size_t count, int64_t first) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

LLVMTypeRef with_lanes(LLVMTypeRef element, unsigned lanes) {
  return lanes == 0 ? element : LLVMVectorType(element, lanes);
}

Value splat(Value value, unsigned lanes) {
  if (lanes == 0 || value.lanes() != 0) return value;
  const Value empty = value.builder->poison(with_lanes(value.element(), lanes));
  return pick_lanes(insert_lane(empty, 0, value), empty, std::vector<int64_t>(lanes, 0));
}

Value lane_of(Value value, unsigned lane) {
  if (value.lanes() == 0) return value;
  Builder& b = *value.builder;
  return {&b, LLVMBuildExtractElement(b.raw(), value.ref, b.integer(lane).ref, "")};
}

Value insert_lane(Value vector, unsigned lane, Value scalar) {
  Builder& b = *vector.builder;
  return {&b, LLVMBuildInsertElement(b.raw(), vector.ref, scalar.ref, b.integer(lane).ref, "")};
}

Value pick_lanes(Value a, Value b, const std::vector<int64_t>& picks) {
  // LLVM 19 aborts on some shuffles of a mask that is wider than a mask register.
  constexpr size_t kLanesOfAMask = 64;
  if (a.element() == a.builder->int_type(1) && picks.size() > kLanesOfAMask)
    return pick_lanes(resize(a, 8, true), resize(b, 8, true), picks) < 0;
  const Value order = a.builder->integers(picks, 32);
  return {a.builder, LLVMBuildShuffleVector(a.builder->raw(), a.ref, b.ref, order.ref, "")};
}

Value fold_halves(Value value, unsigned lanes, const std::function<Value(Value, Value)>& combine) {
  for (unsigned half = value.lanes() / 2; half >= lanes; half /= 2) {
    value = combine(pick_lanes(value, value, counting(half)),
                    pick_lanes(value, value, counting(half, half)));
  }
  return value;
}

Value any_lane(Value mask) {
  if (mask.lanes() == 0) return mask;
  Builder& b = *mask.builder;
  return b.call(mask.element(), b.declare("llvm.vector.reduce.or", {LLVMTypeOf(mask.ref)}), {mask});
}

Value first_lane(Value mask) {
  Builder& b = *mask.builder;
  if (mask.lanes() == 0) return b.integer(0);
  LLVMTypeRef word = b.int_type(mask.lanes());
  const Value bits = bitcast(word, mask);
  return resize(b.call(word, b.declare("llvm.cttz", {word}), {bits, b.integer(0, 1)}), 64, false);
}

Value all_lanes(Value mask) { return ~any_lane(~mask); }

Value binary(LLVMOpcode opcode, Value a, Value b) {
  return on_equal_lanes(LLVMBuildBinOp, opcode, a, b);
}

Value compare(LLVMIntPredicate predicate, Value a, Value b) {
  return on_equal_lanes(LLVMBuildICmp, predicate, a, b);
}

Value compare(LLVMRealPredicate predicate, Value a, Value b) {
  return on_equal_lanes(LLVMBuildFCmp, predicate, a, b);
}

Value choose(Value condition, Value then, Value otherwise) {
  const unsigned lanes = std::max({condition.lanes(), then.lanes(), otherwise.lanes()});
  then = splat(then, lanes);
  otherwise = splat(otherwise, lanes);
  return {then.builder,
          LLVMBuildSelect(then.builder->raw(), condition.ref, then.ref, otherwise.ref, "")};
}

Value convert(LLVMOpcode opcode, Value value, LLVMTypeRef element) {
  return {value.builder, LLVMBuildCast(value.builder->raw(), opcode, value.ref,
                                       with_lanes(element, value.lanes()), "")};
}

Value resize(Value value, unsigned bits, bool is_signed) {
  const LLVMOpcode extend = is_signed ? LLVMSExt : LLVMZExt;
  return convert(bits < value.bits() ? LLVMTrunc : extend, value, value.builder->int_type(bits));
}

Value bitcast(LLVMTypeRef type, Value value) {
  return {value.builder, LLVMBuildBitCast(value.builder->raw(), value.ref, type, "")};
}

Value as_bits(Value value) {
  return convert(LLVMBitCast, value, value.builder->int_type(value.bits()));
}

Value as_float(Value value) {
  return convert(LLVMBitCast, value, value.builder->float_type(value.bits()));
}

Value freeze(Value value) {
  return {value.builder, LLVMBuildFreeze(value.builder->raw(), value.ref, "")};
}

Value intrinsic(std::string_view name, std::vector<Value> operands) {
  unsigned lanes = 0;
  for (Value value : operands) lanes = std::max(lanes, value.lanes());
  for (Value& value : operands) value = splat(value, lanes);
  Builder& b = *operands[0].builder;
  LLVMTypeRef type = LLVMTypeOf(operands[0].ref);
  return b.call(type, b.declare(name, {type}), operands);
}

Value advance(Value pointer, LLVMTypeRef element, Value index) {
  if (LLVMIsNull(index.ref)) return pointer;
  Builder& b = *pointer.builder;
  return {&b, LLVMBuildGEP2(b.raw(), element, pointer.ref, &index.ref, 1, "")};
}

Value load(LLVMTypeRef type, Value pointer) {
  const Value value{pointer.builder, LLVMBuildLoad2(pointer.builder->raw(), type, pointer.ref, "")};
  LLVMSetAlignment(value.ref, value.bits() / 8);
  return value;
}

Value store(Value value, Value pointer) {
  LLVMValueRef instruction = LLVMBuildStore(value.builder->raw(), value.ref, pointer.ref);
  LLVMSetAlignment(instruction, value.bits() / 8);
  return {value.builder, instruction};
}

void set_metadata(Value instruction, std::string_view kind, LLVMMetadataRef node) {
  LLVMContextRef context = instruction.builder->context();
  LLVMSetMetadata(instruction.ref, LLVMGetMDKindIDInContext(context, kind.data(), kind.size()),
                  LLVMMetadataAsValue(context, node));
}

Value operator-(Value x) {
  return x.is_float() ? Value{x.builder, LLVMBuildFNeg(x.builder->raw(), x.ref, "")}
                      : x.like(0) - x;
}

}  // namespace tenter::codegen
