// What a thread asks of Hopper's asynchronous units, and how they refuse.
#pragma once

#include <array>
#include <cstdint>

#include "support/errors.h"

namespace tenter::runtime::emulator {

/// One instruction, or one ordinary access that the units must know of. The Hopper shim's
/// `tn_request` mirrors it. Shared addresses are those of PTX.
struct Request {
  /// Each is followed by its operands.
  enum class Kind : int {
    Load,          ///< shared address, bytes
    Store,         ///< shared address, bytes
    StartStore,    ///< shared address, bytes: a cp.async, which is a Store at its wait
    UseRegisters,  ///< pointer, bytes
    NamedBarrier,  ///< its number, threads
    ProxyFence,
    InitFence,
    Init,        ///< mbarrier, count
    Invalidate,  ///< mbarrier
    Arrive,      ///< mbarrier, bytes to expect
    TryWait,     ///< mbarrier, parity
    Copy,        ///< mbarrier, shared address, pointer to a tensor map, rank, coordinates
    WgmmaFence,
    Wgmma,  ///< pointer to d, a, b, scale-d, N, whether a and b are transposed, whether bf16
    WgmmaCommit,
    WgmmaWait,  ///< groups that may stay pending
  };
  Kind kind;
  int line;  ///< 0 for an ordinary access
  std::array<uint64_t, 9> operands;
  bool result;  ///< of TryWait
};

/// Something that the PTX manual leaves undefined. The message goes on with "at line".
struct Misuse : std::runtime_error {
  /// With a line of 0, it is the line of the request.
  Misuse(const std::string& what, int at) : std::runtime_error(what), line(at) {}
  int line;
};

/// Throws Misuse unless `holds`.
inline void require(bool holds, const char* what, int line = 0) {
  if (!holds) throw Misuse(what, line);
}

}  // namespace tenter::runtime::emulator
