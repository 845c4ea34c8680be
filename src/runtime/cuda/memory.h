// Device memory, for arrays. Each function throws a DeviceError where there is no driver or GPU.
#pragma once

#include <cstddef>
#include <memory>

namespace tenter::runtime::cuda {

/// The ordinal of the device that this thread uses.
int current_device();

/// Zeroed memory on this thread's device, aligned to 256 bytes. Null for no bytes.
std::shared_ptr<void> allocate(size_t bytes);

/// Copies between any two of host memory and that of `device`, after the work on all its streams.
/// The copy is complete on return.
void copy(void* to, const void* from, size_t bytes, int device);

}  // namespace tenter::runtime::cuda
