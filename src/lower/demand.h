// Which elements of a stage are read, where that is less than a box: a triangle or a band.
//
// A stage that is only read at `j <= i` need not be computed anywhere else. Its loops skip the
// tiles that lie wholly outside, and test nothing inside a tile. So an element that nobody reads
// may be left unwritten, or be computed from others that were.
#pragma once

#include "schedule/state.h"

namespace tenter::lowering {

/// Gathers the demand on each stage of a schedule, from consumers to producers.
class Demand {
 public:
  explicit Demand(const scheduling::State& schedule) : schedule_(schedule) {}

  /// Expressions of a stage's axes, each of which is at least 0 at every element that is read.
  /// All its readers must have been added.
  Tuple limits_of(size_t stage) const;
  /// Adds the reads of a stage, which is itself wanted within `limits`.
  void add_reader(const ir::Definition& reader, const Tuple& limits);

 private:
  void add_read(const Expr& read, const Tuple& limits);

  const scheduling::State& schedule_;
  std::unordered_map<size_t, Tuple> limits_;
};

/// Such limits for the elements at which the epilogue of `definition` uses its totals.
Tuple limits_of_totals(const ir::Definition& definition);

}  // namespace tenter::lowering
