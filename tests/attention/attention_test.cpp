// ops::attention against plain loops, what it costs, and backward passes of one's own.
#include <tenter/tenter.h>

#include <algorithm>

#include "cuda/gpu_check.h"
#include "ir/stmt_walk.h"
#include "lower/passes.h"
#include "testing/work.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

using Values = std::vector<double>;

struct Sizes {
  int64_t heads = 2, groups = 2, queries = 37, keys = 37, depth = 8, width = 8;
};

// An attention with random inputs, its gradients, and all four by plain loops.
struct Problem {
  Problem(const Sizes& sizes, DType dtype, ops::AttentionOptions given = {},
          std::optional<DType> mask_type = {}, bool is_symbolic = false)
      : n(sizes), options(std::move(given)) {
    const Expr lq = is_symbolic ? Expr(size("lq")) : n.queries;
    const Expr lk = is_symbolic ? Expr(size("lk")) : n.keys;
    const auto input = [&](const Shape& shape, const std::vector<int64_t>& dims, DType type) {
      inputs.push_back(placeholder(shape, type, "in"));
      arrays.push_back(random_array(dims, type));
    };
    input({n.heads, lq, n.depth}, {n.heads, n.queries, n.depth}, dtype);
    input({n.groups, lk, n.depth}, {n.groups, n.keys, n.depth}, dtype);
    input({n.groups, lk, n.width}, {n.groups, n.keys, n.width}, dtype);
    input({n.heads, lq, n.width}, {n.heads, n.queries, n.width}, dtype);
    if (mask_type) {
      input({lq, lk}, {n.queries, n.keys}, *mask_type);
      options.mask = inputs.back();
    }
    const Tensor output = ops::attention(inputs[0], inputs[1], inputs[2], options);
    outputs = gradient(output, {inputs[0], inputs[1], inputs[2]}, inputs[3]);
    outputs.push_back(output);
  }

  // The softmax of one query's scores; zeros if it sees no key.
  Values weights(const std::vector<Values>& x, int64_t h, int64_t i) const {
    const int64_t position = i + options.offset.as_int().value(), g = h / (n.heads / n.groups);
    const bool has_bias = options.mask && options.mask->dtype() != boolean;
    Values p(n.keys);
    double mass = 0;
    for (int64_t j = 0; j < n.keys; ++j) {
      if ((options.causal && j > position) ||
          std::abs(position - j) >= options.window.value_or(INT64_MAX) ||
          (options.mask && !has_bias && x[4][i * n.keys + j] == 0))
        continue;
      double score = has_bias ? x[4][i * n.keys + j] : 0;
      for (int64_t d = 0; d < n.depth; ++d) {
        score += scale() * x[0][(h * n.queries + i) * n.depth + d] *
                 x[1][(g * n.keys + j) * n.depth + d];
      }
      mass += p[j] = std::exp(score);
    }
    for (double& weight : p) weight = mass == 0 ? 0 : weight / mass;
    return p;
  }

  double scale() const { return options.scale.value_or(1 / std::sqrt(n.depth)); }

  std::vector<Values> by_loops() const {
    std::vector<Values> x, want;
    for (const Array& array : arrays) x.push_back(to_doubles(array));
    for (size_t r = 0; r < 4; ++r) want.emplace_back(x[r].size());
    for (int64_t row = 0; row < n.heads * n.queries; ++row) {
      const int64_t h = row / n.queries, first = h / (n.heads / n.groups) * n.keys;
      const Values p = weights(x, h, row % n.queries);
      Values slope(n.keys);
      double mean = 0;
      for (int64_t j = 0; j < n.keys; ++j) {
        for (int64_t e = 0; e < n.width; ++e) {
          const int64_t own = row * n.width + e, other = (first + j) * n.width + e;
          want[3][own] += p[j] * x[2][other];
          want[2][other] += p[j] * x[3][own];
          slope[j] += x[3][own] * x[2][other];
        }
        mean += p[j] * slope[j];
      }
      for (int64_t j = 0; j < n.keys; ++j) {
        for (int64_t d = 0; d < n.depth; ++d) {
          const int64_t own = row * n.depth + d, other = (first + j) * n.depth + d;
          want[0][own] += scale() * p[j] * (slope[j] - mean) * x[1][other];
          want[1][other] += scale() * p[j] * (slope[j] - mean) * x[0][own];
        }
      }
    }
    return want;
  }

  std::vector<Tensor> arguments(size_t first_output = 0) const {
    std::vector<Tensor> all = inputs;
    all.insert(all.end(), outputs.begin() + static_cast<ptrdiff_t>(first_output), outputs.end());
    return all;
  }

  // Checks the outputs from `first` on: 0 for all, and 3 for the forward pass alone.
  Kernel check(const Target& target = Target::host(), size_t first = 0) const {
    const std::vector<Tensor> wanted(outputs.begin() + static_cast<ptrdiff_t>(first),
                                     outputs.end());
    const Kernel kernel = build(auto_schedule(wanted, target), arguments(first), target);
    std::vector<Array> all;
    for (const Array& array : arrays) all.push_back(fenced(array));
    for (size_t r = first; r < 4; ++r)
      all.push_back(fenced(junk(arrays[r].shape(), arrays[r].dtype())));
    target->is_gpu() ? run_cuda(kernel, all) : kernel.call(all);
    const std::vector<Values> want = by_loops();
    for (size_t r = first; r < 4; ++r) {
      INFO("output " << r);
      expect_close(all[arrays.size() + r - first], want[r],
                   arrays[0].dtype().bits() == 16 ? 3e-2 : 1e-4);
    }
    return kernel;
  }

  Sizes n;
  ops::AttentionOptions options;
  std::vector<Tensor> inputs, outputs;
  std::vector<Array> arrays;
};

// One head of 64 features, with no data.
struct Long {
  Long(int64_t length, const ops::AttentionOptions& options, DType dtype = f32) {
    for (const char* name : {"q", "k", "v", "head"})
      inputs.push_back(placeholder({1, length, 64}, dtype, name));
    const Tensor output = ops::attention(inputs[0], inputs[1], inputs[2], options);
    outputs = gradient(output, {inputs[0], inputs[1], inputs[2]}, inputs[3]);
    outputs.push_back(output);
  }

  // The bytes that a call allocates, with the workspace of each of `threads`.
  int64_t workspace(const std::vector<Tensor>& wanted, const Target& target, int threads) const {
    std::vector<Tensor> arguments = inputs;
    arguments.insert(arguments.end(), wanted.begin(), wanted.end());
    const Function lowered = lower(auto_schedule(wanted, target), arguments);
    const std::function<int64_t(const ir::Stmt&)> bytes_in = [&](const ir::Stmt& stmt) {
      int64_t bytes = 0;
      for (const ir::Stmt& child : ir::children(stmt)) bytes = std::max(bytes, bytes_in(child));
      const auto* loop = ir::as<ir::For>(stmt);
      if (loop != nullptr && loop->kind == ir::LoopKind::Parallel) bytes *= threads;
      const auto* allocate = ir::as<ir::Allocate>(stmt);
      return bytes + (allocate && allocate->arena ? allocate->arena->bytes.as_int().value() : 0);
    };
    return support::on_deep_stack(
        [&] { return bytes_in(lowering::finish(lowered, target::machine_of(target))->body); });
  }

  std::vector<Tensor> inputs, outputs;
};

}  // namespace

TEST_CASE("attention and its gradients match plain loops") {
  SECTION("plain") { Problem({}, f32, {.scale = 0.7}).check(); }
  SECTION("causal, in several tiles") {
    Problem({1, 1, 211, 211, 16, 16}, f32, {.causal = true}).check();
  }
  SECTION("grouped heads, other lengths and widths, and a bias") {
    Problem({6, 2, 19, 53, 5, 11}, f64, {.causal = true, .offset = 34}, f64).check();
  }
  SECTION("a window and a mask, which leave some queries no key") {
    Problem({.queries = 149, .keys = 131}, f32, {.window = 2}, boolean).check();
  }
  SECTION("symbolic lengths, in bf16") {
    Problem({.queries = 70, .keys = 67}, bf16, {.causal = true, .offset = -3}, {}, true)
        .check(Target::host(), 3);
  }
  SECTION("no keys") { Problem({.keys = 0}, f32).check(); }
  SECTION("no columns") { Problem({.width = 0}, f32).check(); }
}

TEST_CASE("attention runs in tiles for CUDA, with 16-bit floats on the matrix units") {
  const Sizes sizes{1, 1, 67, 70, 16, 16};
  const Kernel kernel = Problem(sizes, f16, {.causal = true}).check(cuda_target());
  CHECK(occurrences(kernel.source(Code::Cuda), "mma.sync") > 0);
  Problem({2, 1, 66, 65, 4, 3}, f32, {.window = 9}, boolean, true).check(cuda_target(), 3);
}

TEST_CASE("attention needs under 64 MB beyond its arrays at a length of 16,384") {
  constexpr int64_t kMost = 64'000'000;
  for (const bool causal : {false, true}) {
    const Long wide(16384, {.causal = causal}), narrow(16384, {.causal = causal}, bf16);
    const Target cpu = Target::cpu("x86-64-v3"), gpu = Target::cuda_emulator();
    CHECK(wide.workspace({wide.outputs[3]}, cpu, 4) < kMost);
    CHECK(wide.workspace(wide.outputs, cpu, 4) < kMost);
    CHECK(narrow.workspace(narrow.outputs, gpu, 1) < kMost);
  }
}

TEST_CASE("attention skips the work that a causal flag or a window rules out") {
  for (const Target& target : {Target::host(), Target::cuda_emulator()}) {
    const auto work = [&](const ops::AttentionOptions& options) {
      const Long problem(4096, options, target->is_gpu() ? f16 : f32);
      return operations_in(automatic_work(problem.inputs, problem.outputs, target));
    };
    const double whole = work({});
    CHECK(work({.causal = true}) < 0.65 * whole);
    CHECK(work({.window = 32}) < 0.15 * whole);
  }
}

TEST_CASE("a mask in plain stages skips the products that it discards") {
  const Tensor q = placeholder({1024, 64}, f32, "q"), k = placeholder({1024, 64}, f32, "k");
  const auto work = [&](bool causal) {
    const Axis d = reduce_axis(64, "d");
    const Tensor scores = compute({1024, 1024}, [&](Var i, Var j) {
      return select(j <= i || !causal, sum(q(i, d) * k(j, d), d), -INFINITY);
    });
    return operations_in(automatic_work({q, k}, {ops::softmax(scores)}));
  };
  CHECK(work(true) < 0.7 * work(false));
}

TEST_CASE("a GPU's matrix unit's bounds must hold for its whole tile") {
  const Tensor a = placeholder({32, 32}, f16, "a"), b = placeholder({32, 32}, f16, "b");
  const Tensor c = compute({32, 32}, [&](Var i, Var j) {
    const Axis k = reduce_axis(i / 16 * 16 + 16, "k");
    return sum(cast(f32, a(i, k)) * cast(f32, b(k, j)), k);
  });
  Schedule s(c);
  const auto [block, column] = s[c].split(s[c].axes()[1], 16);
  const Axis row = s[c].axes()[0];
  s[c].reorder({block, row}).bind(block, Gpu::BlockX).tensorize(row, column, s[c].reduce_axes()[0]);
  refuses<ScheduleError>([&] { lower(s, {a, b, c}); }, {"change with i", "divides"});
}

TEST_CASE("attention has gradients for a bias, and of the second order") {
  const Tensor x = placeholder({2, 5, 3}, f64, "x"), bias = placeholder({1, 5}, f64, "bias");
  const Inputs values{{x, random_array({2, 5, 3}, f64)}, {bias, random_array({1, 5}, f64)}};
  const Tensor y = ops::attention(x, x, x, {.causal = true, .mask = bias});
  CHECK(y.name() == "attention");
  CHECK(check_gradient(y, {x, bias}, values).passed);
  CHECK(check_gradient(gradient(y, {x}, x)[0], {bias}, values).passed);
}

TEST_CASE("attention names what is wrong with its arguments") {
  const auto in = [](const Shape& shape, DType dtype = f32) {
    return placeholder(shape, dtype, "x");
  };
  const Tensor q = in({4, 5, 8}), k = in({2, 7, 8});
  const auto refused = [](const std::function<void()>& call, std::string_view word) {
    refuses<DefinitionError>(call, {"attention", word});
  };
  refused([&] { ops::attention(in({8}), in({8}), in({8})); }, "[..., H, Lq, D]");
  refused([&] { ops::attention(q, k, in({2, 6, 8})); }, "[..., G, Lk, E]");
  refused([&] { ops::attention(q, in({3, 7, 8}), in({3, 7, 8})); }, "multiple");
  refused([&] { ops::attention(q, k, in({2, 7, 8}, f64)); }, "f64");
  refused([&] { ops::attention(q, k, k, {.mask = in({5, 7}, i32)}); }, "booleans");
  refused([&] { ops::attention(q, k, k, {.mask = in({3, 4, 5, 7})}); }, "larger");
  refused([&] { ops::attention(q, k, k, {.window = 0}); }, "window");
  refused([&] { ops::attention(q, k, k, {.offset = 0.5}); }, "offset");
  refused([&] { ops::attention(q, k, k, {.scale = NAN}); }, "scale");
}

TEST_CASE("with_gradient replaces a backward pass, and nothing else") {
  const Tensor x = placeholder({4}, f32, "x"), head = placeholder({4}, f32, "head");
  const Tensor rounded = compute({4}, [&](Var i) { return round(x(i)); }, "rounded");
  const Tensor y = with_gradient(rounded, {x}, [](const Tensor& g) { return std::vector{g}; });
  const Tensor z = ops::multiply(y, x);
  const std::vector<Array> got = evaluate(
      {y, gradient(z, {x}, head)[0]},
      {{x, from_doubles({0.25, 1.75, -3.25, 4}, {4})}, {head, from_doubles({1, 2, 1, -1}, {4})}});
  expect_close(got[0], Values{0, 2, -3, 4}, 0);
  expect_close(got[1], Values{0.25, 7.5, -6.25, -8}, 0);

  const auto differentiate = [&](const std::vector<Tensor>& given) {
    gradient(with_gradient(rounded, {x}, [=](const Tensor&) { return given; }), {x}, head);
  };
  refuses<DefinitionError>([&] { differentiate({}); }, {"with_gradient", "0 tensors for 1"});
  refuses<DefinitionError>([&] { differentiate({placeholder({5}, f32, "w")}); }, {"f32[5]", "x"});
  refuses<DefinitionError>([&] { with_gradient(rounded, {x}, nullptr); }, {"empty"});
  refuses<DefinitionError>([&] { with_gradient(placeholder({4}, i32, "n"), {x}, nullptr); },
                           {"only floats"});
}
