// The models of examples/models, as the benchmark's jobs.
#pragma once

#include "definitions.h"

namespace benchmark {

/// The operation "model": `layout` names the model, and `definition` is its folder.
Definition define_model(const Job& job);

}  // namespace benchmark
