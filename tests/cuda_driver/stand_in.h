// The controls of the stand-in for libcuda.so.1, which this folder's tests link in its place.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace tenter::testing {

/// A launch, as the stand-in was given it.
struct SeenLaunch {
  std::string symbol;
  std::array<unsigned, 3> blocks, threads;
  unsigned shared_bytes;
  void* stream;
  int device;
};

/// Four GPUs, sm_80, sm_90, sm_70 and sm_87, whose memory is the host's. The last is a Jetson. As
/// on a real one, a stream's work is put off until it is waited for, and a call that breaks the
/// driver's rules returns an error.
struct StandIn {
  /// Gives the work of a launch. The arguments last only until it returns.
  std::function<std::function<void()>(const SeenLaunch&, void** arguments)> kernel;
  /// Does the work of cuTensorMapEncodeTiled.
  std::function<void(void*, int, uint32_t, void*, const uint64_t*, const uint64_t*, const uint32_t*,
                     const uint32_t*, int, int, int, int)>
      encode_map;
  int shared_bytes = 227 << 10;  ///< less gives a chip that is short of shared memory
  int version = 99000;           ///< of CUDA, as the driver gives it: 12040 for 12.4
  bool is_jetson = true;         ///< if not, the last GPU takes machine code for sm_80
  std::string failing;           ///< the function that returns CUDA_ERROR_OUT_OF_MEMORY

  std::vector<SeenLaunch> launches;
  std::vector<std::string> images;  ///< "cubin" or "ptx", for each module that was loaded
  int queued = 0;                   ///< pieces of work that nobody has waited for
  int held = 0;                     ///< live allocations, modules, events and pushed contexts
};

/// Its state. It serves one thread at a time.
StandIn& stand_in();

}  // namespace tenter::testing
