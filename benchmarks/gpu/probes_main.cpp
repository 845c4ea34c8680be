// Prints what one probe finds. Usage: gpu_probe [--emulator] NAME; with no arguments, the names.
// It exits with 77 if the GPU lacks the instruction.
#include <fmt/core.h>

#include <algorithm>

#include "probes.h"
#include "tenter/error.h"

int main(int argc, char** argv) {
  using benchmark::Probe;
  const std::vector<Probe> all = benchmark::probes();
  if (argc == 1) {
    for (const Probe& probe : all) fmt::print("{}\n", probe.name);
    return 0;
  }
  const bool on_gpu = std::string_view(argv[1]) != "--emulator";
  const auto probe = std::ranges::find(all, argv[argc - 1], &Probe::name);
  if (probe == all.end() || argc != (on_gpu ? 2 : 3)) {
    fmt::print(stderr,
               "usage: gpu_probe [--emulator] NAME; with no arguments, it lists the names\n");
    return 2;
  }
  try {
    if (on_gpu && !benchmark::suits_gpu(*probe)) {
      fmt::print("it needs {}\n", probe->architecture);
      return 77;
    }
    for (const benchmark::Finding& finding : benchmark::run_probe(*probe, on_gpu))
      fmt::print("{}", to_string(finding));
    return 0;
  } catch (const tenter::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
