// Adds up a candidate's times, and picks the loops that threads share best.
#include <algorithm>

#include "autoschedule/cpu/candidate.h"

namespace tenter::autoschedule::cpu {
namespace {

// A kernel that is planned for fewer threads may still be called with this many.
constexpr double kFewestThreads = 4;
// Nothing can be hoisted out of a part of a fused loop, so each part must save this share.
constexpr double kLeastGainOfALoop = 0.02;

Cycles with_memory(Cycles core, const MemoryTime& memory) {
  return with_fills(core, memory.fills) + memory.stalls;
}

// The times of a candidate's parts, on one thread.
struct Parts {
  Cycles loops;
  std::vector<Cycles> copies;  // one for each packing
};

// The time with the loops from `begin` to `end` in parallel; with none, only the copies are.
Cycles on_threads(const Candidate& candidate, const Parts& parts, size_t begin, size_t end,
                  double threads, const target::Core& core) {
  Cycles shared = parts.loops, apart = 0;
  for (size_t p = 0; p < parts.copies.size(); ++p) {
    const size_t depth = candidate.packings[p].depth.value_or(0);
    const Cycles wakes = candidate.trips(0, depth) * core.wake_cycles;
    if (depth >= end && begin < end) {
      shared += parts.copies[p];
    } else {
      apart += std::min(parts.copies[p], parts.copies[p] / threads + wakes);
    }
  }
  if (begin == end) return shared + apart;
  const double starts = candidate.trips(0, begin), tasks = candidate.trips(begin, end);
  // Each task finds its place by dividing.
  const Cycles dividing = tasks * core.divide_cycles * static_cast<double>(end - begin);
  return apart + starts * time_on_threads(shared / starts + dividing, tasks, threads, core);
}

void choose_parallel_loops(const Candidate& candidate, const Parts& parts, const Setting& setting,
                           Price& price) {
  const double threads = std::max(setting.threads, kFewestThreads);
  Cycles best = on_threads(candidate, parts, 0, 0, threads, setting.core);
  const size_t deepest = candidate.spatial_depth();
  for (size_t begin = 0; begin < deepest; ++begin) {
    AxisSet fused = 0;
    for (size_t end = begin + 1; end <= deepest; ++end) {
      const Extent& axis = candidate.space->axes[candidate.loops[end - 1].axis];
      if (axis.is_reduce || (axis.after & fused) != 0) break;
      fused |= only(candidate.loops[end - 1].axis);
      const Cycles time = on_threads(candidate, parts, begin, end, threads, setting.core);
      if (time < best * (1 - kLeastGainOfALoop)) {
        best = time;
        price.parallel_begin = begin;
        price.parallel_end = end;
      }
      if (std::ranges::count(candidate.packings, end, &Packing::depth) > 0) break;
    }
  }
  if (setting.threads == 1) return;
  price.all_threads = on_threads(candidate, parts, price.parallel_begin, price.parallel_end,
                                 setting.threads, setting.core);
}

std::string_view busiest(const Pressure& core, const MemoryTime& memory, Cycles copies) {
  const std::pair<Cycles, std::string_view> resources[] = {
      {core.arithmetic, "arithmetic"},
      {core.loads, "loads"},
      {core.stores, "stores"},
      {core.instructions, "instruction issue"},
      {core.latency, "the latency of dependent operations"},
      {memory.fills[0], "the L2 cache"},
      {memory.fills[1], "the L3 cache"},
      {memory.fills[2], "memory"},
      {memory.stalls, "the latency of scattered accesses"},
      {copies, "packing"}};
  return std::ranges::max(resources).second;
}

}  // namespace

Price price(const Candidate& candidate, const Setting& setting) {
  const CoreTime core = core_time(candidate, setting.core);
  const std::vector<MemoryTime> memory = memory_times(candidate, core.cycles, setting);
  Parts parts{with_memory(core.cycles, memory[0]) * code_size_penalty(candidate.tile, setting.core),
              {}};
  Cycles copies = 0;
  for (const Packing& packing : candidate.packings) {
    const Access& access = candidate.space->operands[packing.operand].access;
    const size_t depth = packing.depth.value_or(0);
    const double starts = candidate.trips(0, depth) * packing_share(candidate, packing, setting);
    const double elements = packed_elements(access, candidate.covered(depth));
    const Cycles copying = packing_time(candidate, packing.operand, elements, setting.core) +
                           setting.core.mispredict_cycles;
    const MemoryTime& misses = memory[1 + parts.copies.size()];
    // Such a copy stands in for a pass that would have moved the same lines.
    const bool spares_a_pass =
        std::ranges::count(setting.absorbed, access.tensor) > 0 && copies_once(candidate, packing);
    const Cycles time = spares_a_pass ? (starts * copying + misses.stalls) / 2
                                      : with_memory(starts * copying, misses);
    copies += parts.copies.emplace_back(time);
  }
  Price result{parts.loops + copies, parts.loops + copies,
               busiest(core.pressure, memory[0], copies)};
  if (!setting.is_in_tile) choose_parallel_loops(candidate, parts, setting, result);
  return result;
}

}  // namespace tenter::autoschedule::cpu
