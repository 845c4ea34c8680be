// Tuning a kernel that keeps state.
#include "tenter/tenter.h"
#include "testing/data.h"

namespace tenter::testing {

TEST_CASE("tune: state in place starts afresh for each call") {
  const Tensor cache = placeholder({2, 64}, f32, "cache"), at = placeholder({}, i64, "at");
  const Tensor row = placeholder({1, 64}, f32, "row", {.strided = true});
  const Tensor sums = compute({1, 64}, [&](Var, Var j) { return cache(0, j) + row(0, j); });
  const std::vector<Tensor> outputs{in_place(cache, update(cache, {at(), 0}, sums)),
                                    in_place(at, compute({}, [&] { return at() + 1; }))};
  const std::vector<Tensor> arguments{outputs[0], cache, row, at, outputs[1]};
  const Tuned tuned = auto_tune(outputs, arguments, Target::host(), {.trials = 2});
  CHECK(tuned.measured == 2);

  const Array kept({2, 64}, f32), position = Array::from<int64_t>({1}, {});
  float one = 1;
  build(tuned.schedule, arguments)(kept, Array::view({&one, {1, 64}, f32, {0, 0}}), position);
  std::vector<double> want(64, 0);
  want.resize(128, 1);
  expect_close(kept, want, 0);
  expect_close(position, std::vector<double>{2}, 0);
}

}  // namespace tenter::testing
