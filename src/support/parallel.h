// Spreading the compiler's own work over the cores.
#pragma once

#include <cstddef>
#include <functional>

namespace tenter::support {

/// Calls `work` on each number below `count`, on the deep stack, starting them in order on up to
/// `threads` threads. If any throws, so does this, with the error of the lowest number.
///
/// The threads end before it returns. A pool would outlive it, and be lost to a forked child.
void run_in_parallel(size_t count, int threads, const std::function<void(size_t)>& work);

}  // namespace tenter::support
