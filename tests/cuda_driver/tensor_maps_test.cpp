// Tensor maps, as a call and an exported kernel ask the driver for them.
#include <utility>

#include "cuda/hopper_layer.h"
#include "deploy/exported.h"
#include "on_stand_in.h"
#include "runtime/emulator/tensor_map.h"

namespace tenter::testing {
namespace {

TEST_CASE_METHOD(OnStandIn, "driver: each array that suits the copy engine gets a tensor map",
                 "[needs_nvrtc]") {
  if (lacks_nvrtc()) return;
  const GeluLayer layer{size("m"), size("n"), size("depth"), bf16};
  const Function function = lower(layer.schedule({.columns = 16}), layer.arguments(), "test");
  const Kernel compiled = served(compile(function, Target::cuda("sm_90")));
  const Exported exported(function, Target::cuda("sm_90"));
  cuda::set_device(1);
  int maps = 0;
  stand_in().encode_map = [&](auto... arguments) {
    ++maps;
    runtime::emulator::encode_tensor_map(arguments...);
  };
  for (const auto& [n, wanted_maps] : {std::pair{24, 2}, {7, 1}}) {
    const Array a = random_array({5, 40}, bf16), b = random_array({40, n}, bf16);
    const Array bias = random_array({n});
    const Array want = evaluate({layer.out}, {{layer.a, a}, {layer.b, b}, {layer.bias, bias}})[0];

    const Array there = junk({5, n}).to(Device::Cuda);
    compiled(a.to(Device::Cuda), b.to(Device::Cuda), bias.to(Device::Cuda), there);
    expect_close(there, want);
    CHECK(std::exchange(maps, 0) == wanted_maps);

    // The stand-in's memory is the host's.
    const Array out = junk({5, n});
    const int held = stand_in().held;
    CHECK(exported({a, b, bias, out}, {.gpu = 1}, [](std::vector<CArray>& arrays) {
            for (CArray& array : arrays) array.device = 1;
          }) == "0 ");
    stand_in().held = held;  // its module stays loaded
    cuda::synchronize();
    expect_close(out, want);
    CHECK(std::exchange(maps, 0) == wanted_maps);
  }
}

}  // namespace
}  // namespace tenter::testing
