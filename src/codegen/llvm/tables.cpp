// Lookup tables in a register, for floats that depend on a 4-bit code, as dequantised weights do.
//
// The function is worked out for all 16 codes at once, in one register, and a permutation then
// picks each lane's entry. The operations are the same, and so are the bits of the result.
#include <algorithm>

#include "codegen/llvm/expressions.h"

namespace tenter::codegen {
namespace {

constexpr int kCodeBits = 4;
constexpr int64_t kTableEntries = 1 << kCodeBits;
// How many operations may lie between the code and the result. Fewer are not worth a table.
constexpr int kFewestTabled = 2, kMostTabled = 12;

}  // namespace

Value Expressions::from_table(const Expr& expr) {
  if (is_table_ || expr.dtype() != f32 || !varies(expr) || site_.lanes->count != kTableEntries ||
      !expr->reads_memory() || !target::has_feature(machine_, "avx512f")) {
    return {};
  }
  // Follows the one operand that varies by lane, to the deepest integer with at most 16 values.
  std::optional<Expr> code;
  int64_t low = 0, high = 0;
  Expr e = expr;
  for (int above = 0; above < kMostTabled && e.dtype() != i64; ++above) {
    if (e->op == ir::Op::Load || e->op == ir::Op::MaskedLoad) break;
    if (above >= kFewestTabled && e.dtype().is_integer() && e.dtype() != u64) {
      const auto least = site_.facts.lowest(e), most = site_.facts.highest(e);
      if (least && most && *most - *least < kTableEntries)
        std::tie(code, low, high) = std::tuple(e, *least, *most);
    }
    const auto is_varying = [&](const Expr& arg) { return varies(arg); };
    if (std::ranges::count_if(e->args, is_varying) != 1) break;
    e = Expr(*std::ranges::find_if(e->args, is_varying));
  }
  if (!code) return {};

  std::vector<int64_t> codes = counting(kTableEntries);
  for (int64_t& entry : codes) entry = std::min(low + ((entry - low) & (kTableEntries - 1)), high);
  Expressions all(builder_, machine_, bindings_, site_);
  all.is_table_ = true;
  all.values_.emplace(*code, builder_.integers(codes, code->dtype().bits()));
  const Value table = all.value(expr);
  return builder_.call(LLVMTypeOf(table.ref),
                       builder_.declare("llvm.x86.avx512.permvar.sf.512", {}),
                       {table, table_index(*code)});
}

// A permutation heeds only the low bits of its indices, so they need no mask.
Value Expressions::table_index(const Expr& code) {
  const ir::Op op = code->op;
  const int64_t number = code->args.size() == 2 ? code->args[1].as_int().value_or(-1) : -1;
  if ((op == ir::Op::And && number == kTableEntries - 1) ||
      (op == ir::Op::Mod && number == kTableEntries)) {
    return table_index(code->args[0]);
  }
  const bool takes_high_half =
      (op == ir::Op::Shr && number == kCodeBits) || (op == ir::Op::Div && number == kTableEntries);
  return takes_high_half ? resize(value(code->args[0]), 32, false) >> kCodeBits
                         : resize(value(code), 32, false);
}

}  // namespace tenter::codegen
