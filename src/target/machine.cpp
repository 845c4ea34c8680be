// What follows from a CPU's features, and what Linux says about this one.
#include "target/machine.h"

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

#include "target/instruction_sets.h"
#include "tenter/threads.h"

namespace tenter::target {

Machine cpu_with(const std::string& triple, const std::string& name, const std::string& features) {
  Machine cpu{.name = name, .triple = triple, .features = features};
  const bool has_avx512 = has_feature(cpu, "avx512f");
  cpu.vector_bytes = has_avx512 ? 64 : has_feature(cpu, "avx") ? 32 : 16;
  cpu.vector_registers = has_avx512 || !is_x86(cpu) ? 32 : 16;
  cpu.has_fma = has_feature(cpu, "fma") || !is_x86(cpu);
  return cpu;
}

Machine as_host(Machine cpu) {
  const auto read_size = [](int cache, int64_t& bytes) {
    if (const int64_t reported = sysconf(cache); reported > 0) bytes = reported;
  };
  cpu.is_host = true;
  read_size(_SC_LEVEL1_DCACHE_SIZE, cpu.l1_bytes);
  read_size(_SC_LEVEL2_CACHE_SIZE, cpu.l2_bytes);
  read_size(_SC_LEVEL3_CACHE_SIZE, cpu.l3_bytes);
  return cpu;
}

std::string arm_host_features() { return arm_features(getauxval(AT_HWCAP), getauxval(AT_HWCAP2)); }

bool may_use_tiles() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool is_granted = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_granted;
#else
  return false;
#endif
}

bool has_feature(const Machine& cpu, const std::string& feature) {
  return (cpu.features + ',').find('+' + feature + ',') != std::string::npos;
}

int threads_of(const Machine& cpu) {
  constexpr int kTypicalThreads = 16;
  return cpu.is_host ? num_threads() : kTypicalThreads;
}

int64_t last_cache_bytes(const Machine& cpu) { return std::min(cpu.l3_bytes, kMostLastCacheBytes); }

}  // namespace tenter::target
