// What the tests over the stand-in driver share.
#pragma once

#include <algorithm>
#include <cstring>
#include <sstream>

#include "runtime/cuda/tensor_map.h"
#include "runtime/emulator/emulator.h"
#include "stand_in.h"
#include "tenter/tenter.h"
#include "testing/data.h"

namespace tenter::testing {

/// Starts each test afresh, and ends it by checking that nothing was left behind.
struct OnStandIn {
  OnStandIn() { stand_in() = {.queued = stand_in().queued}; }
  ~OnStandIn() {
    cuda::set_device(0);
    CHECK(stand_in().held == 0);
  }
  OnStandIn(const OnStandIn&) = delete;
  OnStandIn& operator=(const OnStandIn&) = delete;
};

/// Whether NVRTC is missing, which it reports.
inline bool lacks_nvrtc() {
  if (!cuda::has_nvrtc()) skip("NVRTC is not installed");
  return !cuda::has_nvrtc();
}

/// Makes the stand-in run `kernel`'s text when it is launched.
inline Kernel served(const Kernel& kernel) {
  const std::string source = kernel.source(Code::Cuda);
  stand_in().kernel = [source](const SeenLaunch& launch, void** arguments) {
    const size_t open = source.find(launch.symbol + "(");
    std::istringstream parameters(source.substr(open, source.find(')', open) - open));
    std::vector<runtime::cuda::TensorMap> values;  // as large as any parameter
    for (std::string parameter; std::getline(parameters, parameter, ',');) {
      const bool is_map = parameter.find("tn_tensor_map") != std::string::npos;
      std::memcpy(values.emplace_back().bytes, *arguments++,
                  is_map ? sizeof values[0] : sizeof(uint64_t));
    }
    return [=]() mutable {
      std::vector<void*> pointers(values.size());
      for (size_t i = 0; i < values.size(); ++i) pointers[i] = &values[i];
      runtime::emulator::Module(source, {launch.symbol})
          .launch(launch.symbol, launch.blocks, launch.threads, launch.shared_bytes,
                  pointers.data());
    };
  };
  return kernel;
}

/// Binds a stage's one axis to blocks and threads.
inline void spread(Stage stage, Gpu blocks = Gpu::BlockX) {
  const auto [block, thread] = stage.split(stage.axes()[0], 32);
  stage.bind(block, blocks).bind(thread, Gpu::ThreadX);
}

/// C = reversed(A * scale), as two launches with a temporary between them.
inline Kernel scale_and_reverse(const Target& target, Gpu blocks = Gpu::BlockX) {
  const Var n = size("n");
  const Tensor a = placeholder({n}, f32, "A"), scale = placeholder({}, f32, "scale");
  const Tensor b = compute({n}, [&](Var i) { return a(i) * scale(); }, "B");
  const Tensor c = compute({n}, [&](Var i) { return b(n - 1 - i); }, "C");
  Schedule s(c);
  spread(s[b]);
  spread(s[c], blocks);
  return served(build(s, {a, scale, c}, target));
}

/// What `scale_and_reverse` should give.
inline std::vector<double> scaled_and_reversed(const Array& a, double scale) {
  std::vector<double> want = to_doubles(a);
  std::ranges::reverse(want);
  for (double& value : want) value *= scale;
  return want;
}

}  // namespace tenter::testing
