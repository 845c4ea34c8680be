#include "autoschedule/gpu/launch.h"

#include <array>
#include <tuple>

namespace tenter::autoschedule::gpu {
namespace {

// Work comes in bursts, so even an idle resource holds up the busiest for this share of its time.
constexpr double kUnhidden = 0.1;

}  // namespace

void Block::append(const Block& next) {
  threads = std::max(threads, next.threads);
  registers = std::max(registers, next.registers);
  shared_bytes = std::max(shared_bytes, next.shared_bytes);
  instructions += next.instructions;
  wavefronts += next.wavefronts;
  l2_bytes += next.l2_bytes;
  lost_bytes += next.lost_bytes;
  latency += next.latency;
}

Price price_of_launch(const Block& block, double blocks, double memory_bytes,
                      const Multiprocessor& chip) {
  const double threads = std::ceil(block.threads / kWarp) * kWarp;
  const double resident = std::floor(
      std::min({chip.blocks, chip.threads / threads, chip.registers / (threads * block.registers),
                chip.shared_bytes / std::max(block.shared_bytes, 1.0)}));
  if (resident < 1 || block.registers > chip.registers_of_thread) return {};
  // The busiest multiprocessor decides. The blocks of one wave wait at the same time.
  const double each = std::ceil(blocks / chip.count), waves = std::ceil(each / resident);
  const std::array<Price, 6> parts{
      Price{(memory_bytes + blocks * block.lost_bytes) / chip.count / chip.memory_bytes_per_cycle,
            "device memory"},
      {each * block.l2_bytes / chip.l2_bytes_per_cycle, "the L2 cache"},
      {each * block.wavefronts, "the L1 cache and shared memory"},
      {each * block.instructions / chip.instructions_per_cycle, "instructions"},
      {each * block.matrix_fmas / chip.matrix_fmas_per_cycle, "the matrix units"},
      {waves * block.latency, "latency"}};
  const Price busiest = std::ranges::max(parts, {}, &Price::cycles);
  if (std::isinf(busiest.cycles)) return {};
  const auto total = [&](const auto&... part) {
    return overlapped({part.cycles...}) + kUnhidden * ((part.cycles + ...) - busiest.cycles);
  };
  return {chip.launch_cycles + std::apply(total, parts), busiest.bound};
}

Cycles price_of_handover(double bytes, const Multiprocessor& chip) {
  return chip.launch_cycles + chip.memory_cycles +
         2 * bytes / chip.count / chip.memory_bytes_per_cycle;
}

int64_t pipeline_depth(double bytes, double trips, const Multiprocessor& chip) {
  // One buffer in use and two on their way hide the wait for memory.
  constexpr double kDeepest = 3;
  if (!chip.has_async_copies) return 1;
  return static_cast<int64_t>(
      std::clamp(std::min(2 * kSharedBudget / bytes, trips), 1.0, kDeepest));
}

}  // namespace tenter::autoschedule::gpu
