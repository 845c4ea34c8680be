// The parts of a map's formula that many of its elements compute alike.
#pragma once

#include "ir/definition.h"

namespace tenter::analysis {

/// Parts of a map, and a map of their own that computes each of their values once.
struct Repeats {
  /// One place where a result of `shared` could be read instead.
  struct Use {
    Expr part;
    size_t result;
    Tuple indices;
  };
  ir::Definition shared;
  std::vector<Use> uses;  ///< none if nothing repeats
};

/// The largest parts that depend on the map's dimensions in `kept` and on no other. Arithmetic on
/// indices is no part, since bounds are proved from it.
Repeats invariant_parts(const ir::Definition& map, const std::vector<size_t>& kept);

/// The largest parts that depend on `dimension` only through one index of what they read, and that
/// stand in the map at several such indices: the row sums of a separable filter, say.
Repeats shifted_parts(const ir::Definition& map, size_t dimension);

}  // namespace tenter::analysis
