// The table of matrix instructions. A new one is a row of `all_units`.
#include "target/matrix_unit.h"

#include <algorithm>
#include <tuple>

namespace tenter::target {
namespace {

constexpr Digit kWarpOfGroup{true, 32, 4}, kGroup{true, 4, 8}, kInGroup{true, 1, 4};
constexpr Digit kBit0{false, 1, 2}, kBit1{false, 2, 2}, kBit2{false, 4, 2}, kBit3{false, 8, 2};

// PTX's mma.sync.aligned.m16n8k16.row.col.
MatrixUnit mma_16x8x16(std::string_view name, DType input) {
  return {.name = name,
          .input = input,
          .accumulator = f32,
          .compute_capability = 80,
          .a = {{kBit1, kGroup}, {kBit2, kInGroup, kBit0}},
          .b = {{kGroup}, {kBit1, kInGroup, kBit0}},
          .c = {{kBit1, kGroup}, {kInGroup, kBit0}},
          .terms = 16};
}

// PTX's mma.sync.aligned.m16n8k32.row.col.
MatrixUnit mma_16x8x32(std::string_view name, DType input) {
  constexpr Digit kByte{false, 1, 4};
  return {.name = name,
          .input = input,
          .accumulator = i32,
          .compute_capability = 80,
          .a = {{kBit2, kGroup}, {kBit3, kInGroup, kByte}},
          .b = {{kGroup}, {kBit2, kInGroup, kByte}},
          .c = {{kBit1, kGroup}, {kInGroup, kBit0}},
          .terms = 32};
}

// PTX's wgmma.mma_async.sync.aligned.m64nNk16.
MatrixUnit wgmma_64x16(std::string_view name, DType input) {
  return {.name = name,
          .input = input,
          .accumulator = f32,
          .compute_capability = 90,
          .c = {{kWarpOfGroup, kBit1, kGroup}, {kInGroup, kBit0}},
          .lanes = kWarpgroup,
          .terms = 16,
          .most_columns = 256};
}

MatrixUnit on_cpu(std::string_view name, DType left, int64_t terms, const CpuShape& shape) {
  return {.name = name,
          .input = left,
          .accumulator = left.is_float() ? f32 : i32,
          .lanes = 1,
          .terms = terms,
          .cpu = shape};
}

// Each lane of 32 bits takes the dot product of its own terms with those of one row.
MatrixUnit dot(std::string_view name, DType left, DType right, int64_t columns,
               std::string_view feature, std::string_view intrinsic, double operations = 1,
               double latency = 4) {
  const int64_t terms = 4 / left.bytes();
  return on_cpu(name, left, terms,
                {feature, intrinsic, right, 1, columns, terms, operations, latency});
}

// Arm's 2 x 8 by 8 x 2 bytes.
MatrixUnit mmla(std::string_view name, DType left, DType right, std::string_view intrinsic) {
  return on_cpu(name, left, 8, {"i8mm", intrinsic, right, 2, 2, 8, 1, 2});
}

// Tiles of 16 rows of 64 bytes. One instruction starts every 16 cycles.
MatrixUnit amx(std::string_view name, DType left, DType right, std::string_view intrinsic) {
  const std::string_view feature = left == bf16 ? "amx-bf16" : "amx-int8";
  return on_cpu(name, left, 64 / left.bytes(),
                {feature, intrinsic, right, 16, 16, 4 / left.bytes(), 32, 52});
}

// Of two that are equally fast, the earlier is chosen.
const std::vector<MatrixUnit>& all_units() {
  static const std::vector<MatrixUnit> units = {
      mma_16x8x16("mma_f16", f16), mma_16x8x16("mma_bf16", bf16), mma_16x8x32("mma_s8_s8", i8),
      mma_16x8x32("mma_u8_u8", u8), wgmma_64x16("wgmma_f16", f16), wgmma_64x16("wgmma_bf16", bf16),
      dot("vpdpbusd", u8, i8, 8, "avxvnni", "llvm.x86.avx512.vpdpbusd.256"),
      dot("vpdpbusd", i8, u8, 8, "avxvnni", "llvm.x86.avx512.vpdpbusd.256"),
      dot("vpdpbusd", u8, i8, 16, "avx512vnni", "llvm.x86.avx512.vpdpbusd.512"),
      dot("vpdpbusd", i8, u8, 16, "avx512vnni", "llvm.x86.avx512.vpdpbusd.512"),
      // vpmaddwd needs a separate addition. Below 512 bits, three ports share the two.
      dot("vpmaddwd", i16, i16, 4, "sse2", "llvm.x86.sse2.pmadd.wd", 4.0 / 3, 1),
      dot("vpmaddwd", i16, i16, 8, "avx2", "llvm.x86.avx2.pmadd.wd", 4.0 / 3, 1),
      dot("vpmaddwd", i16, i16, 16, "avx512bw", "llvm.x86.avx512.pmaddw.d.512", 2, 1),
      dot("vdpbf16ps", bf16, bf16, 16, "avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512", 4, 6),
      amx("tdpbssd", i8, i8, "llvm.x86.tdpbssd.internal"),
      amx("tdpbsud", i8, u8, "llvm.x86.tdpbsud.internal"),
      amx("tdpbusd", u8, i8, "llvm.x86.tdpbusd.internal"),
      amx("tdpbuud", u8, u8, "llvm.x86.tdpbuud.internal"),
      amx("tdpbf16ps", bf16, bf16, "llvm.x86.tdpbf16ps.internal"),
      dot("sdot", i8, i8, 4, "dotprod", "llvm.aarch64.neon.sdot", 1, 2),
      dot("udot", u8, u8, 4, "dotprod", "llvm.aarch64.neon.udot", 1, 2),
      mmla("smmla", i8, i8, "llvm.aarch64.neon.smmla"),
      mmla("ummla", u8, u8, "llvm.aarch64.neon.ummla"),
      mmla("usmmla", u8, i8, "llvm.aarch64.neon.usmmla")};
  return units;
}

bool is_byte(DType dtype) { return dtype == i8 || dtype == u8; }

bool has_unit(const Machine& cpu, const CpuShape& shape) {
  if (shape.feature == "sse2") return is_x86(cpu);  // every x86-64 has it, so it is not listed
  return has_feature(cpu, std::string(shape.feature)) &&
         (!shape.has_tiles() || !cpu.is_host || may_use_tiles());
}

}  // namespace

bool flips_left(const MatrixUnit& unit, DType left) {
  return is_byte(unit.input) && unit.input != left;
}

double operations_of(const MatrixUnit& unit, const Machine& cpu) {
  // Zen starts each of its dot products as often as an FMA, and has pipes to spare for additions.
  return cpu.name.starts_with("znver") ? 1 : unit.cpu.operations;
}

std::vector<const MatrixUnit*> cpu_units(std::array<DType, 2> operands, DType accumulator,
                                         const Machine* cpu) {
  const auto holds = [](DType wide, DType given) {
    return wide == given || (wide == i16 && is_byte(given));
  };
  std::vector<const MatrixUnit*> found;
  for (const MatrixUnit& unit : all_units()) {
    // AMX has an instruction for each mix of signs.
    const bool may_flip = is_byte(unit.input) && is_byte(operands[0]) && !unit.cpu.has_tiles();
    if (unit.lanes == 1 && unit.accumulator == accumulator && holds(unit.cpu.right, operands[1]) &&
        (holds(unit.input, operands[0]) || may_flip) && (!cpu || has_unit(*cpu, unit.cpu))) {
      found.push_back(&unit);
    }
  }
  return found;
}

const MatrixUnit* find_cpu_unit(const Machine& cpu, std::array<DType, 2> operands,
                                DType accumulator, std::array<int64_t, 3> tile) {
  const auto time = [&](const MatrixUnit* unit) {
    const auto parts = [](int64_t whole, int64_t part) { return (whole + part - 1) / part; };
    const bool flips = flips_left(*unit, operands[0]);
    const int64_t count = parts(tile[0] + (flips ? 1 : 0), unit->cpu.rows) *
                          parts(tile[1], unit->cpu.columns) * parts(tile[2], unit->terms);
    return std::tuple(static_cast<double>(count) * operations_of(*unit, cpu), unit->input.bits(),
                      flips);
  };
  const std::vector<const MatrixUnit*> units = cpu_units(operands, accumulator, &cpu);
  return units.empty() ? nullptr : std::ranges::min(units, {}, time);
}

const MatrixUnit* find_matrix_unit(DType input, DType accumulator, int64_t lanes) {
  for (const MatrixUnit& unit : all_units()) {
    if (unit.input == input && unit.accumulator == accumulator && unit.lanes == lanes) return &unit;
  }
  return nullptr;
}

int extent_of(const Digits& digits) {
  int extent = 1;
  for (const Digit& digit : digits) extent *= digit.extent;
  return extent;
}

int elements_of(const Fragment& fragment) {
  int elements = 1;
  for (const Digits* digits : {&fragment.rows, &fragment.columns}) {
    for (const Digit& digit : *digits) elements *= digit.of_lane ? 1 : digit.extent;
  }
  return elements;
}

}  // namespace tenter::target
