// cp.async.bulk.tensor: a box of a global array, copied to shared memory.
#pragma once

#include "runtime/emulator/mbarriers.h"

namespace tenter::runtime::emulator {

/// The operands of one copy.
struct TensorLoad {
  uint32_t to, mbarrier;
  const void* map;
  std::vector<int32_t> corner;  ///< innermost first
  int line;
};

/// Does the copy that `thread` starts. Nobody may look at it before the mbarrier's phase ends.
void load_box(uint32_t thread, const TensorLoad& load, SharedMemory& memory, Mbarriers& mbarriers);

}  // namespace tenter::runtime::emulator
