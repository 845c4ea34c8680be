// What a chip has: its instructions, registers, caches and limits.
//
// Passes and automatic schedules ask this folder, and keep no such number of their own. So a new
// chip is a new set of facts, and no new rule. gpu.h has CUDA's limits, and matrix_unit.h the
// matrix instructions.
#pragma once

#include <cstdint>
#include <string>

#include "tenter/target.h"

/// A chip to compile for. It is a member of Target so that no public header names `target`.
struct tenter::Target::Machine {
  enum class Kind : uint8_t { Cpu, Cuda, CudaEmulator };

  Kind kind = Kind::Cpu;
  std::string name;  ///< LLVM's name for the CPU, or a CUDA architecture such as "sm_90"

  std::string triple, features;  ///< for LLVM
  bool is_host = false;          ///< whether it is the CPU of this process
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  int64_t l1_bytes = 32 << 10, l2_bytes = 512 << 10, l3_bytes = 8 << 20;  ///< data caches

  int compute_capability = 0;  ///< 90 for sm_90
  int multiprocessors = 0;
  int64_t shared_bytes = 0;  ///< the most that one block can ask for

  /// Whether its kernels are CUDA.
  bool is_gpu() const { return kind != Kind::Cpu; }
};

namespace tenter::target {

using Machine = Target::Machine;

constexpr int64_t kLineBytes = 64;    ///< of a CPU's cache line
constexpr int64_t kPageBytes = 4096;  ///< which is as far as a CPU's prefetchers follow a stream

/// The most of a last cache that one core fills. A server's figure is for all its dies.
constexpr int64_t kMostLastCacheBytes = 32 << 20;
/// Shuffles that stay within this many bits are the cheapest on every CPU.
constexpr int64_t kSegmentBits = 128;

/// The facts behind `target`, which must outlive the reference.
inline const Machine& machine_of(const Target& target) { return *target.operator->(); }

/// A CPU with these of LLVM's features, and typical caches.
Machine cpu_with(const std::string& triple, const std::string& name, const std::string& features);
/// `cpu` as this process's own, with its real caches.
Machine as_host(Machine cpu);
/// LLVM's features for this process, if it runs on AArch64.
std::string arm_host_features();

/// Whether Linux lets this process use AMX. The first call asks, after which every signal stack
/// must have room for the tiles; so call it only for code that would use them.
bool may_use_tiles();

/// Whether it is x86-64. Otherwise it is AArch64.
inline bool is_x86(const Machine& cpu) { return cpu.triple.starts_with("x86_64"); }
/// Whether it has the instruction set that LLVM calls `feature`, such as "avx2".
bool has_feature(const Machine& cpu, const std::string& feature);
/// How many threads to plan for: this process's for the host, and else a typical number.
int threads_of(const Machine& cpu);
/// The part of the last cache that one core can fill.
int64_t last_cache_bytes(const Machine& cpu);

}  // namespace tenter::target
