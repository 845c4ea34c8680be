// One use of a primitive, as plain numbers: it can be stored, and replayed on an equal definition.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tenter::scheduling {

/// The primitives that change a schedule. Each has a row in the table of primitives.cpp.
enum class Primitive : uint8_t {
  // clang-format off
  Split, SplitParts, Fuse, Skew, Reorder,
  Vectorize, Unroll, AutoUnroll, Parallel, Bind, Tensorize, Prefetch, AccumulateInBlocks,
  VectorizeReduce, Rebase, InlineReduction, ComputeWith,
  ComputeAt, ComputeInline, ComputeRoot, SetScope, StoreAs, PadRows, Pipeline, StreamStores,
  CacheRead, CacheWrite, Rfactor, Specialize,
  TensorizeWarpgroup, PipelineBulk, Persist,
  Carry, Recompute,
  Tighten, Hoist, Separate, Widen,
  // clang-format on
};

/// A primitive and its arguments. Tensors are places in `State::tensors`, and axes are places in
/// their stage's `axes`; both follow from the definition's structure and the earlier steps.
struct Step {
  Primitive primitive;
  size_t tensor = 0;                  ///< whose stage it applies to
  std::vector<size_t> axes = {};      ///< of that stage; for ComputeAt, of the consumer
  std::vector<int64_t> numbers = {};  ///< factors, distances and enumerators, in the call's order
  std::vector<size_t> others = {};    ///< readers, a consumer, or what is prefetched
  std::string site = {};              ///< "file:line" of the user's call, for messages only
};

struct State;

/// Checks a step, applies it and adds it to the trace; or throws ScheduleError and changes nothing.
/// The step may come from a file: every number in it is checked.
void apply(State& state, const Step& step);

}  // namespace tenter::scheduling
