// Device memory, for arrays. Allocating and copying throw a DeviceError where there is no GPU.
#pragma once

#include <cstddef>
#include <memory>

#include "tenter/array.h"

namespace tenter::runtime::cuda {

/// Zeroed memory on this thread's device, aligned to 256 bytes. Null for no bytes.
std::shared_ptr<void> allocate(size_t bytes);

/// Wraps the owner of `on_gpu`, if it has one, so that it waits for queued kernels before it frees.
void hold_owner_for_kernels(ArrayView& on_gpu);

/// Copies between the host and the memory of `on_gpu`, after waiting for every stream that may use
/// it. The copy is complete on return.
void copy(void* to, const void* from, size_t bytes, const ArrayView& on_gpu);

}  // namespace tenter::runtime::cuda
