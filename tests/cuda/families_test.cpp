// Every family of the CPU's benchmark under auto_schedule for CUDA: right at tiny sizes, and at a
// model's sizes in few launches, in registers, and with 16-byte accesses.
#include "cuda/families.h"

#include "autoschedule/harness.h"

namespace tenter::testing {
namespace {

// With one multiprocessor, tiny sizes get the tiles that large ones would.
Schedule for_tiny_chip(const std::vector<Tensor>& outputs, Trial& trial) {
  target::Machine machine = target::machine_of(cuda_target());
  machine.multiprocessors = 1;
  return support::on_deep_stack([&] { return autoschedule::sketch(outputs, machine, trial); });
}

// All of a family's draws are one program, since the emulator's time goes into compiling.
void expect_family_right(const std::vector<Draw>& draws, std::optional<uint64_t> seed) {
  Inputs inputs;
  std::vector<Tensor> outputs;
  for (const Draw& draw : draws) {
    outputs.insert(outputs.end(), draw.outputs.begin(), draw.outputs.end());
    for (const Tensor& input : draw.inputs) {
      if (std::ranges::count(inputs, input, &Inputs::value_type::first) > 0) continue;
      const bool is_index = input.dtype() == i32;
      inputs.emplace_back(input, is_index ? random_between(extents_of(input), i32, 0, 36)
                                          : random_array(extents_of(input), input.dtype()));
    }
  }
  Trial trial;
  Schedule s = for_tiny_chip(outputs, trial);
  if (seed) {
    std::mt19937_64 engine(*seed);
    Trial other(random_knobs(trial, engine));
    s = for_tiny_chip(outputs, other);
  }
  INFO(s.to_cpp());
  expect_right(s, inputs, outputs, 1e-3);
}

void expect_sound_code(const Draw& draw) {
  INFO(draw.name);
  const Target target = Target::cuda("sm_90");
  std::vector<Tensor> arguments = draw.inputs;
  arguments.insert(arguments.end(), draw.outputs.begin(), draw.outputs.end());
  const Kernel kernel = build(auto_schedule(draw.outputs, target), arguments, target);
  const std::vector<cuda::Resources> launches = cuda::resources(kernel);
  CHECK(std::ssize(launches) <= draw.launches);
  for (const cuda::Resources& used : launches) {
    CHECK(used.spill_bytes == 0);
    CHECK(used.local_bytes == 0);
  }
  const std::string ptx = kernel.source(Code::Ptx);
  const auto has = [&](std::string_view word) { return occurrences(ptx, word) > 0; };
  if (draw.has_wide_loads) CHECK((has("ld.global.nc.v4") || has("cp.async.cg")));
  if (draw.has_wide_stores) CHECK(has("st.global.v4"));
  CHECK_FALSE(has("wgmma"));
  CHECK_FALSE(has("cp.async.bulk"));
}

TEST_CASE("families: each is right") {
  const auto& [name, draws] = kFamilies[GENERATE(range<size_t>(0, kFamilies.size()))];
  INFO(name);
  expect_family_right((Families(false).*draws)(), {});
}

TEST_CASE("families: the first draw of each has sound machine code", "[needs_nvrtc]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  for (const auto& [name, draws] : kFamilies) expect_sound_code((Families(true).*draws)()[0]);
}

// These two take a minute, so they run only by name.
TEST_CASE("families: the tuner's other candidates are right", "[.every_draw]") {
  const auto& [name, draws] = kFamilies[GENERATE(range<size_t>(0, kFamilies.size()))];
  INFO(name);
  expect_family_right((Families(false).*draws)(), GENERATE(1, 2));
}

TEST_CASE("families: every other draw has sound machine code", "[.every_draw]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  for (const auto& [name, draws] : kFamilies) {
    const std::vector<Draw> all = (Families(true).*draws)();
    std::for_each(all.begin() + 1, all.end(), expect_sound_code);
  }
}

}  // namespace
}  // namespace tenter::testing
