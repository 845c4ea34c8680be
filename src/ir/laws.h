// Which of a Reducer's promises hold, found by trying it on a few seeded values.
#pragma once

#include "ir/reduction.h"

namespace tenter::ir {

/// What may be done to a reduction's terms. A combiner need only be lawful on the user's data, so a
/// freedom is withdrawn only if it plainly fails on every kind of data that was tried.
struct Laws {
  bool may_reorder = true;  ///< commutative: the terms may come in any order
  bool may_regroup = true;  ///< associative: partial results may start at the identity
  /// No trial failed, not even on ties or negative values. Automatic schedules require this.
  bool is_trusted = true;
  /// Two identities give the identity, and not for instance the NaN of `-inf - -inf`.
  bool merges_identities = true;
};

/// The laws of the combiner of `reduction`, on values such as its sources give.
Laws try_laws(const Reduction& reduction);

/// `combiner` for partial results, any of which may have had no terms.
Combiner merging(Combiner combiner, const Laws& laws);

}  // namespace tenter::ir
