// Writes and reads a definition as one list, in which an item refers to earlier ones by number.
// An expression is [op, type, arguments, payload], and an operation is an object.
#include "ir/serial.h"

#include <bit>
#include <ranges>

#include "ir/dtypes.h"
#include "ir/operation.h"
#include "support/deep_stack.h"
#include "support/errors.h"

namespace tenter::ir {
namespace {

class DefinitionWriter {
 public:
  Json write(const std::vector<Tensor>& arguments) {
    const std::vector<Tensor> order = dataflow(arguments);
    // Of two scans' indices, the one that is made first is the outer.
    for (const Tensor& tensor : order | std::views::reverse) {
      if (tensor->scan) id(tensor->scan->step);
    }
    for (const Tensor& tensor : order) add_operation(tensor);
    Json places = Json::array();
    for (const Tensor& argument : arguments) places.push_back(place(argument));
    return {{"structure", {{"items", items_}, {"arguments", places}}}, {"names", names_}};
  }

 private:
  Json place(const Tensor& tensor) {
    return {operations_.at(sibling(tensor, 0)), result_index(tensor)};
  }

  template <class E>
  Json ids(const std::vector<E>& expressions) {
    Json list = Json::array();
    for (const Expr& expr : expressions) list.push_back(id(expr));
    return list;
  }

  size_t id(const Expr& expr) {
    if (const auto known = expressions_.find(expr); known != expressions_.end())
      return known->second;
    const Json arguments = ids(expr->args);
    items_.push_back(Json::array({expr->op, expr->dtype.name(), arguments, payload(expr)}));
    return expressions_.emplace(expr, expressions_.size()).first->second;
  }

  Json payload(const Expr& expr) {
    switch (expr->op) {
      case Op::Constant:
        return expr->dtype.is_float() ? std::bit_cast<int64_t>(expr->constant().real)
                                      : expr->constant().bits;
      case Op::Variable: {
        const Json range = ids(expr->variable().range);
        names_.push_back(expr->variable().name);
        return Json::array({expr->variable().is_size, range});
      }
      case Op::Read: return place(expr->tensor());
      case Op::Reduce: {
        const auto& layout = std::get<ReduceLayout>(expr->payload);
        return Json::array({layout.axes, layout.width, layout.component, layout.has_init});
      }
      case Op::Fail: names_.push_back(expr->message()); return nullptr;
      default: return nullptr;
    }
  }

  Json scatter(const Reduction& reduction) {
    Json domain = Json::array();
    for (const Domain& one : reduction.domain) {
      domain.push_back(ids(Tuple{one.axis, one.begin, one.extent}));
    }
    const Combiner& combiner = reduction.combiner;
    return {{"left", ids(combiner.left)},
            {"right", ids(combiner.right)},
            {"result", ids(combiner.result)},
            {"identity", ids(combiner.identity)},
            {"domain", domain},
            {"sources", ids(reduction.sources)},
            {"where", id(reduction.where)},
            {"init", ids(reduction.init)}};
  }

  Json scan(const Recurrence& recurrence) {
    Json previous = Json::array();
    for (const Tensor& state : recurrence.previous) previous.push_back(place(state));
    return {{"step", id(recurrence.step)},
            {"position", recurrence.position},
            {"reverse", recurrence.reverse},
            {"previous", previous}};
  }

  void add_operation(const Tensor& tensor) {
    Json dtypes = Json::array();
    for (const DType dtype : tensor->dtypes) dtypes.push_back(dtype.name());
    Json item = {{"kind", tensor->kind},
                 {"shape", ids(tensor->shape)},
                 {"dtypes", dtypes},
                 {"axes", ids(tensor->axes)},
                 {"values", ids(tensor->values)},
                 {"scatter", tensor->scatter ? scatter(*tensor->scatter) : Json()},
                 {"destination", ids(tensor->destination)}};
    // Keys that other operations lack, so that their digests stay as they are.
    if (tensor->scan) item["scan"] = scan(*tensor->scan);
    if (tensor->kind == Operation::Kind::Previous) item["steps"] = ids(tensor->steps);
    if (tensor->overwrites) item["overwrites"] = place(*tensor->overwrites);
    if (tensor->is_strided) item["strided"] = true;
    if (is_constant_tensor(tensor)) item["constant"] = true;
    items_.push_back(item);
    names_.push_back(tensor->name);
    operations_.emplace(sibling(tensor, 0), operations_.size());
  }

  Json items_ = Json::array(), names_ = Json::array();
  ExprMap<size_t> expressions_;
  std::unordered_map<Tensor, size_t> operations_;
};

class DefinitionReader {
 public:
  DefinitionReader(const Json& names, Precision precision, const std::vector<Array>& constants)
      : names_(names), precision_(precision), constants_(constants) {}

  std::vector<Tensor> read(const Json& structure) {
    for (const Json& item : structure.at("items")) {
      if (item.is_array()) {
        expressions_.push_back(expression(item));
        written_types_.push_back(type(item.at(1), Precision::AsWritten));
      } else {
        operations_.push_back(operation(item));
      }
    }
    std::vector<Tensor> arguments;
    for (const Json& place : structure.at("arguments")) arguments.push_back(tensor(place));
    return arguments;
  }

 private:
  std::string next_name() { return names_.at(names_used_++); }
  Tensor tensor(const Json& place) const {
    return sibling(operations_.at(place.at(0)), place.at(1));
  }

  static DType type(const std::string& name, Precision precision) {
    const DType* dtype = std::ranges::find(kDTypes, name, &DType::name);
    if (dtype == std::end(kDTypes)) refuse<ArgumentError>("there is no type called {}.", name);
    return precision == Precision::Wide && dtype->is_float() ? f64 : *dtype;
  }

  template <class E = Expr>
  std::vector<E> all(const Json& ids) const {
    std::vector<E> list;
    for (const size_t id : ids) list.emplace_back(expressions_.at(id));
    return list;
  }

  Expr expression(const Json& item) {
    const auto op = item.at(0).get<Op>();
    const DType dtype = type(item.at(1), precision_);
    const Tuple args = all(item.at(2));
    const Json& payload = item.at(3);
    switch (op) {
      case Op::Constant:
        return dtype.is_float()
                   ? real_constant(dtype, std::bit_cast<double>(payload.get<int64_t>()))
                   : constant(dtype, payload);
      case Op::Variable: {
        if (payload.at(0).get<bool>()) return size(next_name());
        const Tuple range = all(payload.at(1));
        if (range.empty()) return make_variable(next_name(), dtype);
        return make_axis(next_name(), range.at(0), range.at(1));
      }
      case Op::Read: return cast(dtype, make(op, tensor(payload).dtype(), args, tensor(payload)));
      case Op::Reduce:
        return make(op, dtype, args,
                    ReduceLayout{payload.at(0), payload.at(1), payload.at(2), payload.at(3)});
      case Op::Bitcast:  // bits mean something only in the types as written
        return cast(dtype, bitcast(type(item.at(1), Precision::AsWritten),
                                   cast(written_types_.at(item.at(2).at(0)), args.at(0))));
      case Op::Fail: return fail(dtype, next_name(), args);
      default: return make(op, dtype, args);
    }
  }

  Reduction scatter(const Json& item) const {
    std::vector<Domain> domain;
    for (const Json& ids : item.at("domain")) {
      const Tuple parts = all(ids);
      domain.push_back({Axis(parts.at(0)), parts.at(1), parts.at(2)});
    }
    return {.combiner = {all<Var>(item.at("left")), all<Var>(item.at("right")),
                         all(item.at("result")), all(item.at("identity"))},
            .domain = domain,
            .sources = all(item.at("sources")),
            .where = expressions_.at(item.at("where")),
            .init = all(item.at("init"))};
  }

  Recurrence scan(const Json& item) const {
    std::vector<Tensor> previous;
    for (const Json& place : item.at("previous")) previous.push_back(tensor(place));
    return {Axis(expressions_.at(item.at("step"))), item.at("position"), item.at("reverse"),
            previous};
  }

  Tensor operation(const Json& item) {
    Operation made = {.kind = item.at("kind"),
                      .name = next_name(),
                      .shape = all(item.at("shape")),
                      .axes = all<Axis>(item.at("axes")),
                      .values = all(item.at("values")),
                      .destination = all(item.at("destination"))};
    const bool is_input = made.kind == Operation::Kind::Placeholder;
    for (const Json& name : item.at("dtypes")) {
      made.dtypes.push_back(type(name, is_input ? Precision::AsWritten : precision_));
    }
    if (!item.at("scatter").is_null()) made.scatter = scatter(item.at("scatter"));
    if (item.contains("scan")) made.scan = scan(item.at("scan"));
    if (item.contains("steps")) made.steps = all<Axis>(item.at("steps"));
    if (item.contains("overwrites")) made.overwrites = tensor(item.at("overwrites"));
    made.is_strided = item.contains("strided");
    if (item.contains("constant")) made.elements = constants_.at(constants_used_++);
    return make_tensors(std::move(made)).front();
  }

  const Json& names_;
  size_t names_used_ = 0;
  Precision precision_;
  const std::vector<Array>& constants_;
  size_t constants_used_ = 0;
  std::vector<Expr> expressions_;
  std::vector<DType> written_types_;  // of `expressions_`
  std::vector<Tensor> operations_;
};

}  // namespace

Json write_definition(const std::vector<Tensor>& arguments) {
  return support::on_deep_stack([&] { return DefinitionWriter().write(arguments); });
}

std::vector<Array> constants_of(const std::vector<Tensor>& arguments) {
  std::vector<Array> constants;
  for (const Tensor& tensor : dataflow(arguments)) {
    if (is_constant_tensor(tensor)) constants.push_back(*tensor->elements);
  }
  return constants;
}

std::vector<Tensor> read_definition(const Json& definition, Precision precision,
                                    const std::vector<Array>& constants) {
  return support::on_deep_stack([&] {
    return DefinitionReader(definition.at("names"), precision, constants)
        .read(definition.at("structure"));
  });
}

}  // namespace tenter::ir
