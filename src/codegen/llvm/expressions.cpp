// Expressions of finished IR as instructions. In a Vector loop, what varies by lane is a vector.
#include "codegen/llvm/expressions.h"

#include <algorithm>
#include <limits>

#include "codegen/llvm/arithmetic.h"
#include "ir/arith/linear.h"
#include "ir/dtypes.h"
#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::codegen {
namespace {

using ir::Op;
using Int32 = std::numeric_limits<int32_t>;

// Bounds are sought for each node, so seeking them in deep ones would take quadratic time.
constexpr uint32_t kMaxBoundedDepth = 48;

template <class T, class F>
T memoised(ir::ExprMap<T>& memo, const Expr& key, const F& compute) {
  if (const auto known = memo.find(key); known != memo.end()) return known->second;
  return memo.emplace(key, compute()).first->second;
}

bool is_comparison(Op op) { return op == Op::Eq || op == Op::Ne || op == Op::Lt || op == Op::Le; }

// Whether its result is no further from 0 than an operand, so it fits wherever they do. The
// quotient of the lowest number and -1 is the exception.
bool keeps_range(Op op) { return op == Op::Div || op == Op::Mod || op == Op::Min || op == Op::Max; }

}  // namespace

Value Expressions::value(const Expr& expr) {
  return memoised(values_, expr, [&] { return compute(expr); });
}

Value Expressions::index(const Expr& expr) {
  return emit_cast(value(expr), expr.dtype(), i64, machine_);
}

void Expressions::assume_loaded(const Expr& load, Value bits) {
  const Value loaded = convert(LLVMBitCast, bits, memory_type(builder_, load.dtype()));
  values_[load] = load.dtype() == boolean ? ~equal(loaded, 0) : loaded;
}

Value Expressions::compute(const Expr& expr) {
  if (const Value entry = from_table(expr)) return entry;
  const Tuple& args = expr->args;
  switch (expr->op) {
    case Op::Constant: return constant(expr);
    case Op::Variable: return bindings_.variables.at(expr);
    case Op::Load:
    case Op::MaskedLoad: return read(expr);
    case Op::Cast: return cast(expr);
    case Op::Bitcast:  // frozen as a cast is; see `read`
      return convert(LLVMBitCast, args[0]->reads_memory() ? freeze(value(args[0])) : value(args[0]),
                     memory_type(builder_, expr.dtype()));
    case Op::Blend: {
      const Value condition = value(args[0]);
      const Value then = value(args[1]);
      return choose(condition, then, value(args[2]));
    }
    case Op::Read:
    case Op::Select:
    case Op::Reduce:
    case Op::Fail: internal_error("the back end was given an unfinished expression");
    default: break;
  }
  const DType dtype = args[0].dtype();
  if (dtype == i64 && varies(expr)) {
    if (const Value mask = lane_mask(expr)) return mask;
    if (is_comparison(expr->op) && fits_32_bits(args)) {
      return operation(expr, i32, {low_32_bits(args[0]), low_32_bits(args[1])});
    }
    if (keeps_range(expr->op) && fits_32_bits(args)) return resize(low_32_bits(expr), 64, true);
  }
  std::vector<Value> operands;
  for (const Expr& arg : args) operands.push_back(value(arg));
  return operation(expr, dtype, std::move(operands));
}

Value Expressions::constant(const Expr& expr) {
  const DType dtype = expr.dtype();
  const ir::Constant& number = expr->constant();
  if (!dtype.is_float()) return builder_.integer(number.bits, dtype == boolean ? 1 : dtype.bits());
  const DType held = dtype == f64 ? f64 : f32;
  const Value real{&builder_, LLVMConstReal(memory_type(builder_, held), number.real)};
  return emit_cast(real, held, dtype, machine_);
}

// A padded buffer may be read where it was never written. That is `undef` to LLVM, which may differ
// at each use, so it must be frozen before it reaches an address, a mask or a divisor. An integer
// is frozen here, and a float only where it is cast or compared, to keep accumulator loops clean.
Value Expressions::read(const Expr& expr) {
  Tuple indices = expr->args;
  Value mask = site_.lanes && varies(expr) ? site_.lanes->mask : Value{};
  if (expr->op == Op::MaskedLoad) {
    mask = mask ? mask & value(indices.back()) : value(indices.back());
    indices.pop_back();
  }
  Value loaded = emit_load(access(expr->buffer(), indices), mask, machine_);
  if (!loaded.is_float() && bindings_.buffers.at(expr->buffer()).is_in_frame)
    loaded = freeze(loaded);
  return expr.dtype() == boolean ? ~equal(loaded, 0) : loaded;
}

Value Expressions::cast(const Expr& expr) {
  const Expr& source = expr->args[0];
  const DType to = expr.dtype();
  if (source.dtype() == i64 && varies(source) &&
      ((to.is_integer() && to.bits() <= 32) || fits_32_bits({source}))) {
    return emit_cast(low_32_bits(source), i32, to, machine_);
  }
  Value from = value(source);
  if (from.is_float() && !to.is_float() && source->reads_memory()) from = freeze(from);
  return emit_cast(from, source.dtype(), to, machine_);
}

// A comparison such as `base + lane < n`, as constants against one scalar clamped to 32 bits.
Value Expressions::lane_mask(const Expr& comparison) {
  if ((comparison->op != Op::Lt && comparison->op != Op::Le) || comparison->reads_memory() ||
      comparison->depth > kMaxBoundedDepth) {
    return {};
  }
  const std::optional<Expr> slack = arith::slack(comparison);
  if (!slack) return {};
  const Parts parts = split(*slack);
  const std::vector<int64_t> steps = pattern(parts.varying);
  if (steps.empty()) return {};
  const auto [low, high] = std::ranges::minmax(steps);
  if (low <= Int32::min() || high >= Int32::max()) return {};
  Value room = value(parts.uniform);
  room = emit_operation(Op::Max, i64, {room, room.like(-high - 1)}, machine_);
  room = emit_operation(Op::Min, i64, {room, room.like(-low)}, machine_);
  return resize(room, 32, true) > ~builder_.integers(steps, 32);
}

Value Expressions::operation(const Expr& expr, DType dtype, std::vector<Value> operands) {
  const Tuple& args = expr->args;
  if ((expr->op == Op::Div || expr->op == Op::Mod) && ir::is_signed(dtype)) {
    constexpr int64_t kAny = std::numeric_limits<int64_t>::max();
    // A divisor from memory is not trusted: a masked-off lane has loaded 0.
    if (!args[1]->reads_memory() && is_within(args[1], 1, kAny) && is_within(args[0], 0, kAny)) {
      return binary(expr->op == Op::Div ? LLVMUDiv : LLVMURem, operands[0], operands[1]);
    }
  }
  for (size_t i = 0; i < args.size() && is_comparison(expr->op); ++i) {
    if (operands[i].is_float() && args[i]->reads_memory()) operands[i] = freeze(operands[i]);
  }
  return emit_operation(expr->op, dtype, std::move(operands), machine_);
}

// Computes an i64 in 32 bits as far as possible, since a register then holds twice the lanes.
Value Expressions::low_32_bits(const Expr& expr) {
  return memoised(low_32_bits_, expr, [&] { return compute_low_32_bits(expr); });
}

Value Expressions::compute_low_32_bits(const Expr& expr) {
  const Op op = expr->op;
  const Tuple& args = expr->args;
  if (!varies(expr)) return resize(value(expr), 32, true);
  if (op == Op::Cast && (!args[0].dtype().is_float() || fits_32_bits({expr}))) {
    return emit_cast(value(args[0]), args[0].dtype(), i32, machine_);
  }
  if (op == Op::Blend) {
    const Value condition = value(args[0]);
    const Value then = low_32_bits(args[1]);
    return choose(condition, then, low_32_bits(args[2]));
  }
  const bool wraps = op == Op::Add || op == Op::Sub || op == Op::Mul || op == Op::And ||
                     op == Op::Or || op == Op::Xor;
  if (wraps || (keeps_range(op) && fits_32_bits(args))) {
    return operation(expr, i32, {low_32_bits(args[0]), low_32_bits(args[1])});
  }
  return resize(value(expr), 32, true);
}

Access Expressions::access(const ir::Buffer& buffer, const Tuple& indices) {
  if (indices.size() > 1) internal_error("the back end was given an access that is not flat");
  const Memory& memory = bindings_.buffers.at(buffer);
  Access result{memory_type(builder_, buffer.dtype()),
                advance(memory.base, builder_.int_type(8), memory.offset), memory.alias_tag};
  result.streams = memory.streams;
  if (indices.empty()) return result;

  const Expr flat = tenter::cast(i64, indices[0]);
  result.is_in_frame = memory.is_in_frame;
  if (const auto count = ir::product(buffer.shape()).as_int();
      count && (memory.is_in_frame || memory.slack_bytes > 0)) {
    const int64_t slack = memory.slack_bytes / buffer.dtype().bytes();
    result.is_readable = is_within(flat, 0, *count + slack - 1);
    result.is_padded = result.is_readable && memory.is_in_frame;
  }
  const Parts parts = split(flat);
  result.pointer = advance(result.pointer, result.element, value(parts.uniform));
  if (varies(parts.varying)) {
    result.pattern = pattern(parts.varying);
    if (result.pattern.empty()) result.offsets = lane_offsets(parts.varying);
    if (result.pattern.empty() && may_cluster(parts.varying)) {
      const Value before = value(parts.uniform);
      result.cluster = {low_32_bits(parts.varying), before,
                        index(ir::product(buffer.shape())) - before};
    }
  }
  return result;
}

// Whether a gather's lanes are likely to lie close together. Not if the indices are loaded from an
// argument, or from a table that is shorter than their range.
bool Expressions::may_cluster(const Expr& varying) const {
  if (arith::affine_in(varying, site_.lanes->variable) || !fits_32_bits({varying})) return false;
  const int64_t range = *site_.facts.highest(varying) - *site_.facts.lowest(varying);
  return std::ranges::none_of(ir::post_order({varying}), [&](const Expr& e) {
    return (e->op == Op::Load || e->op == Op::MaskedLoad) &&
           (bindings_.buffers.at(e->buffer()).is_argument ||
            ir::product(e->buffer().shape()).as_int().value_or(range) < range);
  });
}

std::vector<Value> Expressions::lane_offsets(const Expr& varying) {
  const std::optional<arith::Affine> affine = arith::affine_in(varying, site_.lanes->variable);
  Value all;
  if (!affine) all = fits_32_bits({varying}) ? low_32_bits(varying) : value(varying);
  std::vector<Value> offsets;
  for (unsigned lane = 0; lane < site_.lanes->count; ++lane) {
    const Value step = affine ? value(affine->stride) * lane : lane_of(all, lane);
    offsets.push_back(affine ? step + value(affine->rest) : resize(step, 64, true));
  }
  return offsets;
}

bool Expressions::varies(const Expr& expr) {
  if (!site_.lanes) return false;
  return memoised(varies_, expr, [&] {
    return expr.same_as(site_.lanes->variable) ||
           std::ranges::any_of(expr->args, [&](const Expr& arg) { return varies(arg); });
  });
}

bool Expressions::is_within(const Expr& expr, int64_t low, int64_t high) const {
  if (expr->depth > kMaxBoundedDepth) return false;
  const std::optional<int64_t> lowest = site_.facts.lowest(expr);
  return lowest && *lowest >= low &&
         site_.facts.highest(expr).value_or(std::numeric_limits<int64_t>::max()) <= high;
}

bool Expressions::fits_32_bits(const Tuple& exprs) const {
  return std::ranges::all_of(
      exprs, [&](const Expr& expr) { return is_within(expr, Int32::min() + 1, Int32::max()); });
}

Expressions::Parts Expressions::split(const Expr& index) {
  if (!varies(index)) return {index, ir::constant(i64, 0)};
  const arith::Linear whole = arith::linear(index);
  arith::Linear uniform{{}, whole.constant};
  arith::Linear varying;
  for (const arith::Term& term : whole.terms) {
    (varies(term.atom) ? varying : uniform).terms.push_back(term);
  }
  return {arith::to_expr(uniform), arith::to_expr(varying)};
}

// The value in each lane, if it depends on the lane alone: LLVM folds it as it is built.
std::vector<int64_t> Expressions::pattern(const Expr& varying) {
  if (varying->reads_memory()) return {};
  const Value lanes = value(varying);
  if (!LLVMIsConstant(lanes.ref)) return {};
  std::vector<int64_t> numbers;
  for (unsigned lane = 0; lane < site_.lanes->count; ++lane) {
    numbers.push_back(LLVMConstIntGetSExtValue(lane_of(lanes, lane).ref));
  }
  return numbers;
}

}  // namespace tenter::codegen
