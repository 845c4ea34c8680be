// A definition as JSON: it keys the records, and carries the definition to the worker process.
#pragma once

#include "support/json.h"
#include "tenter/array.h"
#include "tenter/tensor.h"

namespace tenter::ir {

/// `arguments` and all that they need. Its "structure" is equal for definitions that differ only
/// in names, which are kept apart in its "names".
Json write_definition(const std::vector<Tensor>& arguments);
/// The elements of their constants, which that leaves out.
std::vector<Array> constants_of(const std::vector<Tensor>& arguments);

/// The precision in which a definition is rebuilt.
enum class Precision : uint8_t {
  AsWritten,
  Wide  ///< everything but the placeholders is f64 where it was any float
};

/// New arguments, from what `write_definition` and `constants_of` gave.
std::vector<Tensor> read_definition(const Json& definition, Precision precision,
                                    const std::vector<Array>& constants = {});

}  // namespace tenter::ir
