// Reads the driver's version, and words the refusal of one that is too old.
#include "runtime/cuda/version.h"

#include "ir/print.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/tensor_map.h"

namespace tenter::runtime::cuda {
namespace {

// The bytes of one launch's parameters. Each is a pointer, a 64-bit integer or a tensor map.
constexpr size_t kParameterBytes = 8, kSmallParameters = 4096, kLargeParameters = 32764;
constexpr Version kFirstWithLargeParameters{12, 1};

// "a driver for CUDA 13.0 (580 or later)": users know a driver by the second number.
std::string driver_for(Version version) {
  constexpr std::pair<Version, int> kReleases[] = {{{12, 0}, 525}, {{12, 1}, 530}, {{13, 0}, 580}};
  for (const auto& [cuda, release] : kReleases) {
    if (cuda.number() != version.number()) continue;
    return fmt::format("a driver for CUDA {} ({} or later)", version.name(), release);
  }
  return fmt::format("a driver for CUDA {} or later", version.name());
}

}  // namespace

std::string Version::name() const { return fmt::format("{}.{}", major, minor); }

std::optional<Version> driver_version() {
  try {
    int number = 0;
    driver().version(&number);
    return Version{number / 1000, number % 1000 / 10};
  } catch (const DeviceError&) {
    return std::nullopt;
  }
}

void DriverNeed::check() const {
  const std::optional<Version> present = driver_version();
  if (!present || present->number() >= oldest.number()) return;
  refuse<DeviceError>("{}, but this driver is for CUDA {}. {}", cause, present->name(), way_out);
}

DriverNeed need_of_machine_code(Version nvrtc) {
  const Version oldest{nvrtc.major, 0};
  return {
      oldest,
      fmt::format("This kernel was compiled by NVRTC {} and needs {}", nvrtc.name(),
                  driver_for(oldest)),
      "Update the driver, or build with an NVRTC of the driver's version: point CUDA_HOME at it."};
}

DriverNeed need_of_ptx(Version nvrtc) {
  return {nvrtc,
          fmt::format("On this GPU the kernel runs from the PTX of NVRTC {}, which needs {}",
                      nvrtc.name(), driver_for(nvrtc)),
          "Update the driver, or build for this GPU's own architecture."};
}

DriverNeed need_of_parameters(const CudaProgram& program) {
  constexpr const char* kWayOut = "Split it into stages that each read fewer tensors.";
  DriverNeed need;
  for (const CudaLaunch& launch : program.launches) {
    size_t bytes = 0;
    for (const CudaArgument& argument : launch.arguments) {
      const bool is_map = argument.kind == CudaArgument::Kind::Map;
      const size_t alignment = is_map ? alignof(TensorMap) : kParameterBytes;
      bytes += -bytes % alignment + (is_map ? sizeof(TensorMap) : kParameterBytes);
    }
    if (bytes <= kSmallParameters) continue;
    const std::string takes = fmt::format("stage {}: its launch takes {} bytes of parameters",
                                          ir::printable(launch.stage), bytes);
    if (bytes > kLargeParameters) {
      refuse<ScheduleError>("{}, {} for each array and size, but the limit is {}. {}", takes,
                            kParameterBytes, kLargeParameters, kWayOut);
    }
    need = {kFirstWithLargeParameters,
            fmt::format("{}, and more than {} need {}", takes, kSmallParameters,
                        driver_for(kFirstWithLargeParameters)),
            kWayOut};
  }
  return need;
}

}  // namespace tenter::runtime::cuda
