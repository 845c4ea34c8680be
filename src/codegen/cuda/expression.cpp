// Expressions as CUDA C++, with exactly the language's arithmetic.
#include "codegen/cuda/expression.h"

#include <fmt/ranges.h>

#include <bit>
#include <cmath>

#include "ir/walk.h"
#include "support/errors.h"

namespace tenter::codegen::cuda {
namespace {

using ir::Op;
using Text = ExprPrinter::Text;
using enum ExprPrinter::Level;

constexpr size_t kLongestText = 90;     // a longer expression gets a temporary
constexpr uint32_t kDeepestIndex = 64;  // bounds are sought no deeper, so the work stays linear

std::string operand(const Text& t, ExprPrinter::Level loosest) {
  return t.level <= loosest ? t.text : "(" + t.text + ")";
}

Text infix(const Text& a, std::string_view op, const Text& b, ExprPrinter::Level level,
           DType type) {
  const auto right = level == Loose ? Unary : static_cast<decltype(level)>(int(level) - 1);
  const auto left = level == Loose || level == Compare ? right : level;
  return {fmt::format("{} {} {}", operand(a, left), op, operand(b, right)), level, type};
}

Text choose(const Text& condition, const Text& a, const Text& b, DType type) {
  return {fmt::format("{} ? {} : {}", operand(condition, And), operand(a, And), operand(b, And)),
          Loose, type};
}

Text call(std::string_view function, const std::vector<Text>& arguments, DType type) {
  std::vector<std::string_view> texts;
  for (const Text& argument : arguments) texts.push_back(argument.text);
  return {fmt::format("{}({})", function, fmt::join(texts, ", ")), Atom, type};
}

// A call of one of the prelude's templates, whose parameters convert the arguments to `type`.
Text helper(std::string_view name, const std::vector<Text>& arguments, DType type) {
  return call(fmt::format("tn_{}<{}>", name, value_type(type)), arguments, type);
}

Text convert(const Text& t, DType type) {
  if (t.type == type) return t;
  return {fmt::format("({}){}", value_type(type), operand(t, Unary)), Unary, type};
}

DType common(const Text& a, const Text& b) {
  return a.type.bits() < b.type.bits() ? b.type : a.type;
}

bool is_half(DType type) { return type == f16 || type == bf16; }

// Halves are held as bits, computed on as f32, and rounded after every operation.
Text unpack(const Text& t) {
  return is_half(t.type) ? call(fmt::format("tn_{}_to_f32", t.type.name()), {t}, f32) : t;
}
Text pack(const Text& t, DType type) {
  return is_half(type) ? call(fmt::format("tn_f32_to_{}", type.name()), {t}, type) : t;
}

Text real_literal(double value, DType type) {
  if (!std::isfinite(value)) {
    const uint32_t bits = std::bit_cast<uint32_t>(static_cast<float>(value));
    return convert({fmt::format("__uint_as_float({:#x}u)", bits), Atom, f32}, type);
  }
  std::string text =
      type == f64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {text + (type == f64 ? "" : "f"), std::signbit(value) ? Unary : Atom, type};
}

Text literal(const Expr& e) {
  const DType type = e.dtype();
  const auto [bits, real, is_literal] = e->constant();
  if (is_half(type) && std::bit_cast<uint64_t>(real) == 0) return {"0", Atom, type};
  if (type.is_float()) return pack(real_literal(real, type == f64 ? f64 : f32), type);
  if (type == boolean) return {bits != 0 ? "true" : "false", Atom, type};
  if (type == u32) return {fmt::format("{}u", bits), Atom, type};
  if (type == u64) return {fmt::format("{}ull", static_cast<uint64_t>(bits)), Atom, type};
  const bool is_int = bits >= INT32_MIN && bits <= INT32_MAX;
  const std::string_view suffix = is_int ? "" : "ll";
  const DType held = type == i64 && is_int ? i32 : type;
  if (bits == INT32_MIN || bits == INT64_MIN) {  // C++ has no such literal
    return {fmt::format("{}{} - 1", bits + 1, suffix), Sum, held};
  }
  return {fmt::format("{}{}", bits, suffix), bits < 0 ? Unary : Atom, held};
}

Text cast_text(const Text& from, DType to) {
  const Text value = unpack(from);
  if (to == boolean) return infix(value, "!=", {"0", Atom, value.type}, Compare, to);
  if (to.is_integer() && value.type.is_float()) return helper("saturate", {value}, to);
  if (!is_half(to)) return convert(value, to);
  const bool is_exact_in_f32 = value.type == f32 || value.type.bits() <= 16;
  if (is_exact_in_f32) return pack(convert(value, f32), to);
  const Text wide = value.type.bits() == 64 ? value : convert(value, f64);
  return pack(call("tn_round_to_odd", {wide}, f32), to);
}

std::string_view math_function(Op op) {
  switch (op) {
    case Op::Abs: return "fabs";
    case Op::Floor: return "floor";
    case Op::Ceil: return "ceil";
    case Op::Round: return "rint";
    case Op::Sqrt: return "sqrt";
    case Op::Exp: return "exp";
    case Op::Log: return "log";
    case Op::Tanh: return "tanh";
    case Op::Erf: return "erf";
    case Op::Sin: return "sin";
    case Op::Cos: return "cos";
    case Op::Expm1: return "expm1";
    case Op::Log1p: return "log1p";
    case Op::Erfc: return "erfc";
    case Op::Tan: return "tan";
    case Op::Asin: return "asin";
    case Op::Acos: return "acos";
    case Op::Atan: return "atan";
    case Op::Sinh: return "sinh";
    case Op::Cosh: return "cosh";
    case Op::Atan2: return "atan2";
    case Op::Pow: return "pow";
    case Op::Fma: return "fma";
    default: internal_error("no CUDA form for an operation on floats");
  }
}

Text float_operation(Op op, const std::vector<Text>& x) {
  const DType type = x[0].type;
  switch (op) {
    case Op::Neg: return {"-" + operand(x[0], Atom), Unary, type};
    case Op::Add: return infix(x[0], "+", x[1], Sum, type);
    case Op::Sub: return infix(x[0], "-", x[1], Sum, type);
    case Op::Mul: return infix(x[0], "*", x[1], Product, type);
    case Op::Div: return infix(x[0], "/", x[1], Product, type);
    case Op::Mod: return helper("fmod", x, type);
    case Op::Sigmoid: return helper("sigmoid", x, type);
    case Op::Softplus: return helper("softplus", x, type);
    case Op::Min: return helper("min", x, type);
    case Op::Max: return helper("max", x, type);
    default: return call(fmt::format("{}{}", math_function(op), type == f32 ? "f" : ""), x, type);
  }
}

Text logic(Op op, const std::vector<Text>& x) {
  switch (op) {
    case Op::Not: return {"!" + operand(x[0], Unary), Unary, boolean};
    case Op::And: return infix(x[0], "&&", x[1], And, boolean);
    case Op::Or: return infix(x[0], "||", x[1], Loose, boolean);
    case Op::Xor:
    case Op::Ne: return infix(x[0], "!=", x[1], Compare, boolean);
    case Op::Eq: return infix(x[0], "==", x[1], Compare, boolean);
    case Op::Lt: return infix(x[0], "<", x[1], Compare, boolean);
    case Op::Le: return infix(x[0], "<=", x[1], Compare, boolean);
    default: internal_error("no CUDA form for an operation on booleans");
  }
}

}  // namespace

std::string_view value_type(DType dtype) { return dtype == boolean ? "bool" : dtype.name(); }

ExprPrinter ExprPrinter::inside(const Var& variable, const Expr& extent) const {
  return {source_, facts_.with_loop(variable, extent)};
}

std::vector<std::string> ExprPrinter::print(const Tuple& roots) {
  const std::vector<Expr> nodes = ir::post_order(roots);
  ir::ExprMap<int> uses;
  for (const Expr& root : roots) ++uses[root];
  for (const Expr& e : nodes) {
    for (const Expr& argument : e->args) ++uses[argument];
  }
  texts_.clear();
  for (const Expr& e : nodes) {
    Text t = translate(e);
    if (t.type != i32 && e.dtype() == i64 && fits_32_bits(e)) t = convert(t, i32);
    if (!e->args.empty() && (uses[e] > 1 || t.text.size() > kLongestText)) {
      const std::string name = source_.names.temporary();
      source_.line("const {} {} = {};", value_type(t.type), name, t.text);
      t = {name, Atom, t.type};
    }
    texts_.emplace(e, std::move(t));
  }
  std::vector<std::string> texts;
  for (const Expr& root : roots) texts.push_back(exact(root).text);
  return texts;
}

std::string ExprPrinter::element(const ir::Buffer& buffer, const std::vector<Expr>& index) {
  return fmt::format("{}[{}]", source_.names.of(buffer), index.empty() ? "0" : (*this)(index[0]));
}

bool ExprPrinter::fits_32_bits(const Expr& e) {
  if (e.dtype() != i64 || e->depth > kDeepestIndex) return false;
  const auto [entry, is_new] = fits_.try_emplace(e);
  if (is_new) {
    entry->second = facts_.highest(e).value_or(INT64_MAX) < INT32_MAX &&
                    facts_.lowest(e).value_or(INT64_MIN) > INT32_MIN;
  }
  return entry->second;
}

Text ExprPrinter::exact(const Expr& e) const {
  const Text& t = texts_.at(e);
  return t.type == i32 && e.dtype() == i64 ? t : convert(t, e.dtype());
}

Text ExprPrinter::translate(const Expr& e) {
  const DType type = e.dtype();
  if (e->op == Op::Constant) return literal(e);
  if (e->op == Op::Variable) return {source_.names.of(e), Atom, type_of(e)};
  if (e->op == Op::Load || e->op == Op::MaskedLoad) return load(e);
  std::vector<Text> x;
  for (const Expr& argument : e->args) x.push_back(exact(argument));
  if (e->op == Op::Cast) return cast_text(x[0], type);
  if (e->op == Op::Bitcast) return helper("bit_cast", {convert(x[0], e->args[0].dtype())}, type);
  if (e->op == Op::Blend || e->op == Op::Select) {
    return choose(x[0], x[1], x[2], common(x[1], x[2]));
  }
  if (type.is_integer()) return integer_operation(e);
  for (Text& t : x) t = unpack(t);
  return type == boolean ? logic(e->op, x) : pack(float_operation(e->op, x), type);
}

Text ExprPrinter::load(const Expr& e) {
  const bool is_masked = e->op == Op::MaskedLoad;
  const bool has_index = e->args.size() > (is_masked ? 1 : 0);
  const std::string index = has_index ? texts_.at(e->args[0]).text : "0";
  Text t = {fmt::format("{}[{}]", source_.names.of(e->buffer()), index), Atom, e.dtype()};
  if (t.type == boolean) t = infix(t, "!=", {"0", Atom, u8}, Compare, boolean);
  return is_masked ? choose(exact(e->args.back()), t, {"0", Atom, t.type}, t.type) : t;
}

Text ExprPrinter::integer_operation(const Expr& e) {
  const DType type = e.dtype(), wrapping = type.bits() == 64 ? u64 : u32;
  const Text a = exact(e->args.front()), b = exact(e->args.back());
  // Signed overflow is undefined in C++, so whatever may wrap is done without a sign.
  const auto ring = [&](std::string_view op, Level level) {
    if (a.type == i32 && b.type == i32 && fits_32_bits(e)) return infix(a, op, b, level, i32);
    const Text &left = texts_.at(e->args[0]), &right = texts_.at(e->args[1]);
    return infix(right.type == wrapping ? left : convert(left, wrapping), op, right, level,
                 wrapping);
  };
  switch (e->op) {
    case Op::Neg: return infix({"0", Atom, wrapping}, "-", convert(a, wrapping), Sum, wrapping);
    case Op::Abs: return helper("abs", {a}, type);
    case Op::Add: return ring("+", Sum);
    case Op::Sub: return ring("-", Sum);
    case Op::Mul: return ring("*", Product);
    case Op::Div:
    case Op::Mod: return division(e);
    case Op::Min: return helper("min", {a, b}, common(a, b));
    case Op::Max: return helper("max", {a, b}, common(a, b));
    case Op::And: return infix(a, "&", b, Loose, common(a, b));
    case Op::Or: return infix(a, "|", b, Loose, common(a, b));
    case Op::Xor: return infix(a, "^", b, Loose, common(a, b));
    case Op::Shl: return helper("shl", {a, b}, type);
    case Op::Shr: return helper("shr", {a, b}, type);
    default: internal_error("no CUDA form for an operation on integers");
  }
}

Text ExprPrinter::division(const Expr& e) {
  const Expr &dividend = e->args[0], &divisor = e->args[1];
  const Text a = exact(dividend), b = exact(divisor);
  const bool is_div = e->op == Op::Div;
  if (e.dtype() == i64 && e->depth <= kDeepestIndex && facts_.lowest(dividend).value_or(-1) >= 0 &&
      facts_.lowest(divisor).value_or(0) > 0) {
    return infix(a, is_div ? "/" : "%", b, Product, common(a, b));
  }
  // Dividing the lowest i32 by -1 must not wrap where it stands for an i64.
  const bool is_narrow = fits_32_bits(e) && common(a, b) == i32;
  return helper(is_div ? "div" : "mod", {a, b}, is_narrow ? i32 : e.dtype());
}

}  // namespace tenter::codegen::cuda
