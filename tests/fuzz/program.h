// Random multi-stage programs, with data to run them on.
#pragma once

#include <string>

#include "fuzz/choices.h"
#include "tenter/array.h"
#include "tenter/tensor.h"

namespace tenter::fuzz {

/// What kind of program to make.
struct ProgramOptions {
  /// False: every dtype and operation, on whole numbers so small that no sum of floats is rounded.
  /// Any schedule must then give exactly the same values.
  /// True: f64 values that are smooth functions of the f64 inputs, as a test of gradients needs.
  bool smooth = false;
  /// Instead: floats that do round, with huge masks, ties and zeros, but no sum or product of
  /// floats over an axis. Any schedule must then give the same bits.
  bool rounds = false;
  /// Whether some stages are scans, and at least one.
  bool scans = false;
  /// Most reduce axes have an end that follows an index, as in a prefix, a triangle or a band.
  bool prefixes = false;
  /// Some inputs are strided or constant, some stages are updates, and some outputs are in place.
  bool state = false;
};

/// A definition, and its inputs.
struct Program {
  std::vector<Tensor> outputs;
  std::vector<std::pair<Tensor, Array>> inputs;  ///< as `evaluate` takes them
  std::vector<std::pair<Var, int64_t>> sizes;    ///< what those arrays make of the sizes
  std::vector<Tensor> constants;
  bool has_stray_index = false;  ///< an index in the data may be out of range
  bool rounds = false;           ///< as in ProgramOptions

  /// The inputs and then the outputs, as `lower` takes them.
  std::vector<Tensor> arguments() const;
};

/// The genes of a program: a list for its sizes and data, and one for each stage.
std::vector<Genes> program_genes(std::mt19937_64& engine, const ProgramOptions& options = {});
/// The program that `genes` describe.
Program make_program(const std::vector<Genes>& genes, const ProgramOptions& options = {});
/// The program of a seed.
Program random_program(uint64_t seed, const ProgramOptions& options = {});

/// C++ statements that define the program and its arrays.
std::string to_cpp(const Program& program);

}  // namespace tenter::fuzz
