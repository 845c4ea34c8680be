// The bundle's probes: NVRTC takes them, and they find the layouts that the compiler assumes.
#include "probes.h"

#include <set>

#include "gpu_check.h"
#include "runtime/cuda/nvrtc.h"
#include "target/copy_engine.h"
#include "target/matrix_unit.h"

namespace tenter::testing {
namespace {

using benchmark::Finding;
using target::coordinate;

// Nothing if this GPU lacks the instruction.
std::vector<Finding> findings_of(const std::string& name) {
  const std::vector<benchmark::Probe> all = benchmark::probes();
  const auto probe = std::ranges::find(all, name, &benchmark::Probe::name);
  REQUIRE(probe != all.end());
  if (!on_gpu() || benchmark::suits_gpu(*probe)) return benchmark::run_probe(*probe, on_gpu());
  skip("this GPU is no " + probe->architecture);
  return {};
}

// The row and the column of element `slot` of a fragment, counting through the lanes.
std::array<int, 2> place_in(const target::Fragment& fragment, int slot) {
  const int count = elements_of(fragment), lane = slot / count, element = slot % count;
  return {coordinate(fragment.rows, lane, element), coordinate(fragment.columns, lane, element)};
}

TEST_CASE("probes: NVRTC compiles each", "[needs_nvrtc]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  for (const benchmark::Probe& probe : benchmark::probes()) {
    INFO(probe.name);
    CHECK(runtime::cuda::compile_with_nvrtc(probe.source, probe.architecture)
              .resources("probe")
              .registers > 0);
  }
}

TEST_CASE("probes: each sum of mma.sync takes its row and its column") {
  const DType input = GENERATE(bf16, i8);
  const target::MatrixUnit& unit = *target::find_matrix_unit(input, input == i8 ? i32 : f32);
  for (const Finding& found : findings_of(fmt::format("mma-{}", input.name()))) {
    REQUIRE(found.rows.size() == 16 * 8);
    for (int sum = 0; sum < 16 * 8; ++sum) {
      std::set<int> terms;
      for (const int product : found.rows[sum]) {
        const auto [row, of_a] = place_in(unit.a, product / benchmark::kProbeSlots);
        const auto [column, of_b] = place_in(unit.b, product % benchmark::kProbeSlots);
        REQUIRE(std::array{row, column} == place_in(unit.c, sum));
        REQUIRE(of_a == of_b);
        terms.insert(of_a);
      }
      REQUIRE(std::ssize(terms) == unit.terms);
    }
  }
}

TEST_CASE("probes: ldmatrix gives each lane a pair from each square") {
  const std::vector<Finding> found = findings_of("ldmatrix");
  for (int slot = 0; slot < 32 * 8; ++slot) {
    const int lane = slot / 8, square = slot % 8 / 2, row = lane / 4,
              column = lane % 4 * 2 + slot % 2;
    REQUIRE(found.at(0).rows[lane][slot % 8] == square * 64 + row * 8 + column);
    REQUIRE(found.at(1).rows[lane][slot % 8] == square * 64 + column * 8 + row);
  }
}

TEST_CASE("probes: wgmma reads each swizzle of either operand") {
  const target::Fragment& sums = target::find_matrix_unit(f16, f32, target::kWarpgroup)->c;
  const std::vector<Finding> all = findings_of("wgmma-f16");
  for (size_t which = 0; which < all.size(); ++which) {
    INFO(all[which].title);
    const bool is_b = which >= 6, is_transposed = which / 3 % 2 == 1;
    const target::Swizzle swizzle{32 << which % 3, 2, is_transposed ? 16 : 128};
    for (int thread = 0; thread < std::ssize(all[which].rows); ++thread) {
      const std::vector<int>& places = all[which].rows[thread];
      for (int sum = 0; sum < std::ssize(places); ++sum) {
        const auto [row, column] = place_in(sums, thread * 4 + sum % 4);
        const int64_t across = column + sum / 4 * 8, side = is_b ? across : row,
                      term = is_b ? row : across;
        REQUIRE(places[sum] == (is_transposed ? swizzle.offset(term, side)
                                              : swizzle.offset(side, swizzle.span() - 16 + term)));
      }
    }
  }
}

TEST_CASE("probes: the copy engine swizzles a box, and fills it with zeros past its array") {
  using namespace benchmark;
  const target::Swizzle swizzle{GENERATE(32, 128), 2, 16};
  const std::vector<Finding> found = findings_of(fmt::format("copy-{}", swizzle.bytes));
  if (found.empty()) return;
  for (int64_t at = 0; at < swizzle.panel(); ++at) {
    const int64_t place = swizzle.offset(at / swizzle.span(), at % swizzle.span());
    const int64_t row = kProbeFirstRow + at / swizzle.span(),
                  column = kProbeFirstColumn + at % swizzle.span();
    REQUIRE(found[0].rows.at(place / 64).at(place % 64) ==
            (row < kProbeRows ? row * kProbeColumns + column : -1));
  }
  CHECK(to_string(found[1]).ends_with("\n0: 0\n"));
}

}  // namespace
}  // namespace tenter::testing
