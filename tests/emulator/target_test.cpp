// The CUDA targets: what they report, what they refuse, and the faults that the emulator catches.
#include <thread>

#include "driver/compile.h"
#include "driver/kernel_node.h"
#include "ir/stmt_walk.h"
#include "lower/passes.h"
#include "target/machine.h"
#include "tenter/tenter.h"
#include "testing/cuda.h"
#include "testing/data.h"

namespace tenter::testing {
namespace {

// B = each row of A, reversed through shared memory.
Function reverse_rows() {
  const Var m = size("m");
  const Tensor a = placeholder({m, 64}, f32, "A");
  const Tensor b = compute({m, 64}, [&](Var i, Var j) { return a(i, 63 - j); }, "B");
  Schedule s(b);
  const Tensor row = s.cache_read(a, Scope::Shared, {b});
  const auto [i, j] = s[b].axes<2>();
  s[b].bind(i, Gpu::BlockX).bind(j, Gpu::ThreadX);
  s[row].compute_at(s[b], i).bind(s[row].axes()[1], Gpu::ThreadX);
  return lower(s, {a, b});
}

std::vector<double> reversed_rows(const Array& a) {
  std::vector<double> want = to_doubles(a);
  for (auto row = want.begin(); row != want.end(); row += 64) std::reverse(row, row + 64);
  return want;
}

TEST_CASE("targets: one kernel serves many threads at once") {
  const Kernel kernel = compile(reverse_rows(), cuda_target());
  std::vector<std::vector<Array>> calls;
  for (const int64_t m : {0, 1, 7, 13}) calls.push_back({random_array({m, 64}), junk({m, 64})});
  std::vector<std::jthread> callers;
  for (const auto& arrays : calls) callers.emplace_back([&] { run_cuda(kernel, arrays); });
  callers.clear();
  for (const auto& arrays : calls) expect_close(arrays[1], reversed_rows(arrays[0]), 0);
}

TEST_CASE("targets: the emulator catches a dropped barrier, and leaves the output alone") {
  const Target target = Target::cuda_emulator();
  const Function good = lowering::finish(reverse_rows(), target::machine_of(target));
  const Function racy = ir::with_body(good, ir::rewrite(good->body, [](const ir::Stmt& stmt) {
                                        return ir::as<ir::Barrier>(stmt) ? ir::nothing() : stmt;
                                      }));
  const Kernel kernel = driver::make_kernel(
      racy, [&] { return driver::compile_cuda(racy, target::machine_of(target)); });
  const Array out = junk({3, 64});
  refuses<DeviceError>([&] { kernel(random_array({3, 64}), out); }, {"A.shared"});
  expect_close(out, junk({3, 64}));
}

TEST_CASE("NVRTC reports on each launch", "[needs_nvrtc]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  const Target target = GENERATE(Target::cuda("sm_80"), Target::cuda_emulator("sm_90"));
  const Kernel kernel = compile(reverse_rows(), target);
  CHECK(kernel.source(Code::Ptx).find(".target " + target.name()) != std::string::npos);
  const std::vector<cuda::Resources> used = cuda::resources(kernel);
  REQUIRE(used.size() == 1);
  CHECK(used[0].stage == "B");
  CHECK(used[0].threads == 64);
  CHECK((used[0].registers > 4 && used[0].registers < 64));
  CHECK(used[0].local_bytes == 0);
  CHECK(used[0].shared_bytes == 256);
  refuses<DeviceError>([&] { kernel.source(Code::Assembly); }, {"Code::Ptx"});
}

TEST_CASE("targets: what is missing is named") {
  refuses<DeviceError>([] { Target::cuda("sm_35"); }, {"sm_35", "sm_75", "sm_90"});
  refuses<DeviceError>([] { Target::cuda_emulator("hopper"); }, {"hopper", "sm_90"});
  if (!cuda::has_nvrtc()) {
    refuses<DeviceError>([] { compile(reverse_rows(), Target::cuda("sm_90")); },
                         {"NVRTC was not found", "cuda_emulator"});
  }
  if (cuda::device_count() > 0) return skip("this needs a machine with no GPU");
  refuses<DeviceError>([] { Target::cuda(); }, {"NVIDIA driver", "cuda_emulator"});
  refuses<DeviceError>([] { Array({1}, f32, Device::Cuda); }, {"NVIDIA driver"});
}

}  // namespace
}  // namespace tenter::testing
