// The launch path, over a stand-in driver whose kernels run on the emulator.
#include <thread>

#include "deploy/exported.h"
#include "on_stand_in.h"

namespace tenter::testing {
namespace {

TEST_CASE_METHOD(OnStandIn, "driver: arrays go to a chosen device and back") {
  REQUIRE(cuda::device_count() == 4);
  CHECK(Target::cuda().name() == "sm_80");
  cuda::set_device(1);
  CHECK(Target::cuda().name() == "sm_90");
  const Array a = random_array({7, 13}), there = a.to(Device::Cuda);
  CHECK(there.device_index() == 1);
  std::thread([] { CHECK(cuda::device() == 0); }).join();
  cuda::set_device(0);
  expect_close(there, a, 0);
  expect_close(Array({3}, i32, Device::Cuda), {0, 0, 0});
  CHECK(Array({0, 3}, f32).to(Device::Cuda).to(Device::Cpu).size() == 0);
  refuses<DeviceError>([] { cuda::set_device(4); }, {"no GPU 4", "has 4"});
  cuda::set_device(2);
  refuses<DeviceError>([] { Target::cuda(); }, {"GPU 2 is sm_70", "sm_75 or later"});
}

TEST_CASE_METHOD(OnStandIn, "driver: launches are queued on the chosen stream", "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Kernel kernel = scale_and_reverse(Target::cuda());
  const Array a = random_array({101}), in = a.to(Device::Cuda), out = junk({101}).to(Device::Cuda);
  int stream = 0;
  cuda::set_stream(&stream);
  kernel(in, 3.0f, out);
  CHECK(stand_in().queued > 0);
  REQUIRE(stand_in().launches.size() == 2);
  for (const SeenLaunch& launch : stand_in().launches) {
    CHECK(launch.stream == &stream);
    CHECK(launch.blocks == std::array{4U, 1U, 1U});
  }
  cuda::set_stream(nullptr);
  expect_close(out, scaled_and_reversed(a, 3));  // the copy waits for other streams too

  const Array scale = from_doubles({-2}, {}).to(Device::Cuda);
  CHECK(cuda::time([&] { kernel(in, scale, out); }) == 2e-3);
  expect_close(out, scaled_and_reversed(a, -2));
  CHECK(stand_in().images == std::vector<std::string>{"cubin"});
}

TEST_CASE_METHOD(OnStandIn, "driver: a kernel loads on each device that can run it",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Kernel older = scale_and_reverse(Target::cuda("sm_80"));
  const Array a = random_array({5});
  for (const int device : {0, 1}) {
    cuda::set_device(device);
    const Array out = junk({5}).to(Device::Cuda);
    older(a.to(Device::Cuda), 2.0f, out);
    expect_close(out, scaled_and_reversed(a, 2));
    CHECK(stand_in().launches.back().device == device);
  }
  CHECK(stand_in().images == std::vector<std::string>{"cubin", "ptx"});

  const Array on_second({5}, f32, Device::Cuda);
  cuda::set_device(0);
  const Array in({5}, f32, Device::Cuda), out({5}, f32, Device::Cuda);
  refuses<ArgumentError>([&] { older(on_second, 2.0f, out); }, {"A", "on GPU 1", "uses GPU 0"});
  refuses<DeviceError>([&] { scale_and_reverse(Target::cuda("sm_90"))(in, 2.0f, out); },
                       {"built for sm_90", "GPU 0 is sm_80"});
}

TEST_CASE_METHOD(OnStandIn, "driver: an empty grid is skipped, and a large one launches nothing",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Kernel kernel = scale_and_reverse(Target::cuda(), Gpu::BlockY);
  const auto call = [&](int64_t n) {
    kernel(Array({n}, f32, Device::Cuda), 1.0f, Array({n}, f32, Device::Cuda));
  };
  call(0);
  refuses<ArgumentError>([&] { call(65535 * 32 + 1); }, {"C", "BlockY", "65535"});
  CHECK(stand_in().launches.empty());
}

// B = the one row of A, reversed through shared memory.
Function reverse_through_shared() {
  const Var n = size("n");
  const Tensor a = placeholder({1, n}, f32, "A");
  const Tensor b = compute({1, n}, [&](Var i, Var j) { return a(i, n - 1 - j); }, "B");
  Schedule s(b);
  const Tensor tile = s.cache_read(a, Scope::Shared, {b});
  const auto [i, j] = s[b].axes<2>();
  s[b].bind(i, Gpu::BlockX).bind(s[b].split(j, 32)[1], Gpu::ThreadX);
  s[tile].compute_at(s[b], i).bind(s[tile].split(s[tile].axes()[1], 32)[1], Gpu::ThreadX);
  return lower(s, {a, b}, "test");
}

TEST_CASE_METHOD(OnStandIn, "driver: shared memory of a symbolic size, up to the device's limit",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Kernel kernel = served(compile(reverse_through_shared(), Target::cuda("sm_80")));
  const auto check = [&](int64_t kib) {
    const Array in = random_array({1, kib * 256}), out = junk({1, kib * 256}).to(Device::Cuda);
    kernel(in.to(Device::Cuda), out);
    expect_close(out, scaled_and_reversed(in, 1));
  };
  check(1);
  check(64);
  refuses<ArgumentError>([&] { check(200); }, {"B", "shared memory", "166912"});
}

TEST_CASE_METHOD(OnStandIn, "driver: an exported kernel runs on a chip with less shared memory",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Function function = reverse_through_shared();
  served(compile(function, Target::cuda("sm_80")));
  const Exported kernel(function, Target::cuda("sm_80"));
  stand_in().shared_bytes = 99 << 10;
  const auto call = [&](const Array& in, const Array& out) {
    return kernel({in, out}, {}, [](auto& arrays) { arrays[0].device = arrays[1].device = 1; });
  };
  const Array in = random_array({1, 77}), out = junk({1, 77});
  CHECK(call(in, out) == "0 ");
  stand_in().shared_bytes = StandIn().shared_bytes;  // the library asks only once
  cuda::synchronize();
  expect_close(out, scaled_and_reversed(in, 1));
  CHECK(call(junk({1, 25600}), junk({1, 25600})) ==
        "1 test: a block needs 102400 bytes of shared memory, but GPU 0 has 101376");
  --stand_in().held;  // its module stays loaded
}

TEST_CASE_METHOD(OnStandIn, "driver: constants go once to each device, exported or not",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Tensor x = placeholder({3}, f32, "x"), w = constant(from_doubles({1, 4, 9}, {3}), "w");
  const Tensor gain = constant(from_doubles({10}, {}), "gain");
  const Tensor root = compute({3}, [&](Var i) { return sqrt(w(i)); }, "root");
  const Tensor y = compute({3}, [&](Var i) { return x(i) * gain() + root(i); }, "y");
  Schedule s(y);
  spread(s[root]);
  spread(s[y]);
  const Function function = lower(s, {x, y}, "test");
  const Kernel kernel = served(compile(function, Target::cuda("sm_80")));
  const Array input = from_doubles({1, 2, 3}, {3});
  for (const int device : {0, 1, 0}) {
    cuda::set_device(device);
    expect_close(results_of(kernel, {input.to(Device::Cuda)})[0], {11, 22, 33});
  }
  CHECK(stand_in().launches.size() == 3);

  const Exported exported(function, Target::cuda("sm_80"));
  const auto call = [&](const Array& output) {
    return exported({input, output}, {}, [](auto& all) { all[0].device = all[1].device = 1; });
  };
  stand_in().failing = "cuMemAlloc_v2";
  CHECK(call(junk({3})) == "2 cuMemAlloc_v2 failed with CUDA_ERROR_OUT_OF_MEMORY");
  stand_in().failing = "";
  for (const Array& output : {junk({3}), junk({3})}) {
    CHECK(call(output) == "0 ");
    cuda::synchronize();
    expect_close(output, {11, 22, 33});
  }
  stand_in().held -= 2;  // its module and its constants stay loaded
}

TEST_CASE_METHOD(OnStandIn, "driver: one that cannot start is named, and counts no GPU") {
  stand_in().failing = "cuInit";
  CHECK(cuda::device_count() == 0);
  refuses<DeviceError>([] { cuda::set_device(7); },
                       {"did not start", "CUDA_ERROR_OUT_OF_MEMORY", "cuda_emulator"});
}

TEST_CASE_METHOD(OnStandIn, "driver: a kernel with checks waits, and throws", "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Tensor a = placeholder({3}, f32, "A"), at = placeholder({2}, i32, "at");
  const Tensor b = compute({2}, [&](Var i) { return a(at(i)); }, "B");
  Schedule s(b);
  spread(s[b]);
  const Kernel kernel = served(build(s, {a, at, b}, Target::cuda()));
  const Array in = from_doubles({5, 6, 7}, {3}).to(Device::Cuda), out = junk({2}).to(Device::Cuda);
  const auto gather = [&](double second) {
    kernel(in, from_doubles({2, second}, {2}, i32).to(Device::Cuda), out);
  };
  refuses<ArgumentError>([&] { gather(3); }, {"A"});
  gather(0);
  expect_close(out, {7, 5});
}

TEST_CASE_METHOD(OnStandIn, "driver: any failed call is reported, and loses nothing",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const std::string function =
      GENERATE("cuCtxPushCurrent_v2", "cuMemAlloc_v2", "cuMemsetD8Async", "cuMemcpyAsync",
               "cuStreamSynchronize", "cuModuleLoadData", "cuModuleGetFunction",
               "cuFuncSetAttribute", "cuMemAllocFromPoolAsync", "cuLaunchKernel", "cuEventCreate",
               "cuEventRecord", "cuEventSynchronize", "cuEventElapsedTime");
  const Kernel kernel = scale_and_reverse(Target::cuda());
  stand_in().kernel = [](const SeenLaunch&, void**) { return [] {}; };
  const auto job = [&] {
    const Array in = random_array({5}).to(Device::Cuda), out({5}, f32, Device::Cuda);
    return cuda::time([&] { kernel(in, 1.0f, out); });
  };
  stand_in().failing = function;
  refuses<DeviceError>(job, {function, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"});
  stand_in().failing = "";
  CHECK(job() == 2e-3);
}

TEST_CASE_METHOD(OnStandIn, "driver: an exported kernel launches, and reports what goes wrong",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const Var n = size("n");
  const Tensor a = placeholder({n}, f32, "A"), shift = placeholder({}, i32, "shift");
  const Tensor b = compute({n}, [&](Var i) { return a(i) * 3; }, "B");
  const Tensor c = compute({n}, [&](Var i) { return b(n - 1 - i + shift()); }, "C");
  Schedule s(c);
  spread(s[b]);
  spread(s[c], Gpu::BlockY);
  const Function function = lower(s, {a, shift, c}, "test");
  served(compile(function, Target::cuda("sm_90")));
  const Exported kernel(function, Target::cuda("sm_90"));

  // The stand-in's memory is the host's.
  int stream = 0;
  const auto call = [&](const Array& input, double by, const Array& output) {
    return kernel({input, from_doubles({by}, {}, i32), output}, {.gpu = 1, .stream = &stream},
                  [](std::vector<CArray>& arrays) { arrays[0].device = arrays[2].device = 1; });
  };
  const Array input = random_array({101}), output = junk({101});
  CHECK(call(input, 0, output) == "0 ");
  expect_close(output, scaled_and_reversed(input, 3));
  CHECK(call(junk({0}), 0, junk({0})) == "0 ");
  REQUIRE(stand_in().launches.size() == 2);
  CHECK((stand_in().launches[1].stream == &stream && stand_in().launches[1].device == 1));

  CHECK_THAT(call(input, 1, output), Catch::Matchers::Matches("1 .*out of range.*"));
  CHECK_THAT(call(junk({32 << 16}), 0, junk({32 << 16})),
             Catch::Matchers::StartsWith("1 test: stage C would need more than 65535 blocks"));
  stand_in().failing = "cuLaunchKernel";
  CHECK(call(input, 0, output) == "2 cuLaunchKernel failed with CUDA_ERROR_OUT_OF_MEMORY");
  stand_in().failing = "";
  CHECK(call(input, 0, output) == "0 ");
  CHECK(stand_in().images == std::vector<std::string>{"cubin"});
  --stand_in().held;  // its module stays loaded
  // Leave no work queued for the next test.
  cuda::set_device(1);
  cuda::set_stream(&stream);
  cuda::synchronize();
}

}  // namespace
}  // namespace tenter::testing
