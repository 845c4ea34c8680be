#include "bridge.h"

#include <nlohmann/json.hpp>
#include <stdexcept>

namespace benchmark {
namespace {

using namespace tenter;
using Json = nlohmann::json;
using Integers = std::vector<int64_t>;

const std::map<std::string, DType> kTypes = {{"float32", f32}, {"float64", f64},  {"int64", i64},
                                             {"int32", i32},   {"int8", i8},      {"uint8", u8},
                                             {"float16", f16}, {"bfloat16", bf16}};
const std::map<std::string, Expr (*)(const Expr&)> kUnary = {
    {"floor", floor}, {"abs", abs},   {"sqrt", sqrt},  {"exp", exp},
    {"log", log},     {"tanh", tanh}, {"round", round}};
const std::map<std::string, Expr (*)(const Expr&, const Expr&)> kBinary = {
    {"+", operator+ },
     {"-", operator- },
      {"*", operator* },
       {"/", operator/ },
        {"%", operator% }, {"<", (operator<)},
         {"<=", operator<= },
          {"==", operator== },
           {"&&", operator&& }, {"minimum", minimum}, {"maximum", maximum}, {"pow", pow}};

// A call is a list of a function's name and its arguments. {"call": n} is the result of call n.
// Calls are made on first use, since those in a body must wait for the indices of its `compute`.
class Reader {
 public:
  Reader(Json calls, const Job& job) : calls_(std::move(calls)), job_(job) {}

  std::vector<Tensor> tensors(const Json& list) {
    std::vector<Tensor> all;
    for (const Json& item : list) all.push_back(tensor(item));
    return all;
  }

  Tensor tensor(const Json& value) { return results(value).at(0); }

 private:
  const std::vector<Tensor>& results(const Json& value) {
    const size_t number = value.at("call");
    if (!tensors_.contains(number)) tensors_.emplace(number, make_tensors(calls_.at(number)));
    return tensors_.at(number);
  }

  Expr expr(const Json& value) {
    if (value.is_number_integer()) return value.get<int64_t>();
    if (value.is_number()) return value.get<double>();
    const size_t number = value.at("call");
    if (!exprs_.contains(number)) exprs_.emplace(number, make_expr(calls_.at(number)));
    return exprs_.at(number);
  }

  std::vector<Expr> exprs(const Json& list) {
    std::vector<Expr> all;
    for (const Json& item : list) all.push_back(expr(item));
    return all;
  }

  Axes axes(const Json& list) {
    Axes all;
    for (const Json& item : list) all.list.emplace_back(expr(item));
    return all;
  }

  Expr make_expr(const Json& call) {
    const std::string name = call[0];
    if (kUnary.contains(name)) return kUnary.at(name)(expr(call[1]));
    if (kBinary.contains(name)) return kBinary.at(name)(expr(call[1]), expr(call[2]));
    if (name == "sigmoid") return sigmoid(expr(call[1]));
    if (name == "literal") return std::stod(call[1].get<std::string>());
    if (name == "size") return tenter::size(call[1].get<std::string>());
    if (name == "read") return tensor(call[1])(exprs(call[2]));
    if (name == "cast") return cast(kTypes.at(call[1]), expr(call[2]));
    if (name == "select") return select(expr(call[1]), expr(call[2]), expr(call[3]));
    if (name == "reduce_range") return reduce_axis(expr(call[1]), expr(call[2]), "k");
    if (name == "reduce_axis") return reduce_axis(expr(call[1]), call[2].get<std::string>());
    if (name == "max") return max(expr(call[1]), axes(call[2]));
    if (name == "argmax") return argmax(expr(call[1]), Axis(expr(call[2])));
    if (name == "sum") {
      ReduceOptions options;
      if (!call[3].is_null()) options.where = expr(call[3]);
      return sum(expr(call[1]), axes(call[2]), options);
    }
    throw std::invalid_argument(fmt::format("there is no expression {}", name));
  }

  Tensor make_compute(const Json& call) {
    const auto body = [&](const std::vector<Expr>& indices) {
      for (size_t d = 0; d < indices.size(); ++d) exprs_.emplace(call[2][d].at("call"), indices[d]);
      return expr(call[3]);
    };
    return compute(exprs(call[1]), body, {.name = call[4], .axes = call[5]});
  }

  std::vector<Tensor> make_scan(const Json& call) {
    const auto step = [&](const Var& t, const std::vector<Tensor>& previous) {
      exprs_.emplace(call[3].at("call"), t);
      for (size_t s = 0; s < previous.size(); ++s) tensors_[call[4][s].at("call")] = {previous[s]};
      return tensors(call[5]);
    };
    return scan(expr(call[1]), tensors(call[2]), step, {.position = call[6]});
  }

  std::vector<Tensor> make_tensors(const Json& call) {
    const std::string name = call[0];
    if (name == "placeholder") return {placeholder(exprs(call[1]), kTypes.at(call[2]), call[3])};
    if (name == "constant") {
      const Operand& array = job_.arrays[call[4].get<size_t>()];
      return {constant(Array::view({array.data, array.shape(), kTypes.at(call[2])}), call[3])};
    }
    if (name == "compute") return {make_compute(call)};
    if (name == "scan") return make_scan(call);
    if (name == "scatter")
      return {scatter(exprs(call[1]), axes(call[2]), exprs(call[3]), expr(call[4]))};
    if (name == "gradient") return gradient(tensor(call[1]), tensors(call[2]), tensor(call[3]));
    if (name == "result") return {results(call[1]).at(call[2])};
    return {make_operator(name, call)};
  }

  Tensor make_operator(const std::string& name, const Json& call) {
    if (name == "concatenate") return ops::concatenate(tensors(call[1]), call[2]);
    const Tensor x = tensor(call[1]);
    const auto integer = [&](size_t place) { return call.at(place).get<int64_t>(); };
    if (name == "in_place") return in_place(x, tensor(call[2]));
    if (name == "gelu") return ops::gelu(x);
    if (name == "softmax") return ops::softmax(x, integer(2));
    if (name == "cumsum") return ops::cumsum(x, integer(2));
    if (name == "attention") {
      ops::AttentionOptions options{.causal = call[4]};
      if (!call[5].is_null()) options.mask = tensor(call[5]);
      return ops::attention(x, tensor(call[2]), tensor(call[3]), options);
    }
    if (name == "quantized_linear") {
      return ops::quantized_linear(ops::quantize(x),
                                   {tensor(call[2]), tensor(call[3]), call[4], call[5]});
    }
    if (name == "layer_norm") return ops::layer_norm(x, tensor(call[2]), tensor(call[3]));
    if (name == "transpose") return ops::transpose(x, call[2].get<Integers>());
    if (name == "reshape") return ops::reshape(x, exprs(call[2]));
    if (name == "pad") return ops::pad(x, call[2], call[3], {.mode = call[4]});
    if (name == "resize")
      return ops::resize(x, integer(2), integer(3), {.layout = call[4], .method = call[5]});
    if (name == "conv2d") {
      return ops::conv2d(x, tensor(call[2]),
                         {.layout = call[3],
                          .stride = integer(4),
                          .padding = integer(5),
                          .dilation = integer(6),
                          .groups = integer(7)});
    }
    throw std::invalid_argument(fmt::format("there is no operator {}", name));
  }

  const Json calls_;
  const Job& job_;
  std::map<size_t, Expr> exprs_;
  std::map<size_t, std::vector<Tensor>> tensors_;
};

}  // namespace

Definition read_definition(const Job& job) {
  const Json description = Json::parse(job.definition);
  Reader reader(description.at("calls"), job);
  Definition definition{{}, reader.tensors(description.at("outputs"))};
  for (int64_t place = 0; const Json& input : description.at("inputs")) {
    if (description.at("calls").at(input.at("call").get<size_t>())[0] == "constant") {
      definition.constants.insert(place);
    } else {
      definition.inputs.push_back(reader.tensor(input));
    }
    ++place;
  }
  return definition;
}

}  // namespace benchmark
