// Definitions as they will run, with the inlined stages expanded in them.
#pragma once

#include "schedule/state.h"

namespace tenter::scheduling {

/// Each stage's expanded definition; nothing for a stage that is inlined itself.
std::vector<std::optional<Definition>> inline_stages(const State& schedule);

/// `definition` with each read of an inlined stage replaced by that stage's formula.
Definition with_inlined(const State& schedule, const Definition& definition);
/// The same for some expressions.
Tuple with_inlined(const State& schedule, const Tuple& exprs);

}  // namespace tenter::scheduling
