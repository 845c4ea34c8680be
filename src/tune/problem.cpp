// Gives a definition's symbolic sizes their values, and carries a problem to another process.
#include "tune/problem.h"

#include <cstring>
#include <sstream>

#include "ir/dtypes.h"
#include "ir/operation.h"
#include "ir/serial.h"
#include "ir/walk.h"
#include "runtime/array_node.h"
#include "support/errors.h"
#include "target/machine.h"
#include "tenter/cuda.h"
#include "tenter/threads.h"

namespace tenter::tuning {

ir::ExprMap<int64_t> given_sizes(const TuneOptions& options) {
  ir::ExprMap<int64_t> values;
  for (const auto& [size, value] : options.sizes) values.emplace(size, value);
  for (const auto& [tensor, array] : options.inputs) {
    for (size_t at = 0; at < std::min(tensor.shape().size(), array->shape.size()); ++at) {
      const Expr& extent = tensor.shape()[at];
      if (extent->op != ir::Op::Variable) continue;
      values.emplace(extent, array->shape[at]);
    }
  }
  return values;
}

namespace {

std::vector<int64_t> concrete_shape(const Tensor& tensor, const ir::ExprMap<Expr>& sizes) {
  std::vector<int64_t> shape;
  for (const Expr& extent : ir::substitute(tensor.shape(), sizes)) {
    if (!extent.as_int()) {
      refuse<ArgumentError>(
          "tuning needs a value for the size {} of {}. Give it in the option sizes",
          ir::free_variables({extent}).at(0).name(), tensor.name());
    }
    shape.push_back(*extent.as_int());
  }
  return shape;
}

Target gpu_here(const std::string& name) {
  if (cuda::device_count() == 0) {
    refuse<DeviceError>(
        "there is no GPU here to measure {} kernels on. Tune on a machine with a GPU, or send the "
        "candidates to one. Its records can be used anywhere, with trials = 0",
        name);
  }
  const Target present = Target::cuda();  // its architecture may be too new to have a name
  return name == present.name() ? present : Target::cuda(name);
}

Target cpu_here(const std::string& name, const std::string& triple, const std::string& features) {
  const Target host = Target::host();
  if (name == host.name() && features == host->features) return host;
  Target named(std::make_shared<target::Machine>(target::cpu_with(triple, name, features)));
  bool can_run =
      target::is_x86(target::machine_of(named)) == target::is_x86(target::machine_of(host));
  std::istringstream list(features);
  for (std::string feature; std::getline(list, feature, ',');) {
    if (feature.starts_with('+') &&
        !target::has_feature(target::machine_of(host), feature.substr(1)))
      can_run = false;
  }
  if (!can_run) {
    refuse<DeviceError>("this {} cannot run code for {}. Tune on a machine that can", host.name(),
                        name);
  }
  return named;
}

}  // namespace

bool is_input(const Tensor& argument) { return argument->kind == ir::Operation::Kind::Placeholder; }

Problem::Problem(std::vector<Tensor> given, Target chip, const TuneOptions& options)
    : arguments(std::move(given)),
      target(std::move(chip)),
      definition(ir::write_definition(arguments)),
      seed(options.seed),
      threads(num_threads()) {
  ir::ExprMap<Expr> sizes;
  for (const auto& [size, value] : given_sizes(options))
    sizes.emplace(size, ir::constant(i64, value));
  for (const Tensor& argument : arguments) {
    for (const Var& size : ir::free_variables(argument.shape())) {
      if (const auto typical = size->variable().typical)
        sizes.emplace(size, ir::constant(i64, *typical));
    }
  }
  for (const Tensor& argument : arguments) shapes.push_back(concrete_shape(argument, sizes));
  for (const auto& [tensor, array] : options.inputs) {
    if (!is_input(tensor) || std::ranges::count(arguments, tensor) == 0) {
      refuse<ArgumentError>(
          "the option inputs has {}, which is not a placeholder among the arguments",
          tensor.name());
    }
    const std::vector<int64_t> shape = concrete_shape(tensor, sizes);
    if (array.dtype() != tensor.dtype() || array.shape() != shape) {
      refuse<ArgumentError>("the option inputs gives {} an array of {}, but it must be {}",
                            tensor.name(), runtime::describe(array.dtype(), array.shape()),
                            runtime::describe(tensor.dtype(), shape));
    }
    inputs.emplace(std::ranges::find(arguments, tensor) - arguments.begin(),
                   array.to(Device::Cpu).dense());
  }
}

std::string write_problem(const Problem& problem) {
  std::string data;
  const auto add = [&](const Array& array) {
    data.append(static_cast<const char*>(array.data()), array->bytes());
    return Json::array({array.dtype().name(), array.shape()});
  };
  Json constants = Json::array(), inputs = Json::array();
  for (const Array& array : ir::constants_of(problem.arguments)) constants.push_back(add(array));
  for (const auto& [place, array] : problem.inputs)
    inputs.push_back(Json::array({place, add(array)}));
  const Target& target = problem.target;
  const Json head = {{"target", Json::array({target.name(), target->triple, target->features})},
                     {"is_gpu", target->is_gpu()},
                     {"definition", problem.definition},
                     {"shapes", problem.shapes},
                     {"seed", problem.seed},
                     {"threads", problem.threads},
                     {"constants", constants},
                     {"inputs", inputs}};
  return one_line(head) + '\n' + data;
}

Problem read_problem(std::string_view text) try {
  const size_t end = std::min(text.find('\n'), text.size() - 1);
  const Json head = Json::parse(text.substr(0, end));
  text.remove_prefix(end + 1);
  const auto take = [&](const Json& type) {
    const auto* dtype = std::ranges::find(ir::kDTypes, type.at(0).get<std::string>(), &DType::name);
    const std::vector<int64_t> shape = type.at(1);
    if (dtype == std::end(ir::kDTypes) ||
        runtime::count_elements(shape) * dtype->bytes() > std::ssize(text)) {
      refuse<ArgumentError>("a candidate's message is cut off");
    }
    Array array(shape, *dtype);
    if (array.size() != 0) std::memcpy(array.data(), text.data(), array->bytes());
    text.remove_prefix(array->bytes());
    return array;
  };
  std::vector<Array> constants;
  for (const Json& type : head.at("constants")) constants.push_back(take(type));
  const Json& target = head.at("target");
  Problem problem(ir::read_definition(head.at("definition"), ir::Precision::AsWritten, constants),
                  head.at("is_gpu").get<bool>()
                      ? gpu_here(target.at(0))
                      : cpu_here(target.at(0), target.at(1), target.at(2)));
  problem.definition = head.at("definition");
  head.at("shapes").get_to(problem.shapes);
  problem.seed = head.at("seed");
  problem.threads = head.at("threads");
  for (const Json& input : head.at("inputs"))
    problem.inputs.emplace(input.at(0).get<size_t>(), take(input.at(1)));
  return problem;
} catch (const Json::exception& error) {
  refuse<ArgumentError>("a candidate's message is damaged: {}", error.what());
}

}  // namespace tenter::tuning
