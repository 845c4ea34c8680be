// Code for other CPUs, exported and run by a C program under qemu-user.
#include "codegen/accesses.h"
#include "codegen/operations.h"
#include "deploy/exported.h"
#include "narrow/layers.h"
#include "target/instruction_sets.h"
#include "target/machine.h"

namespace tenter::testing {
namespace {

class OtherChip {
 public:
  OtherChip(std::string architecture, std::string cpu)
      : architecture_(std::move(architecture)), cpu_(std::move(cpu)) {}

  bool is_present() const {
    try {
      run_program(
          {"sh", "-c", "command -v \"$0\" >&2 && command -v \"$1\" >&2", compiler(), qemu()});
      return true;
    } catch (const DeviceError&) {
      skip("this needs " + qemu() + " and " + compiler());
      return false;
    }
  }

  Runner running(const std::string& name) const {
    return [this, name](const Function& function, const std::vector<Array>& arrays, const auto&) {
      export_kernel(function, folder_ / "test.so", Target::cpu(name, triple()));
      call(arrays);
    };
  }

 private:
  std::string triple() const { return architecture_ + "-linux-gnu"; }
  std::string compiler() const { return triple() + "-gcc"; }
  std::string qemu() const { return "qemu-" + architecture_; }

  void call(const std::vector<Array>& arrays) const {
    if (!exists(folder_ / "caller")) {
      const std::string source = TENTER_SOURCE_DIR "/tests/deploy/caller.c";
      run_program({compiler(), "-I", folder_.path(), source, "-o", folder_ / "caller", "-ldl"});
    }
    std::vector<int64_t> words{std::ssize(arrays)};
    std::vector<size_t> starts;
    const auto bytes = [](const Array& array) { return array.size() * array.dtype().bytes(); };
    for (const Array& array : arrays) {
      const std::vector<int64_t> shape = array.shape();
      words.insert(words.end(), {c_dtype(array.dtype()), std::ssize(shape), bytes(array) / 8 + 1});
      words.insert(words.end(), shape.begin(), shape.end());
      starts.push_back(words.size());
      words.resize(words.size() + bytes(array) / 8 + 1);
      std::memcpy(&words[starts.back()], array.data(), bytes(array));
    }
    write_file(folder_ / "arrays", {reinterpret_cast<char*>(words.data()), words.size() * 8});
    run_program({qemu(), "-cpu", cpu_, "-L", "/usr/" + triple(), folder_ / "caller",
                 folder_ / "test.so", folder_ / "arrays"});
    const std::string after = read_file(folder_ / "arrays");
    for (size_t i = 0; i < arrays.size(); ++i) {
      std::memcpy(arrays[i].data(), &after[starts[i] * 8], bytes(arrays[i]));
    }
  }

  std::string architecture_, cpu_;
  TemporaryFolder folder_;
};

// A scheduled reduction over elementary functions, with tails and threads.
void expect_right_pipeline(const Runner& run) {
  const Var n = size("n");
  const Tensor x = placeholder({n, 37}, f32, "x");
  const Axis k = reduce_axis(n, "k");
  const Tensor y = compute(
      {n, 37},
      [&](Var i, Var j) {
        const Expr v = x(i, j);
        return exp(v) + log(abs(v)) + tanh(v) + erf(v) + sin(v) * cos(v);
      },
      "y");
  const Tensor z = compute({37}, [&](Var j) { return sum(y(k, j), k); }, "z");
  Schedule schedule(z);
  const auto [i, j] = schedule[y].axes<2>();
  schedule[y].parallel(i).vectorize(schedule[y].split(j, 8)[1]);
  const Array input = random_between({13, 37}, f32, -3, 3);
  const Array output = junk({37});
  run(lower(schedule, {x, z}, "test"), {input, output}, {});
  expect_close(output, evaluate({z}, {{x, input}})[0]);
}

TEST_CASE("SSE4 code is right on a CPU that has nothing newer", "[needs_qemu]") {
  const OtherChip nehalem("x86_64", "Nehalem");
  if (!nehalem.is_present()) return;
  const Runner run = nehalem.running("x86-64-v2");
  for (DType dtype : {i16, f16, f32}) expect_exact_operations(dtype, {4}, run);
  expect_exact_accesses(f32, 5, run, Fence::After);
  expect_right_pipeline(run);
  refuses<DeviceError>([&] { expect_right_pipeline(nehalem.running("znver3")); },
                       {"compiled for znver3, and this CPU lacks"});
}

TEST_CASE("AArch64 code is right", "[needs_qemu]") {
  const OtherChip arm("aarch64", "max");
  if (!arm.is_present()) return;
  const Runner run = arm.running("generic");
  for (DType dtype : {i8, u32, i64, f16, bf16, f32, f64})
    expect_exact_operations(dtype, {1, 4}, run);
  expect_exact_operations(f16, {8}, arm.running("neoverse-n1"));
  expect_exact_accesses(f32, 5, run, Fence::After);
  expect_right_pipeline(run);
}

TEST_CASE("Arm's dot and matrix instructions are exact", "[needs_qemu]") {
  const OtherChip arm("aarch64", "max");
  if (!arm.is_present()) return;
  const auto [cpu, left, right, instruction] = GENERATE(
      table<std::string, DType, DType, std::string>({{"neoverse-n1", i8, i8, "\tsdot"},
                                                     {"neoverse-n1", u8, u8, "\tudot"},
                                                     {"neoverse-n1", u8, i8, "dot\t"},
                                                     {"neoverse-v1", i8, i8, "\tsmmla"},
                                                     {"neoverse-v1", u8, u8, "\tummla"},
                                                     {"neoverse-v1", u8, i8, "\tusmmla"}}));
  const Target target = Target::cpu(cpu, "aarch64-linux-gnu");
  const Function layer = expect_exact_layer(left, right, target, arm.running(cpu));
  CHECK(compile(layer, target).source(Code::Assembly).find(instruction) != std::string::npos);
}

TEST_CASE("an export of a narrow product names the instructions that the CPU lacks",
          "[needs_qemu]") {
  const OtherChip old("aarch64", "cortex-a53");
  if (!old.is_present()) return;
  const Target target = Target::cpu("cortex-a55", "aarch64-linux-gnu");
  refuses<DeviceError>([&] { expect_exact_layer(i8, i8, target, old.running("cortex-a55")); },
                       {"this CPU lacks"});
}

Function count_to_three() {
  const Tensor y = compute({3}, [](Var i) { return i; }, "y");
  return lower(Schedule(y), {y}, "test");
}

TEST_CASE("an export names an instruction set that the CPU lacks", "[needs_qemu]") {
  const auto [architecture, chip, target, missing] =
      GENERATE(table<std::string, std::string, std::string, std::string>(
          {{"x86_64", "Westmere,+movbe", "tremont", "gfni"},
           {"x86_64", "max,-f16c", "x86-64-v3", "f16c"},
           {"x86_64", "max,-xsave", "x86-64-v3", "avx"},
           {"aarch64", "cortex-a53", "neoverse-n1", "lse"},
           {"aarch64", "neoverse-n1", "neoverse-v1", "fp16fml"},
           {"aarch64", "max,sve=off", "neoverse-v1", "sve"}}));
  const OtherChip other(architecture, chip);
  if (!other.is_present()) return;
  const Runner run = other.running(target);
  refuses<DeviceError>([&] { run(count_to_three(), {junk({3}, i64)}, {}); },
                       {"this CPU lacks " + missing});
}

// The export asks CPUID or Linux, and the JIT asks LLVM.
TEST_CASE("an export and the JIT agree on which CPUs' code runs here") {
  const bool is_x86 = target::is_x86(target::machine_of(Target::host()));
  const std::vector<std::string> x86{"x86-64",    "bdver4",         "znver3",        "alderlake",
                                     "x86-64-v4", "icelake-server", "sapphirerapids"},
      arm{"generic", "neoverse-n1", "neoverse-v1", "neoverse-v2"};
  for (const std::string& name : is_x86 ? x86 : arm) {
    const Target target = Target::cpu(name);
    const std::string outcome = Exported(count_to_three(), target)({junk({3}, i64)});
    const auto call = [&] { compile(count_to_three(), target)(junk({3}, i64)); };
    INFO(name << ": " << outcome);
    if (outcome == "0 ") {
      CHECK_NOTHROW(call());
    } else {
      refuses<DeviceError>(call, {outcome.substr(outcome.rfind(' ') + 1)});
    }
  }
}

TEST_CASE("LLVM may use only the instruction sets that are checked") {
  const std::string x86 = Target::cpu("sapphirerapids", "x86_64-linux-gnu")->features + ',';
  for (const char* feature : {"+avx512fp16,", "+avx512vbmi,", "+gfni,", "+amx-tile,", "-adx,"}) {
    CHECK(x86.find(feature) != std::string::npos);
  }
  const std::string arm = Target::cpu("neoverse-v1", "aarch64-linux-gnu")->features + ',';
  for (const char* feature : {"+sve,", "+i8mm,", "-sha3,", "-complxnum,"}) {
    CHECK(arm.find(feature) != std::string::npos);
  }
}

TEST_CASE("an Arm host has SVE only if Linux says so") {
  constexpr uint64_t kAll = ~uint64_t{0}, kHwcapSve = 1 << 22;
  CHECK(target::arm_features(kAll, kAll).find("-sve") == std::string::npos);
  CHECK(target::arm_features(kAll - kHwcapSve, kAll).ends_with(",-sve"));
}

}  // namespace
}  // namespace tenter::testing
