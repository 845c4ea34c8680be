// What the tuner decides by, with no timing: its data and reference, its model, and its lock.
#include <unistd.h>

#include <filesystem>
#include <set>

#include "autoschedule/sketch.h"
#include "support/deep_stack.h"
#include "tenter/tenter.h"
#include "testing/data.h"
#include "tune/device_lock.h"
#include "tune/kernel_model.h"
#include "tune/reference.h"

namespace tenter::testing {
namespace {

TEST_CASE("reference: its data shows a wrong index and an overflow, and it needs no GPU") {
  const Tensor table = placeholder({50, 40}, i8, "table"), ids = placeholder({300}, i32, "ids");
  const Axis k = reduce_axis(40, "k");
  const auto squares = [&](DType dtype, int64_t modulus) {
    const auto square = [&](Var i) {
      const Expr element = cast(dtype, table(ids(i) % modulus, k));
      return cast(i32, sum(element * element, k));
    };
    return compute({300}, square, "squares");
  };
  const Tensor right = squares(i32, 1000);
  const tuning::Problem problem({table, ids, right}, Target::cuda("sm_90"), {});
  tuning::Reference reference(problem);
  const std::vector<Array>& data = reference.arrays();
  const auto error_of = [&](const Tensor& output) {
    return reference.find_error(2, evaluate({output}, {{table, data[0]}, {ids, data[1]}})[0]);
  };
  CHECK(!error_of(right));
  CHECK(error_of(squares(i16, 1000)));
  CHECK(error_of(squares(i32, 32)));
}

// Five families of tiles, in ten blockings each. The prices know nothing of the families.
std::vector<autoschedule::KernelKnob> families_of_nests() {
  autoschedule::KernelKnob knob{"0.nest", {}, 0};
  for (int option = 0; option < 50; ++option) {
    knob.options.push_back(
        {std::to_string(option),
         100 + 0.3 * option,
         {fmt::format("tile {}", option / 10), fmt::format("block {}", option % 10)}});
  }
  return {knob};
}

TEST_CASE("kernel model: it starts from the ranking, and leaves a family that proves slow") {
  constexpr double kOfFamily[] = {1, 1.3, 1.2, 0.7, 1.1};
  tuning::KernelModel model(families_of_nests());
  std::mt19937_64 engine;
  std::vector<int> tried;
  while (const auto picks = model.propose(Search::Guided, engine)) {
    const int option = tried.emplace_back(std::stoi(picks->at("0.nest")));
    model.learn(*picks, kOfFamily[option / 10] * (1 + 0.003 * option));
  }
  CHECK(std::set(tried.begin(), tried.end()).size() == 49);
  CHECK(tried[0] < 20);
  std::array<int, 5> early{};
  for (const int option : std::span(tried).first(21)) ++early.at(option / 10);
  CHECK(early == std::array{9, 1, 1, 10, 0});
  CHECK(model.fastest(1).at(0).at("0.nest") == "30");
}

TEST_CASE("guide: other options give right schedules, and the first ones are the default") {
  const Tensor x = placeholder({1, 5, 9, 9}, f32, "x");
  const Tensor weights = constant(random_array({20, 5, 3, 3}), "w");
  const Tensor y = ops::softmax(ops::conv2d(x, weights, {.padding = 1}), 1);
  const Array input = random_array({1, 5, 9, 9}), wanted = evaluate({y}, {{x, input}})[0];
  const auto sketched = [&](const std::map<std::string, autoschedule::Picks>& picks,
                            const Target& target) {
    return support::on_deep_stack([&] {
      const autoschedule::Guide guide(picks, true);
      Trial trial;
      const Schedule schedule = autoschedule::sketch({y}, target::machine_of(target), trial);
      return std::pair(schedule, guide.kernels());
    });
  };
  for (const Target& target : {Target::host(), Target::cuda("sm_90")}) {
    const auto [usual, kernels] = sketched({}, target);
    CHECK(usual.to_cpp() == auto_schedule({y}, target).to_cpp());
    std::mt19937_64 engine(1);
    for (int draw = 0; draw < 3; ++draw) {
      std::map<std::string, autoschedule::Picks> picks;
      for (const auto& kernel : kernels)
        picks[kernel.key] = tuning::KernelModel(kernel.knobs)
                                .propose(Search::Random, engine)
                                .value_or(autoschedule::Picks());
      const auto [other, its_kernels] = sketched(picks, target);
      CHECK(other.to_cpp() != usual.to_cpp());
      CHECK(its_kernels.size() == kernels.size());
      if (!target->is_gpu()) expect_close(results_of(build(other, {x, y}), {input})[0], wanted);
    }
  }
}

TEST_CASE("device lock: one holder at a time") {
  const auto soon = [] { return tuning::Clock::now() + std::chrono::milliseconds(20); };
  const auto is_free = [&] { return tuning::DeviceLock("test", soon()).is_held(); };
  {
    const tuning::DeviceLock first("test", tuning::Clock::time_point::max());
    CHECK(!is_free());
  }
  CHECK(is_free());
}

TEST_CASE("device lock: one that cannot be opened does not block the next") {
  const std::string device = fmt::format("test{}", getpid());
  const std::string path = fmt::format("/tmp/tenter-{}-{}", getuid(), device);
  const auto is_free = [&] { return tuning::DeviceLock(device, tuning::Clock::now()).is_held(); };
  std::filesystem::create_directory(path + ".lock");
  refuses<DeviceError>(is_free, {"cannot open"});
  std::filesystem::remove(path + ".lock");
  CHECK(is_free());
  for (const char* ending : {".lock", ".queue"}) std::filesystem::remove(path + ending);
}

}  // namespace
}  // namespace tenter::testing
