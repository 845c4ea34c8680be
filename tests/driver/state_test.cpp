// Updates, outputs in place and strided inputs. The fuzzer tries them under random schedules.
#include "deploy/exported.h"
#include "testing/cuda.h"
#include "testing/strided.h"

namespace tenter::testing {
namespace {

bool has_text(const Function& function, std::string_view text) {
  return to_string(function).find(text) != std::string::npos;
}

Function lowered_automatically(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs,
                               const Target& target = Target::host()) {
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  return lower(auto_schedule(outputs, target), inputs, "test");
}

// A cache that gains a row, whose rows so far are then summed, and a position that moves on.
struct Appending {
  Tensor cache = placeholder({3, 7, 5}, f32, "cache"), row = placeholder({3, 1, 5}, f32, "row");
  Tensor at = placeholder({}, i64, "at");
  Tensor grown = update(cache, {0, at(), 0}, row, "grown");
  Axis t = reduce_axis(minimum(at(), 6) + 1, "t");
  Tensor total = compute({3, 5}, [&](Var h, Var d) { return sum(grown(h, t, d), t); }, "total");
  std::vector<Tensor> outputs{in_place(at, compute({}, [&] { return at() + 1; })),
                              in_place(cache, grown), total};

  // `call` gives the message of a refusal, or nothing.
  void expect_right(const std::function<std::string(const std::vector<Array>&)>& call) const {
    const Array kept = fenced(random_array({3, 7, 5})), position({}, i64), sums = junk({3, 5});
    std::vector<double> want_kept = to_doubles(kept), want_sums(15);
    for (size_t step = 0; step < 7; ++step) {
      const Array next = random_array({3, 1, 5});
      for (size_t e = 0; e < 15; ++e)
        want_sums[e] += want_kept[e / 5 * 35 + step * 5 + e % 5] = next.values<float>()[e];
      REQUIRE(call({kept, next, position, sums}).empty());
      expect_close(kept, want_kept, 0);
      expect_close(sums, want_sums);
    }
    for (const int64_t outside : {int64_t{7}, int64_t{-1}, INT64_MAX, INT64_MIN}) {
      position.values<int64_t>()[0] = outside;
      const std::string message = call({kept, random_array({3, 1, 5}), position, sums});
      CHECK(message.find(fmt::format("leaves cache along dimension 1: it starts at {}", outside)) !=
            std::string::npos);
      expect_close(kept, want_kept, 0);
    }
  }
};

}  // namespace

TEST_CASE_METHOD(Appending, "state: a cache gains a row, and nothing else is written") {
  for (const Target& target : {Target::host(), cuda_target()}) {
    const Function function = lowered_automatically({cache, row, at}, outputs, target);
    CHECK(!has_text(function, "fill."));
    const Kernel kernel = compile(function, target);
    expect_right([&](const std::vector<Array>& arrays) -> std::string {
      try {
        target.device() == Device::Cuda ? run_cuda(kernel, arrays) : kernel.call(arrays);
        return "";
      } catch (const ArgumentError& error) {
        return error.what();
      }
    });
  }
  const Exported exported(lowered_automatically({cache, row, at}, outputs));
  expect_right([&](const std::vector<Array>& arrays) { return exported(arrays).substr(2); });
}

TEST_CASE("state: a chain of updates that read the array writes only its boxes") {
  const Tensor x = placeholder({6, 9}, i32, "x");
  Tensor latest = x;
  for (int64_t r = 1; r < 4; ++r) {
    const Tensor above = compute({1, 9}, [&](Var, Var j) { return latest(r - 1, 8 - j) + 1; });
    latest = update(latest, {r, 0}, above);
  }
  const Function function = lowered_automatically({x}, {in_place(x, latest)});
  CHECK(!has_text(function, "fill."));
  const Array data = random_array({6, 9}, i32);
  std::vector<double> want = to_doubles(data);
  for (size_t at = 9; at < 36; ++at) want[at] = want[at / 9 * 9 - 1 - at % 9] + 1;
  compile(function)(data);
  expect_close(data, want, 0);
}

TEST_CASE("state: an optimiser's step needs no temporary, and a transpose or a swap has one") {
  const Var n = size("n");
  const Tensor w = placeholder({n, n}, f32, "w"), m = placeholder({n, n}, f32, "m");
  const Tensor moment = compute({n, n}, [&](Var i, Var j) { return m(i, j) / 2 + w(i, j); });
  const Tensor next = compute({n, n}, [&](Var i, Var j) { return w(i, j) - moment(i, j); });
  const Function step = lowered_automatically({w, m}, {in_place(w, next), in_place(m, moment)});
  CHECK(!has_text(step, "allocate"));
  const Kernel stepping = compile(step);
  const Kernel swapping = compile(
      lowered_automatically({w, m}, {in_place(w, m), in_place(m, ops::transpose(w, {1, 0}))}));
  for (const int64_t side : {0, 1, 37}) {
    const Array a = fenced(random_array({side, side})), b = fenced(random_array({side, side}));
    std::vector<double> want_a = to_doubles(a), want_b = to_doubles(b);
    for (size_t at = 0; at < want_a.size(); ++at)
      want_a[at] -= want_b[at] = want_b[at] / 2 + want_a[at];
    stepping(a, b);
    expect_close(a, want_a);
    expect_close(b, want_b);
    swapping(a, b);
    expect_close(a, want_b);
    expect_close(Array::view({b.data(), {side, side}, f32, {1, side}}), want_a);
  }
}

TEST_CASE("state: the gradient of an update goes to its part in the box, and its base outside") {
  const Tensor base = placeholder({4, 5}, f64, "base"), part = placeholder({2, 3}, f64, "part");
  const Tensor at = placeholder({}, i32, "at"), head = placeholder({4, 5}, f64, "head");
  const std::vector<Tensor> slopes =
      gradient(in_place(base, update(base, {at(), 1}, part)), {base, part}, head);
  const Array heads = random_array({4, 5}, f64), to_base = junk({4, 5}, f64),
              to_part = junk({2, 3}, f64);
  compile(lowered_automatically({at, head}, slopes))(2, heads, to_base, to_part);
  std::vector<double> want_base = to_doubles(heads), want_part;
  for (const size_t inside : {11, 12, 13, 16, 17, 18})
    want_part.push_back(std::exchange(want_base[inside], 0));
  expect_close(to_base, want_base, 0);
  expect_close(to_part, want_part, 0);

  const auto write_row = [&](Var t, const std::vector<Tensor>& previous) {
    const Tensor row = compute({1, 3}, [&](Var, Var j) { return part(t, j) * previous[0](t, j); });
    return std::vector{update(previous[0], {t + 1, 0}, row)};
  };
  CHECK(check_gradient(scan(2, {base}, write_row)[0], {base, part},
                       {{base, heads}, {part, random_array({2, 3}, f64)}})
            .passed);
}

TEST_CASE("state: a strided input is read where it lies") {
  const Tensor x = placeholder({size("m"), size("n")}, f32, "x", {.strided = true});
  const Tensor v = placeholder({x.shape()[1]}, f32, "v", {.strided = true});
  const Tensor y = ops::matmul(x, v);
  const Function function = lowered_automatically({x, v}, {y});
  const Kernel kernel = compile(function);
  const Kernel on_gpu = compile(lowered_automatically({x, v}, {y}, cuda_target()), cuda_target());
  const Exported exported(function);
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const int64_t rows = std::array{13, 13, 1, 0}[seed % 4], columns = seed == 6 ? 1 : 37;
    const Array matrix = random_array({rows, columns}), vector = random_array({columns});
    std::vector<double> want(rows);
    for (int64_t at = 0; at < matrix.size(); ++at)
      want[at / columns] += matrix.values<float>()[at] * vector.values<float>()[at % columns];
    const Array a = with_strides(matrix, seed), b = with_strides(vector, seed);
    const std::vector<int64_t> a_strides = a.strides(), b_strides = b.strides();
    const std::vector<Array> results{junk({rows}), junk({rows}), junk({rows})};
    kernel(a, b, results[0]);
    run_cuda(on_gpu, {a, b, results[1]});
    CHECK(exported({a, b, results[2]}, {}, [&](std::vector<CArray>& described) {
            described[0].strides = a_strides.data();
            described[1].strides = b_strides.data();
          }) == "0 ");
    for (const Array& result : results) expect_close(result, want);
  }
  // The output lies between the elements that the input spans.
  const Array room({40}, f32), ones({2}, f32);
  float* const last = &room.values<float>()[39];
  const Array backwards = Array::view({last, {2, 2}, f32, {-30, -1}});
  refuses<ArgumentError>([&] { kernel(backwards, ones, Array::view(last - 20, {2})); },
                         {"overlaps argument 1 (x)", "in_place"});
  refuses<ArgumentError>([&] { Array::view({last, {2, 2}, f32, {INT64_MIN, 1}}); }, {"spans"});
}

TEST_CASE_METHOD(Appending, "state: what cannot work is refused") {
  const auto refused = [](const auto& action, const std::vector<std::string_view>& words) {
    refuses<DefinitionError>(action, words);
  };
  refused([&] { update(cache, {0, 7, 0}, row); }, {"dimension 1", "row", "does not fit"});
  refused([&] { update(cache, {0, 0}, row); }, {"cache", "3"});
  refused([&] { update(cache, {0, 0, 0}, at); }, {"at (i64[])", "type and the rank"});
  refused([&] { in_place(cache, row); }, {"row (f32[3, 1, 5])", "shape of cache"});
  refused([&] { in_place(grown, cache); }, {"grown is not a placeholder"});
  refused([&] { in_place(placeholder({}, i64, "view", {.strided = true}), at); }, {"strided"});
  outputs.push_back(in_place(cache, ops::relu(cache)));
  refused([&] { lowered_automatically({cache, row, at}, outputs); }, {"cache", "twice"});
  refused([&] { lowered_automatically({at}, {in_place(placeholder({}, i64, "lost"), at)}); },
          {"lost", "not among the arguments"});

  const Kernel kernel = compile(lowered_automatically({cache, row, at}, {outputs[0], outputs[1]}));
  const Array kept({3, 7, 5}, f32), next({3, 1, 5}, f32), position({}, i64);
  const float* const first = kept.values<float>().data();
  refuses<ArgumentError>([&] { kernel(Array::view(first, {3, 7, 5}), next, position); },
                         {"(cache)", "read-only"});
  refuses<ArgumentError>([&] { kernel(kept, Array::view(first, {3, 1, 5}), position); },
                         {"(cache)", "overlaps"});
  refuses<ArgumentError>([&] { kernel(kept, next, 0); }, {"(at)", "must be an array"});
  refuses<ArgumentError>([&] { kernel(kept, with_strides(next, 1), position); },
                         {"(row)", ".strided = true"});
}

TEST_CASE_METHOD(Appending, "state: a schedule finds its tensors by name") {
  const Tensor twin = compute({3, 5}, [&](Var h, Var d) { return total(h, d) * 2; }, "total");
  Schedule s({twin, outputs[1]});
  CHECK(s.tensor("grown") == grown);
  CHECK(s.tensor("total", 1) == twin);
  refuses<ScheduleError>([&] { s.tensor("total"); }, {"2 tensors called \"total\"", "0 to 1"});
  refuses<ScheduleError>([&] { s.tensor("none"); }, {"0 tensors", "tensors()"});
  s[twin].unroll(s[twin].axes()[0]);
  s[outputs[1]].unroll(s[grown].axes()[0]);
  CHECK(s.to_cpp().find("s.tensor(\"total\", 1);") != std::string::npos);
  CHECK(s.to_cpp().find("s.tensor(\"grown\");") != std::string::npos);
}

}  // namespace tenter::testing
