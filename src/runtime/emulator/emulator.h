// Runs CUDA source on the CPU. The host's compiler builds it against shim.h.in, which stands in for
// CUDA's built-ins, and each GPU thread is a fiber that yields at barriers and warp instructions.
#pragma once

#include <array>
#include <functional>
#include <mutex>
#include <span>
#include <string>

#include "support/library.h"

namespace tenter::runtime::emulator {

struct Request;

/// What kernel text sees of its thread. The shim's `tn_host` mirrors it.
struct ThreadView {
  std::array<unsigned, 3> thread, block, threads, blocks;
  /// Waits, at a line of the text, for the `lanes` of the warp; with none, for the whole block.
  void (*wait)(ThreadView*, unsigned lanes, int line);
  /// Ends the launch with a DeviceError. It does not return.
  void (*fail)(ThreadView*, const char* what, int line);
  /// Returns when Hopper's units have served the request.
  void (*ask)(ThreadView*, Request*);
};

/// Runs `kernel` in every thread of every block, whose `shared` memory starts as junk. Throws
/// DeviceError if a thread fails, or waits for one that never comes. `kernel` must not throw, and
/// is dropped where it stands on a failure, so it must own nothing.
void run_threads(const std::array<unsigned, 3>& blocks, const std::array<unsigned, 3>& threads,
                 std::span<std::byte> shared, const std::function<void(ThreadView*)>& kernel);

/// The kernels of one source. It trusts their addresses: the loop IR interpreter checks those.
class Module {
 public:
  /// Compiles `source`, whose kernels are `symbols`, with `$TENTER_EMULATOR_CXX` or else `c++`.
  Module(const std::string& source, const std::vector<std::string>& symbols);

  /// Runs a kernel to its end, with arguments as cuLaunchKernel takes them. Throws DeviceError for
  /// a divergent barrier, a warp instruction that lacks a lane, a misaligned access, or a misuse of
  /// Hopper's asynchronous units.
  void launch(const std::string& symbol, const std::array<unsigned, 3>& blocks,
              const std::array<unsigned, 3>& threads, size_t shared_bytes, void** arguments) const;

 private:
  support::Library library_;
  mutable std::mutex running_;  // the library has one shared memory
};

}  // namespace tenter::runtime::emulator
