// Versions of CUDA, and how new a driver each kernel needs.
#pragma once

#include <optional>
#include <string>

#include "runtime/cuda_program.h"

namespace tenter::runtime::cuda {

/// A version of CUDA.
struct Version {
  int major = 0, minor = 0;

  /// As the driver gives it: 12040 for 12.4.
  constexpr int number() const { return major * 1000 + minor * 10; }
  /// "12.4"
  std::string name() const;
};

/// The newest CUDA that the driver runs, if a driver is installed. It starts no GPU.
std::optional<Version> driver_version();

/// One thing that a kernel needs of the driver.
struct DriverNeed {
  Version oldest;
  std::string cause;    ///< starts the refusal
  std::string way_out;  ///< ends it; the driver's own version goes between

  /// Throws DeviceError if a driver is installed that is too old.
  void check() const;
};

/// What machine code from that NVRTC needs.
DriverNeed need_of_machine_code(Version nvrtc);
/// What PTX from that NVRTC needs.
DriverNeed need_of_ptx(Version nvrtc);
/// What the parameters of `program` need. Throws ScheduleError if no driver takes so many.
DriverNeed need_of_parameters(const CudaProgram& program);

}  // namespace tenter::runtime::cuda
