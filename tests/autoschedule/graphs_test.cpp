// What automatic CPU schedules make of whole graphs: held weights, layouts and cases.
#include "autoschedule/harness.h"

namespace tenter::testing {
namespace {

Target wide_cpu() { return Target::cpu("skylake-avx512", "x86_64-linux-gnu"); }

}  // namespace

TEST_CASE("graphs: convolutions in NCHW meet with their channels last") {
  const Tensor image = placeholder({1, 16, 7, 7}, f32, "image");
  Tensor x = image;
  for (const char* name : {"first", "second", "third"}) {
    const Tensor filters =
        constant(random_between({32, *x.shape()[1].as_int(), 3, 3}, f32, -0.1, 0.1), "w");
    x = ops::relu(ops::conv2d(x, filters, {.padding = 1}), name);
  }
  const Worked worked({x}, {{image, random_array({1, 16, 7, 7})}});
  const Schedule schedule = auto_schedule({x}, wide_cpu());
  CHECK_THAT(to_string(schedule),
             containing("conv2d stored as [n, y, x, c]") && !containing("third stored"));
  worked.check(schedule);
  std::mt19937_64 engine(next_seed());
  Trial defaults;
  worked.check(worked.sketch(tiny_cpu(32), defaults));
  Trial other(random_knobs(defaults, engine));
  worked.check(worked.sketch(tiny_cpu(32), other));
}

TEST_CASE("graphs: an axis of cases is unrolled, and not inlined through a remainder") {
  const Tensor x = placeholder({37, 3, 40}, f32, "x");
  const Tensor turned =
      compute({37, 3, 40},
              [&](Var i, Var c, Var j) {
                const Expr mean = exp(x(i, 0, j) + x(i, 1, j) + x(i, 2, j));
                return select(c == 0, mean, select(c == 1, x(i, 1, j) - mean, x(i, 2, j) * mean));
              },
              {"turned", {"i", "c", "j"}});
  const Tensor rows = ops::reshape(turned, {111, 40});
  const Schedule schedule = auto_schedule({rows}, wide_cpu());
  CHECK_THAT(to_string(schedule), containing("unroll for c") && !containing("turned (inlined)"));
  Worked({rows}, {{x, random_array({37, 3, 40})}}).check(schedule);
}

TEST_CASE("graphs: a fused parallel loop skips the tiles past the end of its last block") {
  const Tensor a = placeholder({size("n"), 5}, f32, "a"), b = placeholder({5, 3}, f32, "b");
  const Tensor c = ops::matmul(a, b);
  Schedule s(c);
  const auto [i, j] = s[c].axes<2>();
  const std::vector<Axis> rows = s[c].split(i, {7, 4});
  s[c].reorder({rows[0], j, rows[1], s[c].reduce_axes<1>()[0], rows[2]}).unroll(rows[2]);
  s[c].parallel(s[c].fuse({rows[0], j, rows[1]}));
  const std::string text = to_string(lower(s, {a, b, c}));
  INFO(text);
  CHECK(text.find("if ") < text.find("allocate"));
  for (const int64_t n : {0, 1, 29, 53})
    Worked({c}, {{a, random_array({n, 5})}, {b, random_array({5, 3})}}).check(s);
}

}  // namespace tenter::testing
