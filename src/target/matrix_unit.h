// Matrix instructions, as data: what each computes, and which lane holds which element.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "target/gpu.h"
#include "target/machine.h"

namespace tenter::target {

/// One digit of a row's or a column's number: `n / stride % extent`, where `n` is the number of
/// the lane, or of the element among that lane's.
struct Digit {
  bool of_lane;
  int stride, extent;
};
/// A number by its digits, the most significant first.
using Digits = std::vector<Digit>;

/// A matrix that is spread over the registers of a warp or a warpgroup.
struct Fragment {
  Digits rows, columns;
};

/// What an instruction of a CPU takes. `a` and `c` lie row by row. `b` lies in lines, each of which
/// holds a `group` of neighbouring terms of every column in turn.
struct CpuShape {
  std::string_view feature = {}, intrinsic = {};  ///< LLVM's names
  DType right = {};                               ///< of `b`
  int64_t rows = 0, columns = 0, group = 0;
  double operations = 0;  ///< its cost in throughput, counted in FMAs of the same width
  double latency = 0;     ///< the cycles until `c` can take the next terms

  /// Whether it works on AMX's tile registers, which are loaded from rows anywhere in memory.
  bool has_tiles() const { return feature.starts_with("amx"); }
};

/// `c[i, j] += sum over k of a[i, k] * b[j, k]`, by one warp, one warpgroup or one core.
struct MatrixUnit {
  std::string_view name;
  DType input, accumulator;    ///< of `a`, and on a GPU of `b`; and of `c`
  int compute_capability = 0;  ///< of the first GPUs that have it
  Fragment a = {}, b = {}, c = {};
  int64_t lanes = kWarp;     ///< the threads that run it together
  int64_t terms = 0;         ///< of the sum, in one instruction
  int64_t most_columns = 0;  ///< for wgmma: the largest N; `c` repeats along the columns
  CpuShape cpu = {};         ///< if it is a CPU's, whose `lanes` is 1

  /// Whether a warpgroup runs it (wgmma). Such an instruction is asynchronous, reads `a` and `b`
  /// from swizzled shared memory, and exists only at its own compute capability.
  bool is_wgmma() const { return lanes == kWarpgroup; }
};

/// The extents of a tile are rounded up to a multiple of this, or of its instruction's if larger.
constexpr int64_t kMatrixTile = 16;
/// The most sums in a warpgroup's tile: three quarters of its registers.
constexpr int64_t kMostWarpgroupSums = 192 * kWarpgroup;

/// The unit of so many `lanes` that multiplies `input` and sums in `accumulator`, or null.
const MatrixUnit* find_matrix_unit(DType input, DType accumulator, int64_t lanes = kWarp);

/// The registers for tiles that a CPU with AMX has.
constexpr int64_t kTileRegisters = 8;

/// The units of CPUs that can multiply operands of these types exactly: as they are, widened, or
/// with the left one flipped. With a `cpu`, only those that it has and this process may use.
std::vector<const MatrixUnit*> cpu_units(std::array<DType, 2> operands, DType accumulator,
                                         const Machine* cpu = nullptr);
/// The fastest of those for a tile of {rows, columns, terms}; or null.
const MatrixUnit* find_cpu_unit(const Machine& cpu, std::array<DType, 2> operands,
                                DType accumulator, std::array<int64_t, 3> tile);
/// Whether `unit` takes bytes of the opposite signedness to `left`. Flipping their top bit then
/// offsets each by 128, and the products of one extra row of flipped zeros cancel that offset.
bool flips_left(const MatrixUnit& unit, DType left);
/// The `operations` of a unit on this CPU.
double operations_of(const MatrixUnit& unit, const Machine& cpu);

/// The product of the digits' extents.
int extent_of(const Digits& digits);
/// How many elements of a fragment each lane holds.
int elements_of(const Fragment& fragment);

/// The row or column of a lane's element, as a number or as an expression.
template <class T>
T coordinate(const Digits& digits, const T& lane, const T& element) {
  T number = 0;
  for (const auto& [of_lane, stride, extent] : digits) {
    number = number * extent + (of_lane ? lane : element) / stride % extent;
  }
  return number;
}

}  // namespace tenter::target
