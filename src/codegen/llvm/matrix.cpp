// A CPU's matrix instructions, as LLVM's intrinsics.
//
// Sums are loaded and stored around each instruction, and LLVM keeps them in registers. For tile
// registers it does so through casts to vectors, as for clang's own AMX code. Every tile has the
// full shape, since LLVM gives each register one shape throughout a function.
#include "codegen/llvm/matrix.h"

namespace tenter::codegen {
namespace {

using Operand = ir::MatrixOp::Operand;

constexpr int64_t kTileRows = 16, kTileRowBytes = 64;

class MatrixEmitter {
 public:
  MatrixEmitter(const ir::MatrixOp& op, Expressions& exprs, const target::Machine& machine)
      : op_(op),
        unit_(*op.unit),
        shape_(unit_.cpu),
        exprs_(exprs),
        machine_(machine),
        b_(*exprs.index(op.results[0].pitch).builder) {}

  void emit() {
    switch (op_.kind) {
      case ir::MatrixOp::Kind::Clear:
        for (const Operand& sums : op_.results) set_sums(sums, {&b_, LLVMConstNull(sums_type())});
        return;
      case ir::MatrixOp::Kind::Copy:
        on_tiles(
            "llvm.x86.tilestored64.internal",
            {place(op_.results[0]).pointer, pitch(op_.results[0]), to_tile(sums(op_.left[0]))});
        return;
      case ir::MatrixOp::Kind::MultiplyAdd: break;
    }
    // The CPU does not rename tile registers. So each fragment is loaded one instruction ahead of
    // its first use, which gives it a register that this instruction is not still reading.
    const size_t across = op_.right.size();
    std::vector<Value> left(op_.left.size()), right(across);
    const auto load_for = [&](size_t at) {
      if (!left[at / across]) left[at / across] = fragment(op_.left[at / across], shape_.rows);
      if (!right[at % across])
        right[at % across] = fragment(op_.right[at % across], shape_.columns);
    };
    load_for(0);
    for (size_t at = 0; at < op_.results.size(); ++at) {
      if (at + 1 < op_.results.size()) load_for(at + 1);
      const Operand& result = op_.results[at];
      set_sums(result, multiply_add(sums(result), left[at / across], right[at % across]));
    }
  }

 private:
  Value multiply_add(Value sums, Value left, Value right) {
    if (shape_.has_tiles()) {
      const Value terms = b_.integer(kTileRowBytes, 16);
      const Value tile = on_tiles(shape_.intrinsic, {terms, to_tile(sums), left, right});
      return bitcast(sums_type(), call("llvm.x86.cast.tile.to.vector", {tile}, {tile_words()}));
    }
    if (shape_.rows == 1) left = splat(bitcast(b_.int_type(32), left), shape_.columns);
    if (unit_.name == "vpmaddwd") return sums + call(shape_.intrinsic, {left, right});
    // These take their unsigned operand first.
    if (unit_.input == i8 && shape_.right == u8) std::swap(left, right);
    if (target::is_x86(machine_)) return call(shape_.intrinsic, {sums, left, right});
    return call(shape_.intrinsic, {sums, left, right}, {sums_type(), LLVMTypeOf(right.ref)});
  }

  Access place(const Operand& operand, int64_t count = 0) {
    Access access = exprs_.access(operand.first->buffer(), operand.first->args);
    access.pattern = counting(count);
    return access;
  }
  Value pitch(const Operand& operand) {
    return exprs_.index(operand.pitch) * operand.first.dtype().bytes();
  }

  Value fragment(const Operand& operand, int64_t sides) {
    if (!shape_.has_tiles()) return emit_load(place(operand, sides * unit_.terms), {}, machine_);
    return on_tiles("llvm.x86.tileloadd64.internal", {place(operand).pointer, pitch(operand)});
  }

  int64_t sums_count() const { return shape_.rows * shape_.columns; }
  // A tile's sums are held as integers, whatever they are.
  LLVMTypeRef tile_words() const { return with_lanes(b_.int_type(32), sums_count()); }
  LLVMTypeRef sums_type() const {
    const bool is_float = unit_.accumulator.is_float() && !shape_.has_tiles();
    return is_float ? with_lanes(b_.float_type(32), sums_count()) : tile_words();
  }
  Access place_of_sums(const Operand& operand) {
    Access access = place(operand, sums_count());
    access.element = LLVMGetElementType(sums_type());
    return access;
  }
  Value sums(const Operand& operand) { return emit_load(place_of_sums(operand), {}, machine_); }
  void set_sums(const Operand& operand, Value value) {
    emit_store(place_of_sums(operand), value, {}, machine_);
  }

  Value to_tile(Value sums) { return call("llvm.x86.cast.vector.to.tile", {sums}, {tile_words()}); }
  Value on_tiles(std::string_view intrinsic, std::vector<Value> arguments) {
    arguments.insert(arguments.begin(), {b_.integer(kTileRows, 16), b_.integer(kTileRowBytes, 16)});
    return call(intrinsic, arguments);
  }

  // The types in which an intrinsic takes its bytes differ between versions of LLVM.
  Value call(std::string_view intrinsic, std::vector<Value> arguments,
             std::vector<LLVMTypeRef> overloads = {}) {
    LLVMValueRef callee = b_.declare(intrinsic, std::move(overloads));
    for (unsigned at = 0; at < arguments.size(); ++at)
      arguments[at] = bitcast(LLVMTypeOf(LLVMGetParam(callee, at)), arguments[at]);
    return b_.call(LLVMGetReturnType(LLVMGlobalGetValueType(callee)), callee, arguments);
  }

  const ir::MatrixOp& op_;
  const target::MatrixUnit& unit_;
  const target::CpuShape& shape_;
  Expressions& exprs_;
  const target::Machine& machine_;
  Builder& b_;
};

}  // namespace

void emit_matrix_op(const ir::MatrixOp& op, Expressions& exprs, const target::Machine& machine) {
  MatrixEmitter(op, exprs, machine).emit();
}

}  // namespace tenter::codegen
