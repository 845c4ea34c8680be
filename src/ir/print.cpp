// Printing definitions, lone expressions, and the pieces of messages.
#include "ir/print.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ostream>

#include "ir/expr_printer.h"
#include "ir/lists.h"
#include "ir/operation.h"
#include "support/deep_stack.h"

namespace tenter {
namespace ir {
namespace {

// Every `let` that `roots` need, for text that stays on one line.
std::string inline_lets(ExprPrinter& printer, const Tuple& roots) {
  std::string out;
  for (const std::string& let : printer.share(roots)) out.append(let).append("; ");
  return out;
}

// All of a scan's states, since they advance together.
std::string scan_definition(const Tensor& tensor) {
  const Recurrence& scan = *tensor->scan;
  ExprPrinter printer;
  std::vector<std::string> states;
  for (size_t state = 0; state < scan.previous.size(); ++state) {
    const Tensor& previous = scan.previous[state];
    const Tuple axes(previous->axes.begin(), previous->axes.end());
    const std::string result =
        printer.element(sibling(tensor, state).name(), inserted(axes, scan.position, scan.step));
    const std::string kept = printer.element(previous.name(), axes);
    states.push_back(
        fmt::format("{} = {} = {}", result, kept, printer.text(tensor->values[state])));
  }
  return fmt::format("scan {} in 0..{}{}: {}", printable(scan.step.name()), scan.step.extent(),
                     scan.reverse ? " backwards" : "", fmt::join(states, "; "));
}

std::string definition(const Tensor& tensor) {
  if (tensor->scan) return scan_definition(tensor);
  ExprPrinter printer;
  const Tuple axes(tensor->axes.begin(), tensor->axes.end());
  const std::string target = printer.element(tensor.name(), axes);
  if (!tensor->scatter) {
    const Expr& value = tensor->values[result_index(tensor)];
    const std::string lets = inline_lets(printer, {value});
    return fmt::format("{}{} = {}{}", lets, target, printer.text(value),
                       tensor->kind == Operation::Kind::Previous ? " before the first step" : "");
  }
  const Reduction& scatter = *tensor->scatter;
  Tuple parts = tensor->destination;
  parts.push_back(make_reduce(scatter)[0]);
  const std::string lets = inline_lets(printer, parts);
  const std::string start =
      printer.list(scatter.init.empty() ? scatter.combiner.identity : scatter.init);
  const std::string combiner = printer.text(scatter.combiner), points = printer.points(scatter);
  const std::string source = printer.list(scatter.sources);
  return fmt::format("{}{} = {}; scatter {}({}{}) into {}", lets, target, start, combiner, source,
                     points, printer.element(tensor.name(), tensor->destination));
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (tensor->kind == Operation::Kind::Placeholder) {
    const char* kind = is_constant_tensor(tensor) ? "constant "
                       : tensor->is_strided       ? "strided "
                                                  : "";
    return fmt::format("{}: {}{}", printable(tensor.name()), kind,
                       to_string(tensor.dtype(), tensor.shape()));
  }
  return support::on_deep_stack([&] { return definition(tensor); });
}

std::string to_string(DType dtype, const Shape& shape) {
  return fmt::format("{}[{}]", dtype, fmt::join(shape, ", "));
}

std::string printable(std::string_view name) {
  const auto is_letter = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
  };
  const auto is_plain = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '.'; };
  const bool needs_no_quotes =
      !name.empty() && is_letter(name[0]) && std::ranges::all_of(name, is_plain);
  return needs_no_quotes ? std::string(name) : quote(name);
}

std::string quote(std::string_view text) { return fmt::format("{:?}", text); }

}  // namespace ir

std::string to_string(const Expr& expr) {
  return support::on_deep_stack([&] {
    ir::ExprPrinter printer;
    const std::string lets = ir::inline_lets(printer, {expr});
    return lets + printer.text(expr);
  });
}

std::ostream& operator<<(std::ostream& out, const Expr& expr) { return out << to_string(expr); }

}  // namespace tenter
