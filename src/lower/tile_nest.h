// The loops of a tensorized tile, as both kinds of target take them apart.
#pragma once

#include <algorithm>

#include "ir/stmt.h"

namespace tenter::lowering {

/// Loops and branches around one store.
struct TileNest {
  std::vector<ir::For> matrix, others;
  std::vector<Expr> guards;
  const ir::Store* store = nullptr;  ///< null if `root` is anything else

  /// `root` must outlive it.
  explicit TileNest(const ir::Stmt& root) {
    for (const ir::Stmt* at = &root; (store = ir::as<ir::Store>(*at)) == nullptr;) {
      if (const auto* loop = ir::as<ir::For>(*at)) {
        (loop->kind == ir::LoopKind::Matrix ? matrix : others).push_back(*loop);
        at = &loop->body;
        continue;
      }
      const auto* branch = ir::as<ir::If>(*at);
      if (branch == nullptr || !ir::is_nothing(branch->otherwise)) return;
      std::ranges::copy(ir::conjuncts(branch->condition), std::back_inserter(guards));
      at = &branch->then;
    }
  }
};

}  // namespace tenter::lowering
