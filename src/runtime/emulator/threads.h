// The threads of a CUDA launch, as fibers that meet at barriers and warp instructions.
#pragma once

#include <array>
#include <functional>

namespace tenter::runtime::emulator {

/// What kernel text sees of its thread. The shim's `tn_host` mirrors it.
struct ThreadView {
  std::array<unsigned, 3> thread, block, threads;
  /// Waits, at a line of the text, for the `lanes` of the warp; with none, for the whole block.
  void (*wait)(ThreadView*, unsigned lanes, int line);
  /// Ends the launch with a DeviceError. It does not return.
  void (*fail)(ThreadView*, const char* what, int line);
};

/// Runs `kernel` in every thread of every block, and `start_block` before each block. Throws
/// DeviceError if a thread fails, or waits for one that never comes. `kernel` must not throw, and
/// is dropped where it stands on a failure, so it must own nothing.
void run_threads(const std::array<unsigned, 3>& blocks, const std::array<unsigned, 3>& threads,
                 const std::function<void()>& start_block,
                 const std::function<void(ThreadView*)>& kernel);

}  // namespace tenter::runtime::emulator
