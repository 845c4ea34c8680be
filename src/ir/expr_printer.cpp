// Printing expressions, with C++'s precedence and no more parentheses than it needs.
#include "ir/expr_printer.h"

#include <algorithm>

#include "ir/print.h"
#include "ir/rounding.h"
#include "ir/walk.h"

namespace tenter::ir {
namespace {

// A repeated part with more nodes than this gets a `let`.
constexpr size_t kLargePart = 24;

enum Precedence {
  kAny,
  kOr,
  kAnd,
  kBitOr,
  kXor,
  kBitAnd,
  kCompare,
  kShift,
  kSum,
  kProduct,
  kPrefix,
  kAtom
};

// An operator with its precedence, or the name of a function.
struct Spelling {
  std::string_view text;
  int precedence = kAtom;
};

Spelling spelling(const Expr& e) {
  const bool is_logic = e.dtype() == boolean;
  switch (e->op) {
    case Op::Constant:
    case Op::Variable:
    case Op::Read:
    case Op::Load:
    case Op::MaskedLoad:
    case Op::Reduce:
    case Op::Fail: return {};
    case Op::Cast: return {e.dtype().name()};
    case Op::Neg: return {"-", kPrefix};
    case Op::Not: return {"!", kPrefix};
    case Op::Abs: return {"abs"};
    case Op::Floor: return {"floor"};
    case Op::Ceil: return {"ceil"};
    case Op::Round: return {"round"};
    case Op::Sqrt: return {"sqrt"};
    case Op::Exp: return {"exp"};
    case Op::Log: return {"log"};
    case Op::Tanh: return {"tanh"};
    case Op::Erf: return {"erf"};
    case Op::Sin: return {"sin"};
    case Op::Cos: return {"cos"};
    case Op::Expm1: return {"expm1"};
    case Op::Log1p: return {"log1p"};
    case Op::Erfc: return {"erfc"};
    case Op::Sigmoid: return {"sigmoid"};
    case Op::Softplus: return {"softplus"};
    case Op::Tan: return {"tan"};
    case Op::Asin: return {"asin"};
    case Op::Acos: return {"acos"};
    case Op::Atan: return {"atan"};
    case Op::Sinh: return {"sinh"};
    case Op::Cosh: return {"cosh"};
    case Op::Atan2: return {"atan2"};
    case Op::Bitcast: return {"bitcast"};
    case Op::Add: return {" + ", kSum};
    case Op::Sub: return {" - ", kSum};
    case Op::Mul: return {" * ", kProduct};
    case Op::Div: return {" / ", kProduct};
    case Op::Mod: return {" % ", kProduct};
    case Op::Min: return {"min"};
    case Op::Max: return {"max"};
    case Op::Pow: return {"pow"};
    case Op::Fma: return {is_optional_fma(e) ? "muladd" : "fma"};
    case Op::And: return is_logic ? Spelling{" && ", kAnd} : Spelling{" & ", kBitAnd};
    case Op::Or: return is_logic ? Spelling{" || ", kOr} : Spelling{" | ", kBitOr};
    case Op::Xor: return {" ^ ", kXor};
    case Op::Shl: return {" << ", kShift};
    case Op::Shr: return {" >> ", kShift};
    case Op::Eq: return {" == ", kCompare};
    case Op::Ne: return {" != ", kCompare};
    case Op::Lt: return {" < ", kCompare};
    case Op::Le: return {" <= ", kCompare};
    case Op::Select: return {"select"};
    case Op::Blend: return {"blend"};
  }
  return {};
}

std::string constant_text(const Expr& e, bool type_is_clear) {
  const Constant& value = e->constant();
  const DType dtype = e.dtype();
  if (dtype == boolean) return value.bits != 0 ? "true" : "false";
  std::string text =
      dtype == u64 ? fmt::to_string(static_cast<uint64_t>(value.bits)) : fmt::to_string(value.bits);
  if (dtype.is_float()) {
    text = dtype == f64 || value.is_literal ? fmt::to_string(value.real)
                                            : fmt::to_string(static_cast<float>(value.real));
    if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  }
  const bool is_plain = type_is_clear || value.is_literal || dtype == i64 || dtype == f32;
  return is_plain ? text : fmt::format("{}({})", dtype, text);
}

// Whether the last two arguments, which have one type, show it without spelling it out.
bool operands_show_type(const Expr& e) {
  const auto is_constant = [](const Expr& arg) { return arg->op == Op::Constant; };
  return e->args.size() >= 2 && !std::all_of(e->args.end() - 2, e->args.end(), is_constant);
}

std::string_view reduction_name(Op op) {
  switch (op) {
    case Op::Add: return "sum";
    case Op::Mul: return "prod";
    case Op::Max: return "max";
    case Op::Min: return "min";
    case Op::And: return "all";
    default: return "any";
  }
}

}  // namespace

std::string ExprPrinter::unused_name(const std::string& base) {
  for (size_t number = namesakes_[base]++;; ++number) {
    std::string name = number == 0 ? base : fmt::format("{}_{}", base, number);
    if (taken_.insert(name).second) return name;
  }
}

std::string ExprPrinter::base_of(const std::string& name) const {
  return hides_names_ ? "x" : printable(name);
}

std::string ExprPrinter::name_of(const std::string& name) {
  const auto [at, is_new] = names_.try_emplace(&name);
  if (is_new) at->second = unused_name(base_of(name));
  return at->second;
}

std::string ExprPrinter::declare(const std::string& name) {
  if (!names_.contains(&name)) declared_.push_back({&name, base_of(name)});
  return name_of(name);
}

void ExprPrinter::leave(size_t mark) {
  for (; declared_.size() > mark; declared_.pop_back()) {
    taken_.erase(names_.extract(declared_.back().thing).mapped());
    --namesakes_[declared_.back().base];
  }
}

std::vector<std::string> ExprPrinter::share(const Tuple& roots) {
  const std::vector<Expr> nodes = post_order(roots);
  ExprMap<size_t> uses, size;
  for (const Expr& root : roots) ++uses[root];
  for (const Expr& node : nodes) {
    for (const Expr& arg : node->args) ++uses[arg];
  }
  shared_ = {};
  std::vector<std::string> lets;
  for (const Expr& node : nodes) {
    size_t total = 1;
    for (const Expr& arg : node->args) total += size[arg];
    if (uses[node] > 1 && total > kLargePart) {
      const std::string name = unused_name(fmt::format("t{}", lets_++));
      lets.push_back(fmt::format("let {} = {}", name, text(node)));
      shared_.emplace(node, name);
      total = 1;
    }
    size[node] = total;
  }
  return lets;
}

std::string ExprPrinter::text(const Expr& e, bool type_is_clear) {
  std::string out;
  write(out, e, kAny, type_is_clear);
  return out;
}

std::string ExprPrinter::list(const Tuple& values) {
  std::string out;
  for (const Expr& value : values) out.append(out.empty() ? "" : ", ").append(text(value));
  return out;
}

std::string ExprPrinter::element(const std::string& name, const Tuple& indices) {
  const std::string shown = name_of(name);
  return fmt::format("{}[{}]", shown, list(indices));
}

std::string ExprPrinter::text(const Combiner& combiner) {
  if (const auto op = builtin_op(combiner)) return std::string(reduction_name(*op));
  const size_t outside = mark();
  const auto parameters = [&](const std::vector<Var>& side) {
    for (const Var& parameter : side) declare(parameter.name());
    return list(Tuple(side.begin(), side.end()));
  };
  const std::string left = parameters(combiner.left), right = parameters(combiner.right);
  const std::string result = list(combiner.result);
  leave(outside);
  return fmt::format("reduce{{({}), ({}) -> ({}), identity ({})}}", left, right, result,
                     list(combiner.identity));
}

std::string ExprPrinter::points(const Reduction& reduction) {
  std::string out;
  for (const auto& [axis, begin, extent] : reduction.domain) {
    const bool is_difference = extent->op == Op::Sub && extent->args[1].same_as(begin);
    const std::string first = text(begin);
    const std::string last = text(is_difference ? extent->args[0] : begin + extent);
    out += fmt::format(", {} in {}..{}", declare(axis.name()), first, last);
  }
  if (!is_true(reduction.where)) out.append(", where ").append(text(reduction.where));
  return out;
}

std::string ExprPrinter::reduce_text(const Expr& reduce) {
  const Reduction reduction = reduction_of(reduce);
  const std::string combiner = text(reduction.combiner);
  const size_t outside = mark();
  const std::string over = points(reduction);
  std::string out = fmt::format("{}({}{}", combiner, list(reduction.sources), over);
  leave(outside);
  if (!reduction.init.empty()) out.append(", init ").append(list(reduction.init));
  return out + (reduction.sources.size() == 1 ? ")" : fmt::format(").{}", component_of(reduce)));
}

void ExprPrinter::write_arguments(std::string& out, const Expr& e, size_t count) {
  for (size_t at = 0; at < count; ++at) {
    if (at > 0) out += ", ";
    write(out, e->args[at], kAny, operands_show_type(e));
  }
}

void ExprPrinter::write(std::string& out, const Expr& e, int context, bool type_is_clear) {
  const auto [symbol, precedence] = spelling(e);
  if (const auto found = shared_.find(e); found != shared_.end()) {
    out += found->second;
  } else if (precedence < context) {
    out += '(';
    write(out, e, kAny, type_is_clear);
    out += ')';
  } else if (precedence == kPrefix) {
    out += symbol;
    write(out, e->args[0], kAtom, false);
  } else if (precedence != kAtom) {
    write(out, e->args[0], precedence + (precedence == kCompare ? 1 : 0), operands_show_type(e));
    out += symbol;
    write(out, e->args[1], precedence + 1, operands_show_type(e));
  } else if (!symbol.empty()) {
    out.append(symbol) += '(';
    if (e->op == Op::Bitcast) out.append(e.dtype().name()) += ", ";
    write_arguments(out, e, e->args.size());
    out += ')';
  } else if (e->op == Op::Constant) {
    out += constant_text(e, type_is_clear);
  } else if (e->op == Op::Variable) {
    out += name_of(e->variable().name);
  } else if (e->op == Op::Reduce) {
    out += reduce_text(e);
  } else if (e->op == Op::Fail) {
    out += fmt::format("fail({}{}", quote(e->message()), e->args.empty() ? "" : ", ");
    write_arguments(out, e, e->args.size());
    out += ')';
  } else {
    const bool is_masked = e->op == Op::MaskedLoad;
    out.append(name_of(e->op == Op::Read ? e->tensor().name() : e->buffer().name())) += '[';
    write_arguments(out, e, e->args.size() - (is_masked ? 1 : 0));
    if (is_masked) out.append(e->args.size() > 1 ? " if " : "if ").append(text(e->args.back()));
    out += ']';
  }
}

}  // namespace tenter::ir
