// Hands each request to its unit.
#include "runtime/emulator/hopper.h"

#include "runtime/emulator/copy_engine.h"

namespace tenter::runtime::emulator {
namespace {

TensorLoad tensor_load_of(const Request& request) {
  const auto& operands = request.operands;
  TensorLoad load{.to = static_cast<uint32_t>(operands[1]),
                  .mbarrier = static_cast<uint32_t>(operands[0]),
                  .map = reinterpret_cast<const void*>(operands[2]),
                  .line = request.line};
  for (size_t d = 0; d < operands[3]; ++d) {
    load.corner.push_back(static_cast<int32_t>(operands[4 + d]));
  }
  return load;
}

}  // namespace

Hopper::Hopper(uint32_t threads, std::span<std::byte> shared)
    : order_(threads),
      memory_(shared, threads, order_),
      mbarriers_(order_, memory_),
      named_barriers_(threads, order_) {
  for (uint32_t number = 0; number * kWarpgroupThreads < threads; ++number) {
    warpgroups_.emplace_back(number, order_, memory_);
  }
}

bool Hopper::serve(uint32_t thread, Request& request) {
  using enum Request::Kind;
  const uint64_t first = request.operands[0], second = request.operands[1];
  Warpgroup& warpgroup = warpgroups_[thread / kWarpgroupThreads];
  switch (request.kind) {
    case Load: memory_.load(thread, first, second); break;
    case Store: memory_.store(thread, first, second, true); break;
    case StartStore: memory_.store(thread, first, second, false); break;
    case UseRegisters: warpgroup.use_registers(thread, first, second); break;
    case NamedBarrier: return named_barriers_.serve(thread, first, second);
    case ProxyFence: memory_.fence(thread); [[fallthrough]];
    case InitFence: mbarriers_.fence(thread); break;
    case Init: mbarriers_.init(thread, first, second, request.line); break;
    case Invalidate: mbarriers_.invalidate(thread, first); break;
    case Arrive: mbarriers_.arrive(thread, first, second); break;
    case Copy: load_box(thread, tensor_load_of(request), memory_, mbarriers_); break;
    case TryWait: {
      const std::optional<bool> has_ended = mbarriers_.try_wait(thread, first, second);
      request.result = has_ended.value_or(false);
      return has_ended.has_value();
    }
    case WgmmaFence:
    case Wgmma:
    case WgmmaCommit:
    case WgmmaWait: return warpgroup.serve(thread, request);
  }
  return true;
}

std::string Hopper::why_stuck(const Request& request) const {
  if (request.kind == Request::Kind::NamedBarrier) {
    return "a named barrier that too few threads reach";
  }
  if (request.kind != Request::Kind::TryWait) {
    return "a warpgroup instruction that not all of its 128 threads reach";
  }
  return fmt::format("a wait that never ends, on an mbarrier whose {},",
                     mbarriers_.what_is_missing(request.operands[0]));
}

void Hopper::finish() const {
  mbarriers_.finish();
  for (const Warpgroup& warpgroup : warpgroups_) warpgroup.finish();
}

}  // namespace tenter::runtime::emulator
