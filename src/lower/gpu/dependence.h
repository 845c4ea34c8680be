// Which values differ from one thread, real or virtual, to the next.
#pragma once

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

}  // namespace tenter::lowering
