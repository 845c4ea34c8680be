// Giving a buffer another shape.
#pragma once

#include <functional>

#include "ir/stmt.h"

namespace tenter::lowering {

/// A new buffer like `buffer`, but of `shape`.
ir::Buffer reshaped(const ir::Buffer& buffer, Shape shape);

/// `root` with `to` in place of `from`, and `move` applied to the indices of each access.
ir::Stmt relayout(const ir::Stmt& root, const ir::Buffer& from, const ir::Buffer& to,
                  const std::function<Tuple(Tuple)>& move);

/// `tuple` with `first` in front.
Tuple prepend(const Expr& first, Tuple tuple);

}  // namespace tenter::lowering
