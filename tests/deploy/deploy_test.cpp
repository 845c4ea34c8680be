// Exported kernels, the disk cache, and profiling.
#include <set>

#include "deploy/exported.h"
#include "testing/cache.h"
#include "testing/cuda.h"

namespace tenter::testing {
namespace {

// y[i] = scale * x[at[i]] + 1, through a temporary, for an `at` of 2n + 1 elements.
struct Gather {
  explicit Gather(const std::string& input = "x", int addend = 1)
      : x(placeholder({size("m")}, f32, input)),
        picked(compute(
            at.shape(), [&](Var i) { return scale() * x(at(i)); }, "picked")),
        y(compute(at.shape(), [&](Var i) { return picked(i) + addend; }, "y")) {}

  Function lowered(const std::function<void(Stage)>& step, const std::string& name = "test") const {
    Schedule schedule(y);
    for (const Tensor& stage : {picked, y}) step(schedule[stage]);
    return lower(schedule, {x, at, scale, y}, name);
  }
  Function on_threads(const std::string& name = "test") const {
    return lowered([](Stage stage) { stage.parallel(stage.loops()[0]); }, name);
  }
  Function on_blocks() const {
    return lowered([](Stage stage) {
      const auto [block, thread] = stage.split(stage.loops()[0], 64);
      stage.bind(block, Gpu::BlockX).bind(thread, Gpu::ThreadX);
    });
  }

  static std::vector<Array> arguments(int64_t count = 1009) {
    return {random_array({7}), random_between({count}, i32, 0, 7), random_array({}), junk({count})};
  }
  void expect_right(const std::vector<Array>& arrays) const {
    expect_close(arrays[3],
                 evaluate({y}, {{x, arrays[0]}, {at, arrays[1]}, {scale, arrays[2]}})[0]);
  }

  Tensor at = placeholder({2 * size("n") + 1}, i32, "at"), scale = placeholder({}, f32, "scale");
  Tensor x, picked, y;
};

void expect_outcome(const std::string& outcome, int status, std::string_view words) {
  INFO(outcome);
  CHECK(outcome.starts_with(std::to_string(status)));
  CHECK(outcome.find(words) != std::string::npos);
}

TEST_CASE("an exported kernel is right, and names the argument that is wrong") {
  const Gather gather;
  const Exported kernel(gather.on_threads());
  for (int threads : {0, 1, 3}) {
    const std::vector<Array> arrays = Gather::arguments(threads == 3 ? 1009 : 1);
    CHECK(kernel(arrays, {.threads = threads}) == "0 ");
    gather.expect_right(arrays);
  }

  const auto refused = [&](std::string_view words,
                           const std::function<void(std::vector<CArray>&)>& change) {
    expect_outcome(kernel(Gather::arguments(5), {}, change), 1, words);
  };
  const int64_t four = 4, minus = -1, two = 2;
  refused("takes 4 arguments, but was given 3", [](auto& a) { a.pop_back(); });
  refused("argument 1 (x) has the wrong dtype. It must be f32[m]",
          [](auto& a) { a[0].dtype = 77; });
  refused("argument 3 (scale) has the wrong rank", [](auto& a) { a[2].rank = 1; });
  refused("(x) is not on the CPU", [](auto& a) { a[0].device = 1; });
  refused("(x) has no shape", [](auto& a) { a[0].shape = nullptr; });
  refused("(x) has no data", [](auto& a) { a[0].data = nullptr; });
  refused("(x) has an impossible shape", [&](auto& a) { a[0].shape = &minus; });
  refused("(x) is not dense", [&](auto& a) { a[0].strides = &two; });
  refused("(x) is not aligned", [](auto& a) { a[0].data = static_cast<char*>(a[0].data) + 1; });
  refused("(y) is an output, but overlaps argument 1 (x)", [](auto& a) { a[3].data = a[0].data; });
  refused("(at) has the wrong shape", [&](auto& a) { a[1].shape = a[3].shape = &four; });
  refused("The shapes are [7] [5] [] [4]", [&](auto& a) { a[3].shape = &four; });
  refused("out of range", [](auto& a) { static_cast<int32_t*>(a[1].data)[4] = 7; });
  CHECK(kernel(Gather::arguments(), {.version = 2}) == "1 ");
}

TEST_CASE("two exported objects link into one C++ program, whatever their arguments are called") {
  const TemporaryFolder folder;
  export_kernel(Gather("*/ \"\\\n%s ?\?/").on_threads("first"), folder / "-a b.o");
  export_kernel(Gather().on_threads("second"), folder / "second.o");
  write_file(folder / "main.cpp", R"(
#include "-a b.h"
#include "second.h"
extern "C" char* strstr(const char*, const char*);
int main() {
  TenterArray none[4] = {};
  TenterCall call = TENTER_CALL_INIT;
  return !(tenter_second(none, 4, &call) == TENTER_ARGUMENT_ERROR &&
           tenter_first(none, 4, &call) == TENTER_ARGUMENT_ERROR &&
           strstr(call.message, "(*/ \"\\\n%s ?\?/) has the wrong dtype"));
})");
  run_program({"c++", "-Wall", "-Werror", folder / "main.cpp", folder / "-a b.o",
               folder / "second.o", "-o", folder / "main", "-lm", "-pthread"});
  CHECK_NOTHROW(run_program({folder / "main"}));
}

TEST_CASE("an export that cannot be made is refused, and writes nothing") {
  const TemporaryFolder folder;
  const Function function = Gather().on_threads();
  refuses<ArgumentError>([&] { export_kernel(Gather().on_threads("a b"), folder / "k.o"); },
                         {"\"a b\"", "C symbol"});
  refuses<ArgumentError>([&] { export_kernel(function, folder / "k.a"); }, {"k.a", ".o or .so"});
  refuses<ArgumentError>([&] { export_kernel(function, folder / "none/k.o"); }, {"none/k.o"});
  refuses<DeviceError>([&] { export_kernel(function, folder / "k.o", Target::cuda_emulator()); },
                       {"emulated", "Target::cuda("});
  setenv("TENTER_CC", "/no such compiler", 1);
  refuses<DeviceError>([&] { export_kernel(function, folder / "k.o"); },
                       {"/no such compiler", "TENTER_CC"});
  setenv("TENTER_CC", "true", 1);
  refuses<DeviceError>([&] { export_kernel(function, folder / "k.o"); }, {"true wrote nothing"});
  unsetenv("TENTER_CC");
  CHECK(is_empty(folder.path()));
}

TEST_CASE("an exported CUDA kernel checks its arguments, and runs where there is a GPU",
          "[needs_gpu]") {
  if (!cuda::has_nvrtc()) return skip("NVRTC is not installed");
  const Gather gather;
  const Exported kernel(gather.on_blocks(), on_gpu() ? Target::cuda() : Target::cuda("sm_90"));
  std::vector<Array> arrays = Gather::arguments();
  expect_outcome(kernel(arrays), 1, "argument 1 (x) is not on a GPU");
  const auto as_if_on_gpu = [](std::vector<CArray>& a) {
    a[0].device = a[1].device = a[3].device = 1;
  };
  expect_outcome(kernel(arrays, {.gpu = -1}, as_if_on_gpu), 2, "There is no GPU -1");
  if (!on_gpu()) return skip("the launches need ON_GPU");
  std::vector<Array> moved{arrays[0].to(Device::Cuda), arrays[1].to(Device::Cuda), arrays[2],
                           arrays[3].to(Device::Cuda)};
  CHECK(kernel(moved) == "0 ");
  arrays[3] = moved[3].to(Device::Cpu);
  gather.expect_right(arrays);
  moved[1] = random_between({1009}, i32, 0, 8).to(Device::Cuda);
  expect_outcome(kernel(moved), 1, "out of range");
}

void expect_right_kernel(const Gather& gather) {
  const Kernel kernel = compile(gather.on_threads());
  const std::vector<Array> arrays = Gather::arguments();
  kernel.call(arrays);
  gather.expect_right(arrays);
  arrays[1].values<int32_t>()[0] = -1;
  refuses<ArgumentError>([&] { kernel.call(arrays); }, {"out of range"});
}

TEST_CASE("the cache reuses a kernel only for the same IR and target") {
  const UsingCache cache;
  expect_right_kernel(Gather());
  const std::filesystem::path entry = cache.entries().at(0);
  last_write_time(entry, {});
  expect_right_kernel(Gather());
  CHECK(last_write_time(entry) == std::filesystem::file_time_type());
  CHECK(compile(Gather().on_threads()).source(Code::Assembly).find("tenter.test") !=
        std::string::npos);
  CHECK(cache.entries().size() == 1);

  expect_right_kernel(Gather("x", 2));
  expect_right_kernel(Gather("\xff"));
  compile(Gather().on_threads(), Target::cpu("generic"));
  CHECK(cache.entries().size() == 4);
}

TEST_CASE("a damaged cache entry is rebuilt") {
  const UsingCache cache;
  expect_right_kernel(Gather("x", 2));
  const std::string another = read_file(cache.entries().at(0));
  remove(cache.entries().at(0));
  expect_right_kernel(Gather());
  const std::filesystem::path entry = cache.entries().at(0);
  const std::string sound = read_file(entry);
  std::string flipped = sound;
  flipped[sound.size() / 3] ^= 1;
  for (const std::string& damaged :
       {std::string(), sound.substr(0, 9), sound.substr(0, 999), flipped, another}) {
    write_file(entry, damaged);
    expect_right_kernel(Gather());
    CHECK(read_file(entry) == sound);
  }
}

TEST_CASE("a profile has a time for each stage, and the kernel's result") {
  const Gather gather;
  const std::vector<Array> arrays = Gather::arguments();
  const std::vector<StageTime> times = profile(gather.on_threads(), arrays, 3);
  gather.expect_right(arrays);
  REQUIRE(times.size() == 2);
  CHECK(std::set{times[0].stage, times[1].stage} == std::set<std::string>{"picked", "y"});
  CHECK(times[0].seconds >= times[1].seconds);
  CHECK(times[1].seconds > 0);
  refuses<ArgumentError>([&] { profile(gather.on_threads(), arrays, 0); }, {"at least 1 call"});
  refuses<DeviceError>([&] { profile(gather.on_blocks(), arrays, 1, Target::cuda_emulator()); },
                       {"CPU kernels", "cuda::time"});
}

TEST_CASE("a profile charges an attached stage, and not the loop around it") {
  const Tensor x = placeholder({64}, f32, "x");
  const Axis k = reduce_axis(10'000, "k");
  const Tensor heavy =
      compute({64}, [&](Var i) { return sum(sin(x(i) * cast(f32, k)), k); }, "heavy");
  const Tensor light = compute({64}, [&](Var i) { return heavy(i) + 1; }, "light");
  Schedule schedule(light);
  const Axis i = schedule[light].axes()[0];
  schedule[heavy].compute_at(schedule[light], i);
  const auto times = profile(lower(schedule, {x, light}), {random_array({64}), junk({64})}, 1);
  REQUIRE(times.size() == 2);
  CHECK(times[0].stage == "heavy");
}

}  // namespace
}  // namespace tenter::testing
