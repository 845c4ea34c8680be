// What is being tuned: a definition, at certain shapes, for one target.
#pragma once

#include "ir/node.h"
#include "support/json.h"
#include "tenter/tune.h"

namespace tenter::tuning {

/// The arguments of a kernel, made concrete.
struct Problem {
  /// Takes each symbolic size from `options` or as typical, or throws an ArgumentError that names
  /// it.
  Problem(std::vector<Tensor> given, Target chip, const TuneOptions& options);

  /// Leaves the other members for `read_problem` to fill in.
  Problem(std::vector<Tensor> given, Target chip)
      : arguments(std::move(given)), target(std::move(chip)) {}

  std::vector<Tensor> arguments;
  Target target;
  std::vector<std::vector<int64_t>> shapes;  ///< one for each argument
  Json definition;                           ///< from `write_definition`
  std::map<size_t, Array> inputs;            ///< by argument: those that are not to be random
  uint64_t seed = 0;                         ///< of the others
  int threads = 1;
};

/// All of a problem as bytes: a line of JSON, and then its constants and inputs.
std::string write_problem(const Problem& problem);
/// The reverse. Throws DeviceError if this machine cannot run the target.
Problem read_problem(std::string_view text);

/// The values that the options give for sizes, themselves or by their inputs.
ir::ExprMap<int64_t> given_sizes(const TuneOptions& options);

/// Whether a kernel reads this argument, rather than writes it.
bool is_input(const Tensor& argument);

}  // namespace tenter::tuning
