// The instruction sets that generated code may use, and how a running program detects each. LLVM is
// told to use no other, so a check of those that a target has covers all of its code.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tenter::target {

/// An x86 instruction set: a bit of what CPUID answers.
struct X86Set {
  enum Register : uint8_t { Eax, Ebx, Ecx, Edx };
  /// The bits of XCR0 that say that the operating system saves the set's registers.
  enum State : uint32_t { Any = 0, Ymm = 0x06, Zmm = 0xe6, Tiles = 0x60000 };

  std::string_view name;  ///< LLVM's
  uint32_t leaf, subleaf;
  Register answer;
  int bit;
  State state = Any;
};

/// The sets beyond baseline x86-64. Only a kernel that has tiles needs those of AMX.
inline constexpr X86Set kX86Sets[] = {{"sse3", 1, 0, X86Set::Ecx, 0},
                                      {"ssse3", 1, 0, X86Set::Ecx, 9},
                                      {"sse4.1", 1, 0, X86Set::Ecx, 19},
                                      {"sse4.2", 1, 0, X86Set::Ecx, 20},
                                      {"movbe", 1, 0, X86Set::Ecx, 22},
                                      {"popcnt", 1, 0, X86Set::Ecx, 23},
                                      {"bmi", 7, 0, X86Set::Ebx, 3},
                                      {"bmi2", 7, 0, X86Set::Ebx, 8},
                                      {"gfni", 7, 0, X86Set::Ecx, 8},
                                      {"lzcnt", 0x80000001, 0, X86Set::Ecx, 5},
                                      {"sse4a", 0x80000001, 0, X86Set::Ecx, 6},
                                      {"fma4", 0x80000001, 0, X86Set::Ecx, 16, X86Set::Ymm},
                                      {"avx", 1, 0, X86Set::Ecx, 28, X86Set::Ymm},
                                      {"fma", 1, 0, X86Set::Ecx, 12, X86Set::Ymm},
                                      {"f16c", 1, 0, X86Set::Ecx, 29, X86Set::Ymm},
                                      {"avx2", 7, 0, X86Set::Ebx, 5, X86Set::Ymm},
                                      {"avxvnni", 7, 1, X86Set::Eax, 4, X86Set::Ymm},
                                      {"avxifma", 7, 1, X86Set::Eax, 23, X86Set::Ymm},
                                      {"avxvnniint8", 7, 1, X86Set::Edx, 4, X86Set::Ymm},
                                      {"avxneconvert", 7, 1, X86Set::Edx, 5, X86Set::Ymm},
                                      {"avx512f", 7, 0, X86Set::Ebx, 16, X86Set::Zmm},
                                      {"avx512dq", 7, 0, X86Set::Ebx, 17, X86Set::Zmm},
                                      {"avx512ifma", 7, 0, X86Set::Ebx, 21, X86Set::Zmm},
                                      {"avx512cd", 7, 0, X86Set::Ebx, 28, X86Set::Zmm},
                                      {"avx512bw", 7, 0, X86Set::Ebx, 30, X86Set::Zmm},
                                      {"avx512vl", 7, 0, X86Set::Ebx, 31, X86Set::Zmm},
                                      {"avx512vbmi", 7, 0, X86Set::Ecx, 1, X86Set::Zmm},
                                      {"avx512vbmi2", 7, 0, X86Set::Ecx, 6, X86Set::Zmm},
                                      {"avx512vnni", 7, 0, X86Set::Ecx, 11, X86Set::Zmm},
                                      {"avx512bitalg", 7, 0, X86Set::Ecx, 12, X86Set::Zmm},
                                      {"avx512vpopcntdq", 7, 0, X86Set::Ecx, 14, X86Set::Zmm},
                                      {"avx512fp16", 7, 0, X86Set::Edx, 23, X86Set::Zmm},
                                      {"avx512bf16", 7, 1, X86Set::Eax, 5, X86Set::Zmm},
                                      {"amx-tile", 7, 0, X86Set::Edx, 24, X86Set::Tiles},
                                      {"amx-int8", 7, 0, X86Set::Edx, 25, X86Set::Tiles},
                                      {"amx-bf16", 7, 0, X86Set::Edx, 22, X86Set::Tiles}};

/// An AArch64 instruction set: a bit of what Linux gives a process.
struct ArmSet {
  enum Word : uint8_t { Hwcap, Hwcap2 };

  std::string_view name;  ///< LLVM's
  Word word;
  int bit;
};

/// Each comes after those that it needs.
inline constexpr ArmSet kArmSets[] = {
    {"fp-armv8", ArmSet::Hwcap, 0},  {"neon", ArmSet::Hwcap, 1},     {"lse", ArmSet::Hwcap, 8},
    {"fullfp16", ArmSet::Hwcap, 10}, {"dotprod", ArmSet::Hwcap, 20}, {"fp16fml", ArmSet::Hwcap, 23},
    {"i8mm", ArmSet::Hwcap2, 13},    {"bf16", ArmSet::Hwcap2, 14},   {"sve", ArmSet::Hwcap, 22},
    {"sve2", ArmSet::Hwcap2, 1}};

/// LLVM's features for a process with this AT_HWCAP and AT_HWCAP2. A CPU's name does not give them,
/// as Linux may have turned some off.
inline std::string arm_features(uint64_t hwcap, uint64_t hwcap2) {
  std::string present, absent;
  for (const auto& [name, word, bit] : kArmSets) {
    const bool is_present = ((word == ArmSet::Hwcap ? hwcap : hwcap2) >> bit & 1) != 0;
    (is_present ? present : absent).append(is_present ? ",+" : ",-").append(name);
  }
  // A later feature overrides an earlier one, and all that needs it.
  return (present + absent).substr(1);
}

}  // namespace tenter::target
