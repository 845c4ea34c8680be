// What automatic CPU schedules make of known kinds of definition, as their loop IR shows it.
#include "autoschedule/harness.h"
#include "ir/arith/facts.h"
#include "ir/stmt_walk.h"
#include "testing/files.h"

using namespace tenter;
using namespace tenter::testing;

namespace {

using Inputs = std::vector<Tensor>;
using Shapes = std::vector<std::vector<int64_t>>;
using Define = std::function<Tensor(const Inputs&)>;

// How many elements `stmt` stores, and how many of those in vector lanes.
struct Stores {
  double all = 0, in_lanes = 0;
};
void count_stores(const ir::Stmt& stmt, const arith::Facts& facts, double runs, bool in_lanes,
                  Stores& stores) {
  if (ir::as<ir::Store>(stmt) != nullptr) {
    stores.all += runs;
    if (in_lanes) stores.in_lanes += runs;
  }
  const auto* loop = ir::as<ir::For>(stmt);
  if (loop != nullptr) {
    const int64_t extent = facts.highest(loop->extent).value();
    const bool is_vector = loop->kind == ir::LoopKind::Vector && extent >= 4;
    return count_stores(loop->body, facts.with_loop(loop->variable, loop->extent),
                        runs * static_cast<double>(extent), in_lanes || is_vector, stores);
  }
  for (const ir::Stmt& child : ir::children(stmt))
    count_stores(child, facts, runs, in_lanes, stores);
}

Inputs inputs_of(const Shapes& shapes) {
  Inputs inputs;
  for (const auto& shape : shapes)
    inputs.push_back(
        placeholder({shape.begin(), shape.end()}, f32, fmt::format("x{}", inputs.size())));
  return inputs;
}

// Checks the default schedule and one other, at two vector widths. A default must do most of its
// work in lanes.
void check_in_lanes(const Shapes& shapes, const Define& define) {
  const Inputs inputs = inputs_of(shapes);
  std::vector<std::pair<Tensor, Array>> data;
  for (size_t i = 0; i < inputs.size(); ++i) data.emplace_back(inputs[i], random_array(shapes[i]));
  const Worked worked({define(inputs)}, data);
  std::mt19937_64 engine(next_seed());
  for (const int vector_bytes : {64, 32}) {
    Trial defaults;
    const Schedule s = worked.sketch(tiny_cpu(vector_bytes), defaults);
    Stores stores;
    count_stores(lower(s, worked.arguments)->body, {}, 1, false, stores);
    INFO(to_string(s));
    CHECK(stores.in_lanes >= 0.8 * stores.all);
    worked.check(s);
    Trial other(random_knobs(defaults, engine));
    worked.check(worked.sketch(tiny_cpu(vector_bytes), other));
  }
}

Target server() { return Target::cpu("skylake-avx512", "x86_64-linux-gnu"); }

Function lowered(Inputs arguments, const std::vector<Tensor>& outputs,
                 const Target& target = server()) {
  arguments.insert(arguments.end(), outputs.begin(), outputs.end());
  return lower(auto_schedule(outputs, target), arguments);
}

int64_t largest_temporary(const Function& function) {
  int64_t elements = 0;
  ir::visit(function->body, [&](const ir::Stmt& stmt) {
    if (const auto* allocate = ir::as<ir::Allocate>(stmt)) {
      for (const ir::Buffer& buffer : allocate->buffers)
        elements = std::max(elements, ir::product(buffer.shape()).as_int().value());
    }
    return true;
  });
  return elements;
}

// The stages that are computed at the root.
std::vector<ir::Stmt> kernels_of(const Function& function) {
  std::vector<ir::Stmt> kernels;
  ir::visit(function->body, [&](const ir::Stmt& stmt) {
    if (ir::as<ir::Produce>(stmt) != nullptr) kernels.push_back(stmt);
    return ir::as<ir::Produce>(stmt) == nullptr;
  });
  return kernels;
}

// The iterations of a kernel's own parallel loop; 1 if it has none.
int64_t tasks_of(const ir::Stmt& kernel) {
  int64_t tasks = 1;
  ir::visit(kernel, [&](const ir::Stmt& stmt) {
    const auto* loop = ir::as<ir::For>(stmt);
    if (loop != nullptr && loop->kind == ir::LoopKind::Parallel)
      tasks = arith::Facts().highest(loop->extent).value();
    return stmt.operator->() == kernel.operator->() || ir::as<ir::Produce>(stmt) == nullptr;
  });
  return tasks;
}

Tensor attention(const Inputs& x) {
  return ops::matmul(ops::softmax(ops::matmul(x[0], ops::transpose(x[1], {0, 2, 1}))), x[2]);
}

}  // namespace

TEST_CASE("auto_schedule: products") {
  check_in_lanes({{29, 131}, {131, 77}}, [](const Inputs& x) { return ops::matmul(x[0], x[1]); });
  check_in_lanes({{2, 29, 23}, {2, 23, 131}, {131}}, [](const Inputs& x) {
    return ops::relu(ops::add(ops::matmul(x[0], x[1]), x[2]));
  });
  check_in_lanes({{37, 67}},
                 [](const Inputs& x) { return ops::matmul(x[0], ops::transpose(x[0], {1, 0})); });
  check_in_lanes({{1, 67}, {67, 523}}, [](const Inputs& x) { return ops::matmul(x[0], x[1]); });
  check_in_lanes({{3, 257}, {61, 257}},
                 [](const Inputs& x) { return ops::matmul(x[0], ops::transpose(x[1], {1, 0})); });
  check_in_lanes({{2, 41, 16}, {2, 53, 16}, {2, 53, 24}}, attention);
}

TEST_CASE("auto_schedule: an init may read the operand that is packed") {
  check_in_lanes({{29, 131}, {131, 77}}, [](const Inputs& x) {
    const Axis k = reduce_axis(131, "k");
    return compute({29, 77}, [&](Var i, Var j) {
      return sum(x[0](i, k) * x[1](k, j), k, {.init = x[1](0, j)});
    });
  });
}

TEST_CASE("auto_schedule: either triangle of a product") {
  const bool is_lower = GENERATE(true, false);
  check_in_lanes({{67, 67}, {67, 48}}, [&](const Inputs& x) {
    return compute({67, 48}, [&](Var i, Var j) {
      const Axis k = is_lower ? reduce_axis(i + 1, "k") : reduce_axis(i, 67, "k");
      return sum(x[0](i, k) * x[1](k, j), k);
    });
  });
}

TEST_CASE("auto_schedule: convolutions and their gradients") {
  const std::string layout = GENERATE("NHWC", "NCHW");
  check_in_lanes({{1, 11, 11, 11}, {19, 11, 3, 3}}, [&](const Inputs& x) {
    return ops::conv2d(x[0], x[1], {.layout = layout, .padding = 1});
  });
  check_in_lanes({{1, 23, 23, 23}, {23, 1, 3, 3}}, [&](const Inputs& x) {
    return ops::conv2d(x[0], x[1], {.layout = layout, .padding = 1, .groups = 23});
  });
  check_in_lanes({{1, 16, 16, 16}, {8, 16, 3, 3}, {1, 8, 8, 8}}, [&](const Inputs& x) {
    return gradient(ops::conv2d(x[0], x[1], {.layout = layout, .stride = 2, .padding = 1}), {x[0]},
                    x[2])[0];
  });
}

TEST_CASE("auto_schedule: a sliding window is skewed into outer products") {
  const int64_t stride = GENERATE(1, 2);
  const auto correlation = [&](const Inputs& x) {
    return ops::correlation(
        x[0], x[1], {.max_displacement = 4 * stride, .stride2 = stride, .padding = 4 * stride});
  };
  check_in_lanes({{1, 19, 13, 16}, {1, 19, 13, 16}}, correlation);
  const Tensor large = correlation(inputs_of({{1, 96, 48, 64}, {1, 96, 48, 64}}));
  CHECK(auto_schedule({large}, server()).to_cpp().find("skew") != std::string::npos);
}

TEST_CASE("auto_schedule: chains, reductions and resizes") {
  check_in_lanes({{23, 272}}, [](const Inputs& x) { return ops::softmax(x[0]); });
  check_in_lanes({{23, 263}}, [](const Inputs& x) { return ops::softmax(x[0], 0); });
  check_in_lanes({{23, 531}, {531}, {531}},
                 [](const Inputs& x) { return ops::layer_norm(x[0], x[1], x[2]); });
  for (const auto kind : {ops::Reduction::Sum, ops::Reduction::Argmax})
    check_in_lanes({{11, 523}}, [&](const Inputs& x) { return ops::reduce(x[0], kind, {1}); });
  for (const char* layout : {"NHWC", "NCHW"}) {
    check_in_lanes({{1, 17, 16, 16}}, [&](const Inputs& x) {
      return ops::resize(x[0], 34, 53, {.layout = layout, .method = ops::Interpolation::Cubic});
    });
  }
}

TEST_CASE("auto_schedule: a resize written as one compute runs in two passes") {
  const int64_t side = GENERATE(34, 51, 53, 11);
  const auto resize = [&](const Inputs& x) {
    const auto blend = [&](const Expr& position, const std::function<Expr(const Expr&)>& at) {
      const Expr source = (cast(f32, position) + 0.5) * (17.0 / static_cast<double>(side)) - 0.5;
      const Expr low = cast(i64, floor(source)), share = source - floor(source);
      return at(clamp(low, 0, 16)) * (1 - share) + at(clamp(low + 1, 0, 16)) * share;
    };
    return compute({5, side, side}, [&](Var c, Var y, Var column) {
      return blend(y, [&](const Expr& row) {
        return blend(column, [&](const Expr& at) { return x[0](c, row, at); });
      });
    });
  };
  check_in_lanes({{5, 17, 17}}, resize);
  const std::string steps = auto_schedule({resize(inputs_of({{5, 17, 17}}))}, server()).to_cpp();
  CHECK((steps.find("separate") != std::string::npos) == (side > 17));
}

TEST_CASE("auto_schedule: a huge map that is only sampled gets no pass") {
  const Tensor x = placeholder({100'001}, f32, "x"), at = placeholder({2, 9}, i32, "at");
  const Tensor all = compute({100'000, 100'000},
                             [&](Var i, Var j) { return exp(x(i) * x(j)) - exp(x(i) * x(j + 1)); });
  const Tensor few = compute({9}, [&](Var q) { return all(at(0, q), at(1, q)); });
  CHECK(largest_temporary(lowered({x, at}, {few})) == 0);
}

TEST_CASE("auto_schedule: a map that a scan has inlined gets no pass") {
  const Tensor x = placeholder({8193, 64}, f32, "x");
  const Tensor gain =
      compute({8192, 64}, [&](Var t, Var b) { return exp(x(t, b)) - exp(x(t + 1, b)); });
  const auto step = [&](Var t, const std::vector<Tensor>& last) {
    return std::vector{compute({64}, [&](Var b) { return 0.9 * last[0](b) + gain(t, b); })};
  };
  const Tensor h = scan(8192, {compute({64}, [](Var) { return cast(f32, 0); })}, step)[0];
  CHECK(largest_temporary(lowered({x}, {h})) <= 8193 * 64);
}

TEST_CASE("the spare lanes of a packed copy are zeros, however its loops are cut") {
  const Inputs x = inputs_of({{5, 13}});
  const Tensor y = compute({5, 13}, [&](Var i, Var j) { return x[0](i, j) + 1; });
  Schedule s(y);
  Stage copy = s[s.cache_read(x[0], Scope::Global, {y})];
  const auto [row, column] = copy.axes<2>();
  const auto [panel, lane] = copy.split(column, 8);
  copy.store_as({panel, row, lane});
  const auto [rows, within] = copy.split(row, 2);
  copy.reorder({panel, rows, within, lane}).vectorize(lane).fuse({panel, rows});
  // Left unwritten, they may hold denormals, which slow a product tenfold on Intel's cores.
  CHECK(to_string(lower(s, {x[0], y})).find(", 0.0)") != std::string::npos);
  Worked({y}, {{x[0], random_array({5, 13})}}).check(s);
}

TEST_CASE("the spare lanes of a part that is split again belong to no element") {
  const Inputs x = inputs_of({{4}});
  const Tensor y = compute({4}, [&](Var i) { return x[0](i) + 1; });
  Schedule s(y);
  Stage copy = s[s.cache_read(x[0], Scope::Global, {y})];
  const auto [outer, inner] = copy.split(copy.axes()[0], 2);
  const auto [middle, lane] = copy.split(inner, 4);
  copy.vectorize(lane).store_as({outer, middle, lane});
  CHECK(to_string(lower(s, {x[0], y})).find("if ") != std::string::npos);
  Worked({y}, {{x[0], random_array({4})}}).check(s);
}

TEST_CASE("an index that is worked out in floats keeps its range") {
  const Tensor x = placeholder({3, size("n")}, f32, "x");
  const Tensor p = compute(x.shape(), [&](Var c, Var i) { return x(c, i) + 1; });
  const Tensor y =
      compute({3, 1000}, [&](Var c, Var i) { return p(c, cast(i64, cast(f32, i) * 0.37F)); });
  Schedule s(y);
  s[p].compute_at(s[y], s[y].axes()[0]);
  CHECK(largest_temporary(lower(s, {x, y})) == 370);
}

TEST_CASE("auto_schedule: a transposed convolution skips the taps that miss") {
  const auto [stride, taps] = GENERATE(table<int64_t, int64_t>({{2, 4}, {2, 3}, {3, 7}, {4, 2}}));
  const auto transposed = [stride = stride, taps = taps](const Inputs& x) {
    const Axis c = reduce_axis(5, "c"), v = reduce_axis(taps, "v");
    return compute({13 * stride, 19}, [&](Var i, Var o) {
      const Expr at = i + 1 - v;
      const Expr hits = at % stride == 0 && at >= 0 && at / stride < 13;
      return sum(select(hits, x[0](at / stride, c) * x[1](v, c, o), 0), {c, v});
    });
  };
  check_in_lanes({{13, 5}, {taps, 5, 19}}, transposed);
  const Tensor y = transposed(inputs_of({{13, 5}, {taps, 5, 19}}));
  CHECK(auto_schedule({y}, server()).to_cpp().find("tighten") != std::string::npos);
}

TEST_CASE("auto_schedule: a long chain of reshapes is stored here and there") {
  check_in_lanes({{8, 40}}, [](const Inputs& x) {
    Tensor shuffled = x[0];
    for (int round = 0; round < 12; ++round)
      shuffled = ops::reshape(ops::transpose(shuffled, {1, 0}), {8, 40});
    return shuffled;
  });
}

TEST_CASE("auto_schedule: plain attention never stores its scores") {
  const Inputs x = inputs_of({{4, 2048, 64}, {4, 2048, 64}, {4, 2048, 64}});
  const int64_t padded_keys = 4 * 2048 * 65;
  const Target target =
      Target::cpu(GENERATE("skylake-avx512", "sapphirerapids", "znver3", "znver4", "x86-64-v3"),
                  "x86_64-linux-gnu");
  INFO(target.name());
  CHECK(largest_temporary(lowered(x, {attention(x)}, target)) <= padded_keys);
}

TEST_CASE("auto_schedule: a stencil pipeline runs in overlapping tiles") {
  const Inputs x = inputs_of({{2004, 2004}});
  const auto blur = [](const Tensor& t, int64_t side) {
    return compute({side, side},
                   [&](Var i, Var j) { return tanh(t(i, j) + t(i + 2, j + 1) + t(i + 1, j + 2)); });
  };
  CHECK(largest_temporary(lowered(x, {blur(blur(x[0], 2002), 2000)})) < 2002 * 2002 / 16);
}

TEST_CASE("auto_schedule: an epilogue stays with its product through a reshape and a transpose") {
  const Inputs x = inputs_of({{512, 96}, {96, 768}});
  const Tensor heads =
      ops::transpose(ops::reshape(ops::gelu(ops::matmul(x[0], x[1])), {512, 12, 64}), {1, 0, 2});
  CHECK(largest_temporary(lowered(x, {heads})) <= 96 * 768);
}

TEST_CASE("auto_schedule: outputs that read the same memory share a loop") {
  const Inputs x = inputs_of({{300, 400}, {300, 400}, {300, 400}});
  const Tensor velocity = ops::add(x[1], x[2]);
  CHECK(kernels_of(lowered(x, {velocity, ops::subtract(x[0], velocity)})).size() == 1);
}

TEST_CASE("auto_schedule: on 64 cores, a large kernel has enough even tasks") {
  const std::pair<Shapes, Define> cases[] = {
      {{{2048, 2048}, {2048, 2048}}, [](const Inputs& x) { return ops::matmul(x[0], x[1]); }},
      {{{8, 8192}, {8192, 8192}}, [](const Inputs& x) { return ops::matmul(x[0], x[1]); }},
      {{{64, 1 << 20}, {1 << 20, 48}}, [](const Inputs& x) { return ops::matmul(x[0], x[1]); }},
      {{{1, 256, 56, 56}, {256, 256, 3, 3}},
       [](const Inputs& x) { return ops::conv2d(x[0], x[1]); }},
      {{{4, 2048, 64}, {4, 2048, 64}, {4, 2048, 64}}, attention},
      {{{8192, 4096}}, [](const Inputs& x) { return ops::softmax(x[0]); }},
      {{{1 << 25}}, [](const Inputs& x) { return ops::gelu(x[0]); }},
      {{{1 << 20, 48}},
       [](const Inputs& x) { return ops::reduce(x[0], ops::Reduction::Sum, {0}); }},
      {{{3, 1 << 24}},
       [](const Inputs& x) { return ops::reduce(x[0], ops::Reduction::Max, {0, 1}); }}};
  const int threads = num_threads();
  set_num_threads(64);
  for (const auto& [shapes, define] : cases) {
    const Inputs x = inputs_of(shapes);
    const Function function = lowered(x, {define(x)}, Target::host());
    int64_t tasks = 0;
    for (const ir::Stmt& kernel : kernels_of(function)) tasks = std::max(tasks, tasks_of(kernel));
    INFO(to_string(function));
    CHECK(static_cast<double>(tasks) >= 0.8 * 64 * static_cast<double>((tasks + 63) / 64));
  }
  set_num_threads(threads);
}

TEST_CASE("auto_schedule: small work stays off the threads") {
  const Inputs x = inputs_of({{37, 41}});
  CHECK(tasks_of(kernels_of(lowered(x, {ops::transpose(x[0], {1, 0})}))[0]) == 1);
}

TEST_CASE("auto_schedule: a size gets a version for small values, unless it has a typical one") {
  const auto layer = [](const Var& rows) {
    const Tensor x = placeholder({rows, 192}, f32, "x"), w = placeholder({160, 192}, f32, "w");
    return Inputs{x, w, ops::matmul(x, ops::transpose(w, {1, 0}))};
  };
  const Inputs any = layer(size("n")), few = layer(size("n", {.typical = 2}));
  const Schedule both = auto_schedule({any[2]}, server()), one = auto_schedule({few[2]}, server());
  CHECK(both.to_cpp().find("specialize") != std::string::npos);
  CHECK(one.to_cpp().find("specialize") == std::string::npos);
  CHECK(largest_temporary(lower(one, few)) < 1024);  // the weights are not packed
  for (const auto& [schedule, tensors] : {std::pair(both, any), std::pair(one, few)}) {
    const Kernel kernel = build(schedule, tensors);
    for (const int64_t rows : {0, 1, 2, 5, 17, 67}) {
      const Array x = random_array({rows, 192}), w = random_array({160, 192}),
                  y = junk({rows, 160});
      kernel(x, w, y);
      expect_close(y, evaluate({tensors[2]}, {{tensors[0], x}, {tensors[1], w}})[0], 1e-3);
    }
  }
  refuses<DefinitionError>([] { size("n", {.typical = -1}); }, {"typically -1"});
}

TEST_CASE("auto_schedule_rest: it finishes a schedule, and keeps the steps that were there") {
  const Inputs x = inputs_of({{37, 67}, {67, 131}});
  const Tensor product = ops::matmul(x[0], x[1]), doubled = ops::add(product, product),
               out = ops::softmax(doubled);
  const Worked worked({out}, {{x[0], random_array({37, 67})}, {x[1], random_array({67, 131})}});
  Schedule s(out);
  Stage begun = s[std::array{product, doubled, out}[GENERATE(0, 1, 2)]];
  begun.vectorize(begun.split(begun.axes()[1], 4)[1]);
  const std::string before = s.to_cpp();
  const std::vector<Axis> loops = begun.loops();
  auto_schedule_rest(s);
  CHECK(s.to_cpp().starts_with(before));
  CHECK(std::ranges::equal(begun.loops(), loops, ir::ByIdentity()));
  Stores stores;
  count_stores(lower(s, worked.arguments)->body, {}, 1, false, stores);
  CHECK(stores.in_lanes >= 0.9 * stores.all);
  worked.check(s);
}

TEST_CASE("auto_schedule_rest: on a GPU") {
  const Inputs x = inputs_of({{19, 23}});
  const Tensor powers = compute({19, 23}, [&](Var i, Var j) { return exp(x[0](i, j)); }, "powers");
  const Worked worked({ops::softmax(powers)}, {{x[0], random_array({19, 23})}});
  Schedule s(worked.outputs);
  const auto [i, j] = s[powers].axes<2>();
  s[powers].bind(i, Gpu::BlockX).bind(j, Gpu::ThreadX);
  auto_schedule_rest(s, Target::cuda_emulator());
  CHECK(s[powers].loops().size() == 2);
  worked.check(s, Target::cuda_emulator());
}

TEST_CASE("the report says what the cost model expects of each kernel") {
  const Inputs x = inputs_of({{256, 256}, {256, 256}});
  const Tensor product = ops::matmul(x[0], x[1]);
  const TemporaryFolder folder;
  write_report(folder / "report.html", auto_schedule({product}), {x[0], x[1], product});
  const std::string page = read_file(folder / "report.html");
  CHECK(page.find("What the cost model expects") != std::string::npos);
  CHECK(page.find(">arithmetic<") != std::string::npos);
}

TEST_CASE("auto_schedule: for a named CPU, this process's threads do not matter") {
  const Tensor A = placeholder({24, 4096}, f32, "A"), B = placeholder({4096, 4096}, f32, "B");
  const std::vector outputs{ops::matmul(A, B), ops::reduce(B, ops::Reduction::Sum, {0})};
  const int threads = num_threads();
  std::vector<std::string> steps;
  for (const int count : {1, 64}) {
    set_num_threads(count);
    steps.push_back(auto_schedule(outputs, Target::cpu("znver3", "x86_64-linux-gnu")).to_cpp());
  }
  set_num_threads(threads);
  CHECK(steps[0] == steps[1]);
}
