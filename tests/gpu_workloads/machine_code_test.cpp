// What NVRTC makes of each workload that the GPU benchmark times.
#include <algorithm>

#include "cuda/gpu_check.h"
#include "workloads.h"

namespace tenter::testing {
namespace {

// The instruction that moves 16 bytes.
const char* widest_access(const benchmark::Workload& workload) {
  if (workload.name.ends_with("NCHW")) return "st.global.v4";  // a resize gathers along its rows
  return workload.flops > 0 ? "cp.async.cg" : "ld.global.nc.v4";
}

TEST_CASE("every GPU workload keeps to registers, with wide accesses and matrix units if it can") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  const Target target = Target::cuda(GENERATE("sm_80", "sm_90"));
  for (const benchmark::Workload& workload : benchmark::workloads()) {
    // Only a matmul's instructions differ between the two.
    const bool is_matmul = workload.name.starts_with("matmul");
    if (workload.by_hand != nullptr || (target.name() == "sm_80" && !is_matmul)) continue;
    CAPTURE(target.name(), workload.name);
    const Kernel kernel = benchmark::build_for_gpu(workload, target);
    for (const cuda::Resources& used : cuda::resources(kernel)) {
      CHECK(used.spill_bytes == 0);
      CHECK(used.local_bytes == 0);
    }
    const std::string ptx = kernel.source(Code::Ptx);
    const auto has = [&](const std::string& word) { return occurrences(ptx, word) > 0; };
    const DType dtype = workload.inputs[0].dtype();
    CHECK(has(fmt::format("mma.sync.aligned.m16n8k16.row.col.f32.{}", dtype.name())) ==
          (dtype != f32));
    CHECK(has("ldmatrix") == (dtype != f32));
    CHECK(has(widest_access(workload)));
  }
}

TEST_CASE("rows on warpgroups get both operands from the copy engine, with no spills", "[.wgmma]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  const auto& all = benchmark::workloads();
  const std::string name = GENERATE("matmul bf16 4096 wgmma", "dense f16 4099 wgmma");
  const auto workload = std::ranges::find(all, name, &benchmark::Workload::name);
  REQUIRE(workload != all.end());
  const Kernel kernel = benchmark::build_for_gpu(*workload, Target::cuda("sm_90"));
  for (const cuda::Resources& used : cuda::resources(kernel)) CHECK(used.local_bytes == 0);
  CHECK(occurrences(kernel.source(Code::Cuda), "__grid_constant__") == 2);
  CHECK(occurrences(kernel.source(Code::Ptx), "wgmma.mma_async") > 0);
}

}  // namespace
}  // namespace tenter::testing
