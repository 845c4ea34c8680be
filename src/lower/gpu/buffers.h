// Buffers among threads: which values differ from one thread to the next, and how to reshape them.
#pragma once

#include <functional>

#include "ir/stmt.h"

namespace tenter::lowering {

/// What depends on some variables within a statement, directly or through its Local buffers.
class Dependence {
 public:
  /// Follows `variables` through the Local buffers that `scope` allocates.
  Dependence(ir::ExprSet variables, const ir::Stmt& scope);

  /// Whether the value of any of `exprs` may depend on the variables.
  bool affects(const Tuple& exprs) const;
  /// Whether the contents of `buffer` may.
  bool affects(const ir::Buffer& buffer) const { return affected_.contains(buffer); }

 private:
  void spread(const ir::Stmt& stmt, bool is_controlled);

  ir::ExprSet variables_;
  std::unordered_set<ir::Buffer> local_, affected_;
};

/// The buffers that `root` allocates, in order.
std::vector<ir::Buffer> allocated_in(const ir::Stmt& root);

/// Whether the threads of a block work together in `root`: on a Shared buffer, a reduction
/// or a warp's instruction.
bool cooperates(const ir::Stmt& root);

/// The threads of each block, with the loader's.
int64_t launched_threads(const ir::Launch& launch);

/// A new buffer like `buffer`, but of `shape`.
ir::Buffer reshaped(const ir::Buffer& buffer, Shape shape);

/// `root` with `to` in place of `from`, and `move` applied to the indices of each access.
ir::Stmt relayout(const ir::Stmt& root, const ir::Buffer& from, const ir::Buffer& to,
                  const std::function<Tuple(Tuple)>& move);

/// The least multiple of `step` that is at least `n`.
inline int64_t round_up(int64_t n, int64_t step) { return (n + step - 1) / step * step; }

/// `tuple` with `first` in front.
Tuple prepend(const Expr& first, Tuple tuple);

/// The one index that is `variable` plus a multiple of `step`, if no other index uses `variable`.
std::optional<size_t> dimension_along(const Tuple& indices, const Expr& variable, int64_t step);

}  // namespace tenter::lowering
