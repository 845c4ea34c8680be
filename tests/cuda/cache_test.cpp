// Cubins in the disk cache.
#include "testing/cache.h"

#include "driver/compile.h"
#include "gpu_check.h"

namespace tenter::testing {
namespace {

Kernel scaling_kernel(double factor, const Target& target = Target::cuda("sm_90")) {
  const Tensor x = placeholder({67}, f32, "x");
  const Tensor y = compute({67}, [&](Var i) { return x(i) * factor; }, "y");
  return build(auto_schedule({y}, target), {x, y}, target);
}

TEST_CASE("cubins: one is reused only for the same source and architecture", "[needs_nvrtc]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  const Kernel uncached = scaling_kernel(2);
  const UsingCache cache;
  scaling_kernel(2);
  const std::filesystem::path entry = cache.entries().at(0);
  last_write_time(entry, {});
  const Kernel reused = scaling_kernel(2);
  CHECK(last_write_time(entry) == std::filesystem::file_time_type());
  CHECK(reused.source(Code::Ptx) == uncached.source(Code::Ptx));
  CHECK(cuda::resources(reused).at(0).registers == cuda::resources(uncached).at(0).registers);

  const std::string source = reused.source(Code::Cuda);
  const runtime::cuda::Binary stored = driver::cached_binary(source, "sm_90"),
                              fresh = runtime::cuda::compile_with_nvrtc(source, "sm_90");
  CHECK(stored.cubin == fresh.cubin);
  CHECK(stored.nvrtc.number() == fresh.nvrtc.number());
  CHECK(cache.entries().size() == 1);

  CHECK(scaling_kernel(3).source(Code::Ptx) != uncached.source(Code::Ptx));
  CHECK(occurrences(driver::cached_binary(source, "sm_80").ptx, ".target sm_80") == 1);
  CHECK(occurrences(driver::cached_binary(source, "sm_90a").ptx, ".target sm_90a") == 1);
  CHECK(cache.entries().size() == 4);
}

TEST_CASE("cubins: a damaged one is rebuilt, and a failure is not kept", "[needs_nvrtc]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  const UsingCache cache;
  const std::string ptx = scaling_kernel(2).source(Code::Ptx);
  const std::filesystem::path entry = cache.entries().at(0);
  std::string flipped = read_file(entry);
  flipped[flipped.size() / 3] ^= 1;
  for (const std::string& damaged : {flipped, flipped.substr(0, 999)}) {
    write_file(entry, damaged);
    CHECK(scaling_kernel(2).source(Code::Ptx) == ptx);
    CHECK(read_file(entry) != damaged);
  }
  refuses<DeviceError>([] { driver::cached_binary("no CUDA", "sm_90"); }, {"NVRTC failed"});
  CHECK(cache.entries().size() == 1);
}

}  // namespace
}  // namespace tenter::testing
