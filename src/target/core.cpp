// The rates of a recent x86 core, adjusted for the families that are known to differ.
#include "target/core.h"

#include <algorithm>
#include <string_view>

namespace tenter::target {
namespace {

constexpr std::string_view kFirstMeshXeons[] = {"skylake-avx512", "cascadelake", "cooperlake"};
constexpr std::string_view kLaterMeshXeons[] = {"icelake-server", "sapphirerapids", "emeraldrapids",
                                                "graniterapids"};

}  // namespace

Core core_of(const Machine& machine) {
  const auto l1 = static_cast<double>(machine.l1_bytes);
  // Other cores keep a part of the last cache.
  const double l3 = static_cast<double>(last_cache_bytes(machine)) * 2 / 3;
  Core core{.machine = machine,
            .vector_bytes = static_cast<double>(machine.vector_bytes),
            .vector_registers = static_cast<double>(machine.vector_registers),
            .caches = {{{l1, std::max(l1 / kPageBytes, 1.0), 48, 14},
                        {static_cast<double>(machine.l2_bytes), 8, 32, 60},
                        {l3, 16, 9, 360}}}};
  auto& [first, second, last] = core.caches;
  const bool is_first_mesh = std::ranges::count(kFirstMeshXeons, machine.name) > 0;
  // Dozens of cores share a Xeon's last cache, which each reaches slowly, over a mesh.
  if (is_first_mesh || std::ranges::count(kLaterMeshXeons, machine.name) > 0) {
    second.ways = 16;
    second.fill_bytes_per_cycle = 10;
    second.miss_cycles = 80;
    last.bytes = std::min(last.bytes, static_cast<double>(machine.l3_bytes) / 3);
    last.fill_bytes_per_cycle = 7;
  }
  if (is_first_mesh) {
    core.streamed_bytes_per_cycle = 2;
    core.decoded_instructions = 1536;
  }
  if (machine.name.starts_with("znver")) core.instructions_per_cycle = 6;
  // Up to Zen 4, half a line a cycle enters the first cache, and the second fills meanwhile.
  if (machine.name.starts_with("znver") && machine.name < "znver5") {
    first.fill_bytes_per_cycle = 30;
    second.fill_bytes_per_cycle = 64;
  }
  // Zen 4 runs a 512-bit operation as two halves, one after the other.
  if (machine.name == "znver4" && machine.vector_bytes == 64) {
    core.arithmetic_per_cycle = core.loads_per_cycle = 1;
    core.stores_per_cycle = core.narrow_cost = 0.5;
  }
  return core;
}

}  // namespace tenter::target
