// The limits of one core. The variant "fma" only multiplies and adds in registers; "stream" only
// reads the job's inputs and fills its outputs.
#include <algorithm>

#include "job.h"

namespace benchmark {
namespace {

#if defined(__AVX512F__)
constexpr int64_t kLanes = 16;
#elif defined(__AVX__)
constexpr int64_t kLanes = 8;
#else
constexpr int64_t kLanes = 4;
#endif
using Vector [[gnu::vector_size(kLanes * 4), gnu::aligned(4)]] = float;

// Enough independent chains to hide the latency of an operation.
constexpr int64_t kChains = 12, kSteps = 100'000;
volatile float sink;

void keep(const Vector (&sums)[kChains]) {
  Vector total = {};
  for (const Vector& sum : sums) total += sum;
  for (int64_t lane = 0; lane < kLanes; ++lane) sink = total[lane];
}

void multiply_and_add() {
  Vector sums[kChains];
  for (Vector& sum : sums) sum = Vector{} + sink;
  const Vector half = Vector{} + 0.5F;
  for (int64_t step = 0; step < kSteps; ++step) {
    for (Vector& sum : sums) sum = sum * half + half;
  }
  keep(sums);
}

// Several runs of memory at once come in faster than one.
void read(const Operand& array) {
  constexpr int64_t kRuns = 4;
  Vector sums[kChains] = {};
  const auto* vectors = reinterpret_cast<const Vector*>(array.data);
  const int64_t length = array.size() / kLanes / kRuns;
  for (int64_t i = 0; i < length; ++i) {
    for (int64_t run = 0; run < kRuns; ++run) sums[run] += vectors[run * length + i];
  }
  keep(sums);
}

}  // namespace

std::optional<Call> prepare(const Job& job) {
  if (job.wants("fma")) {
    return Call{multiply_and_add,
                {{"flops", fixed(std::to_string(2 * kLanes * kChains * kSteps))}}};
  }
  return Call{[job] {
    for (int64_t i = 0; i < job.inputs; ++i) read(job.arrays[i]);
    std::fill_n(job.output().data, job.output().size(), float{sink});
  }};
}

}  // namespace benchmark
