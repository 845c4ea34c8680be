// A scan reaches the tuner's worker, and comes back right.
#include "scans/recurrences.h"

namespace tenter::testing {

TEST_CASE("tune: a scan") {
  const Lstm lstm(5, 2, 8);
  const Tensor& cells = lstm.results[1];
  const Tuned tuned = auto_tune({cells}, lstm.arguments({cells}), Target::host(), {.trials = 3});
  CHECK(tuned.measured == 3);
  lstm.expect_right(tuned.schedule, {cells});
}

}  // namespace tenter::testing
