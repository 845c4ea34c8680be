// Prints a program as the C++ that would define it, so that a failure can become a test.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "fuzz/program.h"
#include "interpret/scalar.h"
#include "ir/operation.h"
#include "ir/print.h"
#include "ir/state.h"

namespace tenter::fuzz {
namespace {

using ir::Op;

std::string number_text(DType dtype, interpret::Scalar value) {
  if (dtype == u64) return fmt::format("{}U", static_cast<uint64_t>(value.bits));
  if (!dtype.is_float()) return value.bits == INT64_MIN ? "INT64_MIN" : std::to_string(value.bits);
  if (std::isnan(value.real)) return "NAN";
  if (std::isinf(value.real)) return value.real < 0 ? "-INFINITY" : "INFINITY";
  return value.real == 0 && std::signbit(value.real) ? "-0.0" : fmt::format("{}", value.real);
}

std::string identifier(const Tensor& tensor) {
  std::string name = tensor.name();
  std::ranges::replace(name, '.', '_');
  return name;
}

class CppPrinter {
 public:
  explicit CppPrinter(ir::ExprMap<std::string> steps = {}) : parameters_(std::move(steps)) {}

  std::string definition(const Tensor& tensor) {
    std::vector<std::string> parameters;
    for (const Axis& axis : tensor->axes) parameters.push_back("Var " + axis.name());
    const auto lambda = [&](const std::string& result, const std::string& locals) {
      return fmt::format("[&]({}) {{\n{}  return {};\n}}", fmt::join(parameters, ", "), locals,
                         result);
    };
    const std::string shape = list(tensor.shape());
    if (tensor->overwrites) {
      return fmt::format("Tensor {} = in_place({}, {});\n", identifier(tensor),
                         identifier(*tensor->overwrites), identifier(ir::value_of(tensor)));
    }
    if (tensor->scatter) {
      const ir::Reduction& points = *tensor->scatter;
      if (const std::optional<Tuple> start = ir::start_of_box(points, tensor->destination)) {
        return fmt::format("Tensor {0} = update({1}, {2}, {3}, \"{0}\");\n", tensor.name(),
                           identifier(points.init[0]->tensor()), list(*start),
                           identifier(points.sources[0]->tensor()));
      }
      const std::string domain = axes(points);
      const std::string init = points.init.empty() ? "{}" : lambda(text(points.init[0]), "");
      const std::string call =
          fmt::format("scatter({}, {}, {}, {}, {{\"{}\", {}, {}, {}}})", shape, domain,
                      list(tensor->destination), text(points.sources[0]), tensor.name(),
                      text(points.where), reducer(points.combiner), init);
      return fmt::format("{}Tensor {} = {};\n", declarations_, tensor.name(), call);
    }
    if (tensor->values.size() == 1) {
      const std::string value = text(tensor->values[0]);
      return fmt::format("Tensor {0} = compute({1}, {2}, \"{0}\");\n", tensor.name(), shape,
                         lambda(value, declarations_));
    }
    const std::string values = "Tuple" + list(tensor->values);
    return fmt::format(
        "auto {0} = compute_tuple({1}, {2}, \"{0}\");\nTensor {0}_0 = {0}[0], {0}_1 = {0}[1];\n",
        tensor->name, shape, lambda(values, declarations_));
  }

  std::string list(const Tuple& exprs, std::string_view brackets = "{}") {
    std::vector<std::string> items;
    for (const Expr& expr : exprs) items.push_back(text(expr));
    return fmt::format("{}{}{}", brackets[0], fmt::join(items, ", "), brackets[1]);
  }

 private:
  std::string axes(const ir::Reduction& reduction) {
    Tuple all;
    for (const auto& [axis, begin, extent] : reduction.domain) {
      all.push_back(axis);
      if (!declared_.insert(axis).second) continue;
      const std::string first = text(begin), end = text(simplify(begin + extent));
      declarations_ +=
          fmt::format("  Axis {0} = reduce_axis({1}, {2}, \"{0}\");\n", axis.name(), first, end);
    }
    return list(all);
  }

  std::string reducer(const ir::Combiner& combiner) {
    for (size_t at = 0; at < combiner.left.size(); ++at) {
      parameters_[combiner.left[at]] = fmt::format("x[{}]", at);
      parameters_[combiner.right[at]] = fmt::format("y[{}]", at);
    }
    return fmt::format("Reducer({}, [](const Tuple& x, const Tuple& y) {{ return Tuple{}; }})",
                       list(combiner.identity), list(combiner.result));
  }

  std::string reduce(const Expr& e) {
    static const std::map<Op, std::string> kNames = {{Op::Add, "sum"}, {Op::Mul, "prod"},
                                                     {Op::Max, "max"}, {Op::Min, "min"},
                                                     {Op::And, "all"}, {Op::Or, "any"}};
    const ir::Reduction parts = ir::reduction_of(e);
    const std::string domain = axes(parts);
    if (const auto op = ir::builtin_op(parts.combiner)) {
      return fmt::format("{}({}, {}, {{{}, {}}})", kNames.at(*op), text(parts.sources[0]), domain,
                         parts.init.empty() ? "{}" : text(parts.init[0]), text(parts.where));
    }
    return fmt::format("{}({}, {}, {{{}, {}}})[{}]", reducer(parts.combiner), list(parts.sources),
                       domain, list(parts.init), text(parts.where), ir::component_of(e));
  }

  std::string text(const Expr& e) {
    // In the order of Op, from Neg on. Those that are not words stand between their operands.
    static constexpr std::string_view kSpelling[] = {
        "-",   "!",   "abs", "floor", "ceil", "round", "sqrt", "exp",     "log",     "tanh", "erf",
        "sin", "cos", "+",   "-",     "*",    "/",     "%",    "minimum", "maximum", "pow",  "&",
        "|",   "^",   "<<",  ">>",    "==",   "!=",    "<",    "<=",      "select"};
    switch (e->op) {
      case Op::Constant: {
        const ir::Constant& c = e->constant();
        const std::string value =
            number_text(e.dtype(), e.dtype().is_float() ? interpret::Scalar{.real = c.real}
                                                        : interpret::Scalar{c.bits});
        if (e.dtype() == boolean) return c.bits != 0 ? "true" : "false";
        return e.dtype() == i64 ? value : fmt::format("cast({}, {})", e.dtype(), value);
      }
      case Op::Variable: return parameters_.contains(e) ? parameters_[e] : e->variable().name;
      case Op::Read: return identifier(e->tensor()) + list(e->args, "()");
      case Op::Cast: return fmt::format("cast({}, {})", e.dtype(), text(e->args[0]));
      case Op::Bitcast: return fmt::format("bitcast({}, {})", e.dtype(), text(e->args[0]));
      case Op::Reduce: return reduce(e);
      case Op::Fma: return "fma" + list(e->args, "()");
      default: break;
    }
    std::string name(kSpelling[static_cast<size_t>(e->op) - static_cast<size_t>(Op::Neg)]);
    if (e->args.size() == 1 || std::isalpha(name[0]) != 0) return name + list(e->args, "()");
    if (e.dtype() == boolean && (e->op == Op::And || e->op == Op::Or)) name += name;
    return fmt::format("({} {} {})", text(e->args[0]), name, text(e->args[1]));
  }

  std::string declarations_;
  ir::ExprSet declared_;
  ir::ExprMap<std::string> parameters_;
};

// The tensors of the step whose index is `step`, or with none, those outside all steps.
std::string definitions_in(const std::vector<Tensor>& tensors, const Axis* step,
                           ir::ExprMap<std::string> steps) {
  const auto names = [](const Tuple& reads) {
    std::vector<std::string> all;
    for (const Expr& read : reads) all.push_back(identifier(read->tensor()));
    return fmt::format("{{{}}}", fmt::join(all, ", "));
  };
  std::string text;
  for (const Tensor& tensor : tensors) {
    const bool is_here = tensor->steps.empty()
                             ? step == nullptr
                             : step != nullptr && tensor->steps.back().same_as(*step);
    if (!is_here || tensor->kind == ir::Operation::Kind::Placeholder ||
        tensor->kind == ir::Operation::Kind::Previous)
      continue;
    if (!tensor->scan) {
      text += CppPrinter(steps).definition(tensor);
      continue;
    }
    const ir::Recurrence& scan = *tensor->scan;
    Tuple initial;
    std::string previous, results;
    for (size_t s = 0; s < scan.previous.size(); ++s) {
      initial.push_back(scan.previous[s]->values[0]);
      previous += fmt::format("Tensor {} = previous[{}];\n", identifier(scan.previous[s]), s);
      results += fmt::format("Tensor {} = {}_all[{}];\n", identifier(ir::sibling(tensor, s)),
                             tensor->name, s);
    }
    steps[scan.step] = tensor->name + "_t";
    text += fmt::format(
        "auto {0}_all = scan({1}, {2}, [&](Var {0}_t, const std::vector<Tensor>& previous) {{\n"
        "{3}{4}return std::vector{5};\n}}, {{\"{0}\", {6}, {7}}});\n{8}",
        tensor->name, CppPrinter().list(tensor->shape, "()"), names(initial), previous,
        definitions_in(tensors, &scan.step, steps), names(tensor->values), scan.position,
        scan.reverse, results);
  }
  return text;
}

std::string input_text(const Tensor& tensor, const Array& array) {
  const DType dtype = tensor.dtype();
  std::vector<std::string> values;
  for (int64_t at = 0; at < array.size(); ++at) {
    const auto* element = static_cast<const std::byte*>(array.data()) + at * dtype.bytes();
    values.push_back(number_text(dtype, read_element(interpret::type_of(dtype), element)));
  }
  const std::string shape = fmt::format("{{{}}}", fmt::join(array.shape(), ", "));
  const std::string all = fmt::format("{{{}}}", fmt::join(values, ", "));
  const std::string made =
      dtype.is_integer() ? fmt::format("Array::from<{}int{}_t>({}, {})",
                                       dtype.name()[0] == 'u' ? "u" : "", dtype.bits(), all, shape)
                         : fmt::format("from_doubles({}, {}, {})", all, shape, dtype);
  if (ir::is_constant_tensor(tensor))
    return fmt::format("Tensor {0} = constant({1}, \"{0}\");\n", tensor.name(), made);
  return fmt::format("Tensor {0} = placeholder({1}, {2}, \"{0}\"{4});\nArray {0}_data = {3};\n",
                     tensor.name(), CppPrinter().list(tensor.shape()), dtype, made,
                     tensor->is_strided ? ", {.strided = true}" : "");
}

}  // namespace

std::string to_cpp(const Program& program) {
  std::string text;
  for (const auto& [symbol, value] : program.sizes) {
    text += fmt::format("Var {0} = size(\"{0}\");  // {1}\n", symbol.name(), value);
  }
  for (const auto& [tensor, array] : program.inputs) text += input_text(tensor, array);
  for (const Tensor& tensor : program.constants) text += input_text(tensor, *tensor->elements);
  text += definitions_in(ir::dataflow(program.outputs), nullptr, {});
  std::vector<std::string> outputs;
  for (const Tensor& tensor : program.outputs) outputs.push_back(identifier(tensor));
  return text + fmt::format("Schedule s({{{}}});\n", fmt::join(outputs, ", "));
}

}  // namespace tenter::fuzz
