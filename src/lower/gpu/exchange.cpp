// How reductions across threads fit warps and shared memory.
#include "lower/gpu/exchange.h"

#include <algorithm>
#include <numeric>

#include "ir/stmt_walk.h"
#include "lower/gpu/buffers.h"

namespace tenter::lowering {

Exchange plan_exchange(const ir::AllReduce& reduce, const std::array<int64_t, 3>& threads) {
  int64_t group = 1, neighbours = 1;
  bool is_contiguous = true;
  for (const Gpu index : {Gpu::ThreadX, Gpu::ThreadY, Gpu::ThreadZ}) {
    const int64_t extent = threads[target::dimension_of(index)];
    if (std::ranges::count(reduce.across, index) == 0) {
      is_contiguous = is_contiguous && extent == 1;
      continue;
    }
    group *= extent;
    if (is_contiguous) neighbours = group;
  }
  const int64_t run = std::gcd(neighbours, target::kWarp);
  const int64_t slots = group == run ? 0 : target::thread_count(threads) / run;
  return {run, group / run, slots * 8 * std::ssize(reduce.buffers)};
}

int64_t exchange_bytes(const ir::Launch& launch) {
  int64_t most = 0;
  ir::visit(launch.body, [&](const ir::Stmt& stmt) {
    if (const auto* reduce = ir::as<ir::AllReduce>(stmt)) {
      most = std::max(most, plan_exchange(*reduce, launch.threads).bytes);
    }
    return true;
  });
  return round_up(most, shared_alignment(launch));
}

int64_t shared_alignment(const ir::Launch& launch) {
  const auto is_swizzled = [](const ir::Buffer& buffer) { return buffer->swizzle_bytes != 0; };
  return std::ranges::any_of(allocated_in(launch.body), is_swizzled) ? target::kSwizzleAlignment
                                                                     : target::kSharedAlignment;
}

}  // namespace tenter::lowering
