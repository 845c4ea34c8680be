// Takes the root stages that would compute the same values in every call out of a function's body.
#pragma once

#include "schedule/state.h"

namespace tenter::lowering {

/// Gathers the ir::Constants of one function, over all the versions of its schedule.
class ConstantHoister {
 public:
  /// `buffers` has those of the arguments, and gains one for each of the schedule's constants.
  ConstantHoister(const scheduling::State& schedule,
                  std::unordered_map<Tensor, ir::Buffer>& buffers);

  /// What each call must still do of `nests`, which is from `build_nests`.
  ir::Stmt hoist(const ir::Stmt& nests);
  /// All that was hoisted, for the function with this `body`.
  ir::Constants constants_for(const ir::Stmt& body) const;

 private:
  std::unordered_set<ir::Buffer> arguments_;
  std::vector<ir::Buffer> given_, computed_;
  std::vector<Array> values_;  // of `given_`
  std::vector<ir::Stmt> setup_;
};

}  // namespace tenter::lowering
