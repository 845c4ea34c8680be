// The second oracle: loop IR, from any pass, run with every check.
//
// An oracle is slow, simple and shares no code with a back end, so tests can trust it. The first,
// `evaluate`, gives the meaning of a definition. Comparing them shows which pass changed an answer.
#pragma once

#include <span>

#include "ir/stmt.h"
#include "tenter/error.h"

namespace tenter::interpret {

/// An access out of range, a use of unwritten memory, a race or a divergent barrier.
struct Fault : Error {
  using Error::Error;
};

/// Runs `function` on host memory: the lowest element of each parameter, and the value of each
/// size. A failed Check or Fail throws ArgumentError, as the compiled kernel would.
///
/// Padded tiles and masked code compute values that they then discard, so loading unwritten memory
/// is no fault in itself. It gives a poisoned value, which is a Fault once it reaches an output,
/// the index of a store, a branch, a check or a loop's extent.
void run(const Function& function, std::span<void* const> data, std::span<const int64_t> sizes);

}  // namespace tenter::interpret
