// What a scan means, against plain loops, and the definitions that are refused.
#include "scans/recurrences.h"

namespace tenter::testing {
namespace {

// Checks `evaluate` and the plain schedule.
void expect_values(const Inputs& inputs, const Tensor& output, const std::vector<double>& want) {
  expect_close(evaluate({output}, inputs.values)[0], want);
  inputs.expect_right(Schedule(output), {output});
}

TEST_CASE("scan: any position, either way, for any number of steps") {
  const Tensor x = placeholder({size("a"), size("b")}, f32, "x");
  for (const size_t position : {0, 1}) {
    for (const bool reverse : {false, true}) {
      const Tensor h = decay(x, position, reverse);
      const Kernel kernel = build(Schedule(h), {x, h});
      for (const int64_t steps : {0, 1, 7}) {
        const std::vector<int64_t> shape{position == 0 ? steps : 3, position == 0 ? 3 : steps};
        const Array data = random_array(shape), got = junk(shape);
        std::vector<double> want = to_doubles(data);
        for (int64_t i = 0; i < 3; ++i) {
          double state = 0;
          for (int64_t turn = 0; turn < steps; ++turn) {
            const int64_t t = reverse ? steps - 1 - turn : turn;
            double& element = want[position == 0 ? t * 3 + i : i * steps + t];
            element = state = state / 2 + element;
          }
        }
        kernel(data, got);
        expect_close(got, want);
        expect_close(evaluate({h}, {{x, data}})[0], want);
      }
    }
  }
}

TEST_CASE("scan: states of several types advance together") {
  const Tensor one = compute({}, [] { return cast(i32, 1); });
  const Tensors all =
      scan(7, {zeros({}, i32), one, zeros({2}, boolean)}, [](Var t, const Tensors& p) {
        return Tensors{p[1], compute({}, [&] { return p[0]() + p[1](); }), compute({2}, [&](Var i) {
                         return p[2](i) || p[0]() + cast(i32, t) > cast(i32, 4 + 4 * i);
                       })};
      });
  expect_values({}, all[0], {1, 1, 2, 3, 5, 8, 13});
  expect_values({}, all[1], {1, 2, 3, 5, 8, 13, 21});
  expect_values({}, all[2], {0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 1, 1, 1, 1});
}

TEST_CASE("scan: a step that reads its neighbours sees only the previous state") {
  const Tensor first = compute({5}, [](Var i) { return cast(f32, i == 0); });
  const Tensor pascal = scan(3, {first}, [](Var, const Tensors& p) {
    return Tensors{compute({5}, [&](Var i) { return p[0](i) + select(i > 0, p[0](i - 1), 0); })};
  })[0];
  const std::vector<double> want{1, 1, 0, 0, 0, 1, 2, 1, 0, 0, 1, 3, 3, 1, 0};
  expect_values({}, pascal, want);
  Inputs().expect_right(auto_schedule({pascal}), {pascal});
}

TEST_CASE("scan: a step may hold a scan, and a reduction whose bound is the step's index") {
  const Tensor last = scan(4, {zeros({})}, [](Var t, const Tensors& outer) {
    const Axis k = reduce_axis(t + 1, "k");
    const Tensor inner = scan(2, outer, [&](Var u, const Tensors& p) {
      return Tensors{compute({}, [&] { return p[0]() * 2 + sum(cast(f32, k + u), k); })};
    })[0];
    return Tensors{compute({}, [&] { return inner(1); })};
  })[0];
  // Each step is 4 * h + 3 * (0 + ... + t) + t + 1.
  expect_values({}, last, {1, 9, 48, 214});
}

TEST_CASE("scan: bad definitions are refused") {
  const auto gives = [](const Tensors& next, const ScanOptions& options = {.name = "S"}) {
    return [=] { scan(4, {zeros({3})}, [&](Var, const Tensors&) { return next; }, options); };
  };
  refuses<DefinitionError>(gives({zeros({5})}), {"scan S", "f32[3]", "f32[5]"});
  refuses<DefinitionError>(gives({zeros({3}, i32)}), {"scan S", "i32[3]"});
  refuses<DefinitionError>(gives({}), {"1 states", "gives 0"});
  refuses<DefinitionError>(gives({zeros({3})}, {.position = 2}), {"position 2", "rank 1"});
  const auto same = [](Var, const Tensors& p) { return p; };
  refuses<DefinitionError>([&] { scan(4, {}, same); }, {"at least one state"});
  refuses<DefinitionError>([&] { scan(4, {zeros({3})}, nullptr); }, {"a step"});
  refuses<DefinitionError>([&] { scan(-1, {zeros({3})}, same); }, {"scan"});

  Lstm lstm(2, 1, 2);
  const std::vector<std::string_view> outside{"gates", "step of a scan", "one more state"};
  refuses<DefinitionError>([&] { compute({}, [&] { return lstm.gates(0, 0); }); }, outside);
  refuses<DefinitionError>([&] { Schedule{lstm.gates}; }, outside);
  refuses<DefinitionError>([&] { evaluate({lstm.gates}, lstm.values); }, outside);
  refuses<DefinitionError>([&] { scan(2, {lstm.gates}, same); }, outside);
  refuses<DefinitionError>([&] { gradient(lstm.results[0], {lstm.gates}, lstm.results[0]); },
                           outside);
  refuses<DefinitionError>(
      [&] { lower(Schedule(lstm.results[0]), lstm.arguments({lstm.results[0], lstm.gates})); },
      outside);

  const Tensor beyond = scan(3, {zeros({1, 8})}, [&](Var t, const Tensors&) {
    return Tensors{compute({1, 8}, [&](Var b, Var g) { return lstm.x(t, b, g); })};
  })[0];
  refuses<DefinitionError>([&] { Schedule{beyond}; }, {"out of range"});

  Tensor itself;
  refuses<Error>([&] { itself = compute({3}, [&](Var i) { return itself(i - 1); }); },
                 {"cannot read itself", "scan"});
}

}  // namespace
}  // namespace tenter::testing

namespace older_program {

using namespace tenter;

int scan(const Expr&, const std::vector<Tensor>&, const ScanStep&) { return 7; }

TEST_CASE("scan: a program's own function of that name wins") {
  CHECK(scan(Expr(1), std::vector<Tensor>(), ScanStep()) == 7);
}

}  // namespace older_program
